"""A cubic and a sine, each at a few points (Röder 2022, MSc thesis, Tübingen)."""

import numpy as np

from hpcal.arrays import Floats

POLYNOMIAL_POINTS = np.linspace(-1, 1, 5)
SINE_POINTS = np.linspace(0, 3 * np.pi, 11)


def polynomial(a: float, b: float, c: float, d: float) -> Floats:
    x = POLYNOMIAL_POINTS
    return ((a * x + b) * x + c) * x + d


def sine(a: float, b: float, c: float) -> Floats:
    return a * np.sin(b * SINE_POINTS + c)
