"""Linear models whose matrix comes from the fixed parameter `seed`."""

from functools import cache

import numpy as np

from hpcal.arrays import Floats

PARAMETERS = [f"x{index}" for index in range(50)]


@cache
def matrix(kind: str, seed: int) -> Floats:
    rng, size = np.random.default_rng(seed), len(PARAMETERS)
    if kind == "banded":
        return np.exp(-(np.subtract.outer(np.arange(size), np.arange(size)) ** 2) / 2)
    if kind == "dense":
        return rng.standard_normal((size, size)) / 7
    # The best and the worst determined combinations differ a hundredfold.
    turn = np.linalg.qr(rng.standard_normal((size, size))).Q
    return rng.standard_normal((2000, size)) * np.geomspace(0.1, 0.001, size) @ turn


def _output(kind: str, theta: dict[str, float]) -> Floats:
    return matrix(kind, int(theta["seed"])) @ [theta[name] for name in PARAMETERS]


def banded(theta: dict[str, float], rng: np.random.Generator) -> Floats:
    return _output("banded", theta)


def dense(theta: dict[str, float], rng: np.random.Generator) -> Floats:
    return _output("dense", theta)


def tall(theta: dict[str, float], rng: np.random.Generator) -> Floats:
    return _output("tall", theta)
