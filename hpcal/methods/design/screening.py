"""Whether runs that hpcal may not have chosen itself are fit to learn from."""

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import DesignPlan, Runs
from hpcal.priors import Prior

# Times as far from a latent quantity's median as nine runs in ten, or more at a remote θ.
WILD = 100.0
FAR_FROM_THE_MIDDLE = 0.5  # in the prior's sds, on average over the parameters
NARROWEST_RANGE = 1.0  # likewise


def screened(runs: Runs, prior: Prior) -> Runs:
    """Less repeats, whose held-out error would be 0, and less wild latent values."""
    points = prior.standardised(runs.theta)
    _, first, groups = np.unique(runs.summary, return_index=True, return_inverse=True, axis=0)
    twins = first[groups]
    is_dropped = twins != np.arange(len(runs))
    is_dropped &= np.abs(points - points[twins]).max(axis=1) < DesignPlan.ROUNDING
    if runs.latent is not None and runs.sound.any():
        offsets = np.abs(runs.latent - np.median(runs.latent[runs.sound], axis=0))
        usual = np.quantile(offsets[runs.sound], 0.9, axis=0, method="lower")
        apart = np.linalg.norm(points - np.median(points, axis=0), axis=1, keepdims=True)
        remoteness = (apart / max(np.quantile(apart, 0.9), 1e-12)).clip(1)
        is_dropped |= np.any((offsets > WILD * usual * remoteness) & (usual > 0), axis=1)
    return runs[~(is_dropped & runs.sound)]


def cover_the_prior(points: Floats) -> bool:
    """Not if they huddle, hold a parameter nearly still, or vary one parameter at a time."""
    offsets, dimensions = points - np.median(points, axis=0), points.shape[1]
    explores = np.mean(offsets**2, axis=1) > FAR_FROM_THE_MIDDLE**2
    explores &= np.count_nonzero(offsets, axis=1) >= min(dimensions, 2)
    is_enough = explores.sum() >= DesignPlan.fewest_runs(dimensions) // 2
    return bool(is_enough and np.ptp(points, axis=0).min() > NARROWEST_RANGE)
