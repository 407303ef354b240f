"""Proposing runs that another run has stored, so that they need not be simulated."""

import math
import zlib
from typing import Any

import numpy as np
import scipy  # which loads scipy.spatial on first use

from hpcal.arrays import Floats, Integers
from hpcal.methods import Problem
from hpcal.methods.linear import Cloud

LEAST_PRIOR_SHARE = 0.2
MEMBERS_PER_TERM = 3  # of a plane; the shape of a smaller ensemble is too unsure to keep
MOST_MEMBERS = 5000  # that get a stand-in
MOST_CANDIDATES = 20_000
FELLOWS = 4  # a stand-in is nearer to its member than the last of so many nearest members is
CHOICES = 8
NARROWEST = 0.7  # of the ensemble's sd in any direction, with its stand-ins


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


def with_stand_ins(problem: Problem[Any], ensemble: Floats) -> Floats:
    """With stored runs in place of the members that they lie next to, in the user's units.

    This is for an ensemble that only says where to learn the model, and is no sample of anything.
    """
    prior, stored = problem.prior, problem.stock.joined(len(problem.prior))
    if not len(stored) or len(ensemble) < MEMBERS_PER_TERM * (len(prior) + 1):
        return ensemble
    cloud = Cloud.of(points := prior.standardised(ensemble[:MOST_MEMBERS]))
    if len(cloud.axes) < len(prior):
        return ensemble
    white, candidates = cloud.whiten(points), cloud.whiten(prior.standardised(stored))
    members, rows = _pairs(white, candidates)
    # Among many parameters a tight cluster is near to every member, and would narrow the ensemble.
    while len(members):
        trial = white.copy()
        trial[members] = candidates[rows]
        if np.linalg.eigvalsh(np.atleast_2d(np.cov(trial.T)))[0] >= NARROWEST**2:
            break
        members, rows = members[: len(members) * 3 // 4], rows[: len(members) * 3 // 4]
    ensemble = ensemble.copy()
    ensemble[members] = stored[rows]
    return ensemble


def _pairs(members: Floats, candidates: Floats) -> tuple[Integers, Integers]:
    """The indices of members and of their stand-ins, each once, the closest pair first."""
    reach = scipy.spatial.KDTree(members).query(members, k=[FELLOWS + 1])[0]
    edge = np.max(np.linalg.norm(members, axis=1) + reach[:, 0])
    near = np.flatnonzero(np.linalg.norm(candidates, axis=1) <= edge)[-MOST_CANDIDATES:]
    apart, choices = scipy.spatial.KDTree(candidates[near]).query(members, k=CHOICES)
    close = np.nonzero(apart < reach)
    order = np.argsort((apart / reach.clip(1e-300))[close], kind="stable")
    paired: dict[int, int] = {}
    taken = set()
    for member, row in zip(close[0][order], near[choices[close]][order], strict=True):
        if member not in paired and row not in taken:
            paired[member] = row
            taken.add(row)
    return np.array([*paired], int), np.array([*paired.values()], int)
