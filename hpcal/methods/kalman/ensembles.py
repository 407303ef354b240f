"""Points with a mean of exactly zero and a covariance of exactly one."""

import itertools

import numpy as np
from scipy.special import ndtri

from hpcal.arrays import Floats


def standardised(points: Floats) -> Floats:
    """The nearest such points. If they are too few, that holds within the space that they span."""
    left, _, right = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    rank = len(points) - 1
    return np.sqrt(rank) * left[:, :rank] @ right[:rank]


def white_draws(count: int, dimensions: int, rng: np.random.Generator) -> Floats:
    """Any two such sets differ by a random rotation of the members into each other."""
    return standardised(rng.standard_normal((count, dimensions)))


def sigma_points(count: int, dimensions: int, rng: np.random.Generator) -> Floats:
    """The centre and a pair of points on each of a random set of axes, and then draws."""
    arms = np.sqrt(dimensions) * np.linalg.qr(rng.standard_normal((dimensions, dimensions))).Q
    draws = rng.standard_normal((count - 2 * dimensions - 1, dimensions))
    return standardised(np.vstack([np.zeros(dimensions), arms, -arms, draws]))


def covering(count: int, dimensions: int, rng: np.random.Generator) -> Floats:
    """The normal's quantiles on each axis, in the order of a scrambled Halton sequence."""
    primes = (n for n in itertools.count(2) if all(n % factor for factor in range(2, n)))
    halton = np.zeros((count, dimensions))
    for column, base in zip(halton.T, primes, strict=False):
        place = 1
        while place < count:
            column += rng.permutation(base)[np.arange(count) // place % base] / place
            place *= base
    ranks = halton.argsort(axis=0).argsort(axis=0)
    # A random place within each quantile keeps a few points from lying on a line.
    return standardised(ndtri((ranks + rng.uniform(0.05, 0.95, ranks.shape)) / count))
