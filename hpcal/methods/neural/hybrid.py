"""start = "eki": the ensemble marks out a region, and the first round draws the prior within it.

Within the region that proposal is the user's prior, so the plain loss needs no other correction.
The ensemble's own runs are no draws of a known proposal, and serve only the atomic loss.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpcal.methods import KalmanPlan, Problem, RoundsPlan, Runs, eki, kalman
from hpcal.methods.failures import usable
from hpcal.methods.neural.region import Region
from hpcal.methods.sampling.mixture import Mixture

WIDENING = 1.5  # an ensemble is less sure of its own width than a flow
GOOD_FIT = 0.25  # a quantile of the ensemble's misfits


@dataclass(frozen=True)
class Search:
    stage: kalman.State | None  # None once it is over
    region: Region | None = None  # None if nothing could be ruled out


def _for_eki(problem: Problem[RoundsPlan]) -> Problem[KalmanPlan]:
    plan = KalmanPlan(problem.plan.ensemble, problem.plan.iterations, problem.plan.draws)
    return Problem(problem.prior, problem.observed, plan)


def start_search(problem: Problem[RoundsPlan], rng: np.random.Generator) -> Search:
    return Search(eki.start(_for_eki(problem), rng))


def searched(
    problem: Problem[RoundsPlan], search: Search, batches: Sequence[Runs], rng: np.random.Generator
) -> Search:
    """After a batch. It ends where a step gains little, or another mode may have been left behind.

    Only an ensemble that has been run marks out a region.
    """
    before = search.stage
    assert before
    if np.mean(~batches[-1].sound) > KalmanPlan.MOST_FAILURES:
        return replace(search, stage=None)
    region = None
    if before.iteration:
        region = Region.around(Mixture.of_groups([before.ensemble]), before.ensemble, WIDENING)
        if _has_rival(problem, region, batches):
            return replace(search, stage=None)
    if before.converged or not (steps_left := problem.plan.iterations - len(batches)):
        return Search(None, region)
    stage = eki.step(_for_eki(problem), before, batches, steps_left, rng)
    return Search(stage if kalman.has_moved(before, stage) else None, region)


def search_remark(search: Search) -> str:
    if not search.region:
        return "eki could rule nothing out, so the rounds began from the whole prior."
    return (
        "The rounds looked only around the ensemble of eki. A narrow mode far from it would be "
        'missed: start = "prior" looks everywhere.'
    )


def _has_rival(problem: Problem[RoundsPlan], region: Region, batches: Sequence[Runs]) -> bool:
    """Whether a run outside the region fits as well as the ensemble's better members."""
    observed, last = problem.observed, batches[-1]
    members = last.summary[usable(last, observed)]
    variances = members.var(axis=0) + observed.noise.variances
    weights = np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
    bar = np.quantile((members - observed.values) ** 2 @ weights, GOOD_FIT)
    runs = Runs.joined(batches)
    runs = runs[runs.sound]
    fits = (runs.summary - observed.values) ** 2 @ weights < bar
    return not region.holds(problem.prior.to_normal(runs.theta[fits])).all()
