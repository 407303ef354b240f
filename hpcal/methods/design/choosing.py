"""From a joint model to the runs that will teach the most."""

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import DesignPlan, Problem, Runs
from hpcal.methods.design.ascent import by_contrastive_bound
from hpcal.methods.design.joint import JointModel
from hpcal.methods.design.search import candidates_near
from hpcal.methods.design.variance import by_log_variance
from hpcal.methods.failures import failing_region, nearest_is

CANDIDATES, CANDIDATES_PER_RUN = 200, 4
RANDOM_STARTS = 3


def chosen(
    problem: Problem[DesignPlan],
    model: JointModel,
    count: int,
    runs: Runs | None,
    rng: np.random.Generator,
) -> Floats:
    """(count, p). They keep away from failed runs, but for a few that test whether they need to."""
    prior, cloud = problem.prior, model.outputs.cloud
    wanted = CANDIDATES + CANDIDATES_PER_RUN * count
    candidates = candidates_near(model.particles, wanted, prior.walls, rng)
    if runs is None or runs.sound.all():
        return _best_among(problem, model, candidates, count, rng)[1]
    points = prior.standardised(runs.theta)
    may_fail = nearest_is(~runs.sound, points, cloud)
    is_risky = may_fail(candidates)
    order = np.argsort(is_risky, kind="stable")
    safe, risky = np.split(candidates[order], [max(count, int(np.sum(~is_risky)))])
    start, end = _best_among(problem, model, safe, count, rng)
    design = np.where(may_fail(end)[:, None], start, end)
    # While it is unknown whether runs fail there or by chance, so is the posterior's mass there.
    if not failing_region(points, runs.sound, cloud):
        tests = rng.binomial(count, len(risky) / wanted)
        design[count - len(risky[:tests]) :] = risky[:tests]
    return design


def _best_among(
    problem: Problem[DesignPlan],
    model: JointModel,
    candidates: Floats,
    count: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """The candidates from which the rule starts, and where it ends."""
    design = by_log_variance(model.worlds, candidates, count)
    if problem.plan.rule != "pce":
        return design, design
    starts = [design, *(rng.choice(candidates, count, replace=False) for _ in range(RANDOM_STARTS))]
    return by_contrastive_bound(model, starts, problem.prior.walls, rng)
