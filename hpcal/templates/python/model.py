"""Stands in for your model."""

import numpy as np


def run(theta: dict[str, float], rng: np.random.Generator) -> np.ndarray:
    """One value for each observation. Draw any noise from `rng`."""
    return theta["height"] * np.exp(-theta["rate"] * np.arange(5))
