"""Proposing runs that another run has stored, so that they need not be simulated."""

import math
import zlib
from typing import Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Problem

LEAST_PRIOR_SHARE = 0.2


def first_batch(
    problem: Problem[Any], count: int, rng: np.random.Generator, takes_others: bool
) -> tuple[Floats, int]:
    """`count` rows, and how many leading ones are independent draws of the prior.

    Stored draws come first, then new ones, then the latest of the other stored runs. It serves a
    later batch too, since the stock lacks what earlier batches hold.
    """
    stock, parameters = problem.stock, len(problem.prior)
    stored = stock.prior_draws[:count].reshape(-1, parameters)
    room = count - max(len(stored), math.ceil(LEAST_PRIOR_SHARE * count)) if takes_others else 0
    others = stock.others[max(len(stock.others) - room, 0) :].reshape(-1, parameters)
    if stock.salt or len(stock.prior_draws) or len(stock.others):
        # The other run may have the same seed. Even under another prior, or with the parameters in
        # another order, the same stream would tie the new draws to the stored ones.
        contents = zlib.crc32(stored.tobytes() + others.tobytes())
        rng = np.random.default_rng([int(rng.integers(2**63)), stock.salt, contents])
    fresh = rng.standard_normal((count - len(stored) - len(others), parameters))
    return np.concatenate([stored, problem.prior.from_normal(fresh), others]), count - len(others)
