"""From the particles of searched patches to the next ensemble, and the next patches."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Problem
from hpcal.methods.emulation.patches import MOST_MODES, Patch, runs_for_patch
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.tempering import population

RULED_OUT = 10.0  # in log density, below the most plausible mode
SURVEY_WIDTH = 1.5  # times the prior's: a mode in its tail may hold much of the posterior


def plausible_modes(patches: Sequence[Patch]) -> list[Floats]:
    """The particles of each, the most plausible first."""
    found = [
        (patch.surrogate.implausibility(branch.walkers.points, patch.power), branch.walkers.points)
        for patch in patches
        if patch.surrogate
        for branch in patch.branches
    ]
    found.sort(key=lambda mode: mode[0])
    return [points for score, points in found[:MOST_MODES] if score < found[0][0] + RULED_OUT]


def survey_ensemble(problem: Problem, modes: list[Floats], rng: np.random.Generator) -> Floats:
    """Half in the modes and half over the prior, in the user's units."""
    ensemble = problem.prior.from_standardised(_spread_over(modes, problem.plan.ensemble, rng))
    ensemble[::2] = problem.prior.from_normal(rng.normal(0, SURVEY_WIDTH, ensemble[::2].shape))
    return ensemble


def next_patches(
    problem: Problem,
    patches: Sequence[Patch],
    modes: list[Floats],
    runs_left: int,
    rng: np.random.Generator,
) -> tuple[tuple[Patch, ...], Floats]:
    """A patch for each mode, or one for all if the runs left are too few; and their ensemble."""
    prior, points = problem.prior, _spread_over(modes, problem.plan.ensemble, rng)
    region = Mixture.joined([*map(Mixture.of, modes)])
    centres = np.array([mode.mean(axis=0) for mode in modes])
    is_past = np.all([p.surrogate.is_past_runs(centres) for p in patches if p.surrogate], axis=0)
    if is_past.mean() > 0.5:
        # An extrapolation may be wrong, or end where every run fails. So half of the members stay
        # behind, and the others are strung out along the way.
        behind = Mixture.joined([patch.region for patch in patches])
        way = rng.random((len(points), 1)) * (np.arange(len(points)) % 2)[:, None]
        points = way * points + (1 - way) * behind.draw(len(points), prior.walls, rng)
        regions = [Mixture.joined([behind, region])]
    elif len(regions := region.islands()) > min(runs_left / runs_for_patch(problem), MOST_MODES):
        regions = [region]
    return tuple(map(Patch, regions)), prior.from_standardised(points)


def _spread_over(modes: list[Floats], count: int, rng: np.random.Generator) -> Floats:
    """`count` points, in random order, of which each mode has an equal share."""
    shares = map(len, np.array_split(range(count), len(modes)))
    return rng.permutation(
        np.concatenate([*map(partial(population, rng=rng), modes, shares, strict=True)])
    )
