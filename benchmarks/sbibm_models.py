"""Three simulators of the sbibm benchmark (Lueckmann et al. 2021). Each draws its own noise."""

import math

import numpy as np

from hpcal.arrays import Floats


def two_moons(theta: dict[str, float], rng: np.random.Generator) -> Floats:
    first, second = theta.values()
    angle, radius = rng.uniform(-math.pi / 2, math.pi / 2), rng.normal(0.1, 0.01)
    arc = radius * np.array([math.cos(angle), math.sin(angle)])
    return arc + np.array([0.25 * math.sqrt(2) - abs(first + second), second - first]) / 2**0.5


def slcp(theta: dict[str, float], rng: np.random.Generator) -> Floats:
    *mean, first, second, tilt = theta.values()
    correlation = math.tanh(tilt)
    root = np.array([[1, correlation], [0, math.sqrt(1 - correlation**2)]]) * [first**2, second**2]
    return (mean + rng.standard_normal((4, 2)) @ root).ravel()


def gaussian_linear(theta: dict[str, float], rng: np.random.Generator) -> Floats:
    return np.array([*theta.values()]) + math.sqrt(0.1) * rng.standard_normal(len(theta))
