"""A cheap stand-in for a climate index: as long as 20 years of the CZ model, and random."""

import numpy as np
from scipy.signal import lfilter

from hpcal.arrays import Floats

STEPS = 720


def oscillator(theta: dict[str, float], rng: np.random.Generator) -> Floats:
    """Damped, and driven by noise. Its variance says little about its parameters."""
    radius, angle = 1 - theta["damping"], 2 * np.pi / theta["period"]
    series = lfilter([1], [1, -2 * radius * np.cos(angle), radius**2], rng.standard_normal(STEPS))
    return series / series.std()
