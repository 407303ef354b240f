"""Runs that a method cannot learn from, and where in parameter space they lie."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy  # which loads scipy.spatial on first use, and so only if a run fails

from hpcal.arrays import Floats, Mask
from hpcal.methods import Observed, Runs
from hpcal.methods.linear import Cloud
from hpcal.priors import Prior

SIGNIFICANT = 3.0  # sds
FEW_RUNS, NEIGHBOURS, SHUFFLES, BY_CHANCE = 150, 3, 2000, 0.002
CLOSEST_RUNS = 5000
RUNS_FOR_SPREAD = 300
CLEARANCE = 1.0  # sds of the third of the draws that is nearest the peak
ABSURD = 1000.0  # times the spread of the other runs


def usable(runs: Runs, observed: Observed) -> Mask:
    """Neither failed, nor so far from both the others and the observations as to swamp them."""
    sound = np.flatnonzero(runs.sound)
    sample = np.abs(runs.summary[sound[:: max(len(sound) // RUNS_FOR_SPREAD, 1)]] - observed.values)
    usual = np.quantile(sample, 0.9, axis=0, method="higher") + np.sqrt(observed.noise.variances)
    reach = np.where(usual == 0, np.inf, ABSURD * usual)
    low, high = observed.values - reach, observed.values + reach
    return runs.sound & (low <= runs.summary).all(axis=1) & (runs.summary <= high).all(axis=1)


def failing_region(points: Floats, sound: Mask, focus: Cloud) -> Callable[[Floats], Mask] | None:
    """True where the nearest run failed. None if runs fail at random, which says nothing of θ."""
    closest = np.argsort(focus.distance(points))[:CLOSEST_RUNS]
    points, failed = points[closest], ~sound[closest]
    if not failed.any():
        return None
    white = focus.whiten(points)
    return nearest_is(failed, points, focus) if _lie_together(failed, white) else None


def _lie_together(failed: Mask, white: Floats) -> bool:
    """Whether failed runs have failed neighbours more often than by chance."""
    if NEIGHBOURS < len(white) <= FEW_RUNS:  # too few for the normal approximation
        neighbours = scipy.spatial.KDTree(white).query(white, k=NEIGHBOURS + 1)[1][:, 1:]
        shuffled = np.random.default_rng(0).permuted(np.tile(failed, (SHUFFLES, 1)), axis=1)
        marks = np.vstack([failed, shuffled])
        pairs = np.sum(marks[:, :, None] & marks[:, neighbours], axis=(1, 2))
        return bool(np.mean(pairs[1:] >= pairs[0]) < BY_CHANCE)
    nearest = scipy.spatial.KDTree(white).query(white[failed], k=2)[1][:, 1]
    rate, count = failed.mean(), failed.sum()
    # Neighbours come in mutual pairs, which doubles the variance of their count.
    by_chance = count * rate + 2 + SIGNIFICANT * np.sqrt(2 * count * rate * (1 - rate))
    return bool(failed[nearest].sum() > by_chance)


def nearest_is(marked: Mask, points: Floats, focus: Cloud) -> Callable[[Floats], Mask]:
    """True where the nearest of the `points` is marked."""
    tree = scipy.spatial.KDTree(focus.whiten(points))
    return lambda x: marked[tree.query(focus.whiten(x))[1]]


def clear_of_failures(prior: Prior, peak: Floats, draws: Floats, batches: Sequence[Runs]) -> Floats:
    """The peak, drawn back from where runs fail: that edge is known only roughly."""
    sizes = np.cumsum([len(batches[-back]) for back in range(1, min(len(batches), 100) + 1)])
    runs = Runs.joined(batches[-1 - int(np.sum(sizes[:-1] < CLOSEST_RUNS)) :])
    start, points = prior.standardised(peak), prior.standardised(draws)
    distances = np.linalg.norm((points - start) @ Cloud.of(points).inverse, axis=1)
    near = Cloud.of(points[np.argsort(distances)[: len(points) // 3]])
    if not len(near.axes) or not (
        fails := failing_region(prior.standardised(runs.theta), runs.sound, near)
    ):
        return peak
    around = np.r_[near.axes, -near.axes] * CLEARANCE
    for place in np.linspace(start, near.centre, 5):
        if not fails(place + around).any():
            return peak if np.array_equal(place, start) else prior.from_standardised(place)
    return prior.from_standardised(near.centre)
