"""The region of parameters that is still plausible, and the runs from which to emulate it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtri

from hpcal.arrays import Floats, Mask
from hpcal.methods import Problem, Runs
from hpcal.methods.emulation.training import Examples
from hpcal.methods.failures import failing_region, usable
from hpcal.methods.sampling.mixture import Mixture

MOST_CANDIDATES = 20_000  # runs in memory at once
BEYOND_THE_EDGE = 1e-3  # of a Gaussian component
SURROUNDINGS = 2.0  # times as far out as the edge
CLEAR_GAP = 2.0  # a ratio of residuals
SMALLEST_CORE = 0.15  # of the runs
RUNS_PER_TERM = 10  # of the plane


def remoteness(region: Mixture, points: Floats) -> Floats:
    """0 at the middle of the region, and 1 at its edge."""
    return region.distance(points) / math.sqrt(chdtri(points.shape[1], BEYOND_THE_EDGE))


def runs_to_rule_out(problem: Problem[Any]) -> int:
    return RUNS_PER_TERM * (len(problem.prior) + 1)


def runs_for_errors(problem: Problem[Any]) -> int:
    """For the trend and for S."""
    return runs_to_rule_out(problem) + 4 * min(len(problem.observed.values), 50)


@dataclass(frozen=True)
class Selection:
    """The runs that an emulator learns from."""

    examples: Examples
    fails: Callable[[Floats], Mask] | None
    left_out: int  # of the candidates, as there were too many

    @staticmethod
    def within(
        problem: Problem[Any], batches: Sequence[Runs], region: Mixture, fewest: int, most: int
    ) -> Selection:
        """The latest runs in and around the region. If those are too few, the nearest."""
        runs = latest_runs(batches)
        sound = runs[usable(runs, problem.observed)]
        far = remoteness(region, problem.prior.standardised(sound.theta))
        near = sound[far <= max(SURROUNDINGS, np.sort(far)[:fewest][-1])]
        return Selection.latest(problem, near, most, runs)

    @staticmethod
    def latest(problem: Problem[Any], candidates: Runs, most: int, runs: Runs) -> Selection:
        """All the `runs` tell where the model fails."""
        prior, observed, plan = problem.prior, problem.observed, problem.plan
        candidates = candidates[usable(candidates, observed)]
        chosen = candidates[-most:]
        points, residuals = prior.standardised(chosen.theta), chosen.summary - observed.values
        examples = Examples(
            points, residuals, observed.noise, plan.kernel, chosen.latent, plan.RUNS_PER_LENGTH
        )
        fails = failing_region(prior.standardised(runs.theta), runs.sound, examples.cloud)
        return Selection(examples, fails, len(candidates) - len(chosen))

    def core(self, problem: Problem[Any], is_rough: bool) -> Selection | None:
        """The runs that fit better than a clear gap, or else the better half if they are rough.

        None if they are too few, or no noise is stated to judge them by.
        """
        examples, variances = self.examples, problem.observed.noise.variances
        if not np.all(variances > problem.observed.floor):
            return None
        misfits = np.sqrt(examples.outputs**2 @ (1 / variances))
        order, runs = np.argsort(misfits), len(misfits)
        gaps = np.flatnonzero(misfits[order[1:]] > CLEAR_GAP * (misfits[order[:-1]] + 1)) + 1
        count = min([*gaps[gaps > SMALLEST_CORE * runs], runs // 2 if is_rough else runs])
        if not runs_to_rule_out(problem) <= count < runs:
            return None
        return replace(self, examples=examples[np.sort(order[:count])])


def latest_runs(batches: Sequence[Runs]) -> Runs:
    """The end of each batch, or all of it. Copies, so that the rest of the batch can be freed."""
    each = math.ceil(MOST_CANDIDATES / len(batches))
    return Runs.joined([batch[np.arange(len(batch))[-each:]] for batch in batches])
