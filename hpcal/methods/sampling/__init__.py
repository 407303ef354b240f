"""From a density to draws. It knows nothing of emulators."""
