"""Each kind of figure, from a run to a matplotlib Figure. No display is needed."""
