"""Designs that spread runs over the prior, whatever the model. They are in the user's units."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from hpcal.arrays import Floats
from hpcal.priors import Prior, Uniform


def latin_hypercube(prior: Prior, count: int, rng: np.random.Generator) -> Floats:
    """Each parameter has one run in each of `count` equally likely ranges."""
    ranks = rng.random((count, len(prior))).argsort(axis=0)
    return prior.from_normal(ndtri((ranks + rng.random(ranks.shape)) / count))


def even(prior: Prior, count: int, rng: np.random.Generator) -> Floats:
    """Each parameter takes evenly spaced quantiles, with both ends of a uniform prior.

    They are combined in the order of a Kronecker sequence, since a grid fits few budgets.
    """
    dimensions = len(prior)
    golden = brentq(lambda x: x**dimensions - x - 1, 1, 2) if dimensions > 1 else 1
    steps = np.r_[1 / count, golden ** -np.arange(1.0, dimensions)]
    ranks = (np.outer(np.arange(count), steps) % 1).argsort(axis=0).argsort(axis=0)
    has_ends = [isinstance(each.shape, Uniform) and count > 1 for each in prior.marginals.values()]
    margin = np.where(has_ends, 0, 0.5)
    return prior.from_normal(ndtri((ranks + margin) / (count - 1 + 2 * margin)))


SPREADS = {"lhs": latin_hypercube, "random": Prior.draw, "even": even}
