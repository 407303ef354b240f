"""The loop, the pool of workers, and failed runs."""
