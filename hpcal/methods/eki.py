"""Ensemble Kalman inversion (Iglesias et al. 2013), in its deterministic square-root form.

The ensemble lives where the prior is standard normal. Each step takes in a fraction Δt of the
likelihood, whose noise is Γ plus the scatter of the runs about their least-squares plane.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Conclusion, Problem, Runs
from hpcal.methods.failures import usable
from hpcal.methods.likelihood import Errors, estimate_errors
from hpcal.methods.linear import Cloud, Plane, fit_plane
from hpcal.methods.misfit import check_fit

USUAL_SHRINKAGE = 5.0  # of the variance in a step, along the best-determined direction
CONVERGED = 0.9  # of the likelihood
SPARE_MEMBERS = 4  # beyond the parameters: the plane's errors are measured on them
UNMOVED = 0.7  # of the prior's sd
FARTHEST_TOWARD_BOUND = 5.0  # in z; farther out, members can no longer be told apart


@dataclass(frozen=True)
class State:
    ensemble: Floats  # (J, p), in z
    absorbed: Floats  # (p, p): the precision that the steps so far took from the observations
    iteration: int = 0
    converged: bool = False


def start(problem: Problem, rng: np.random.Generator) -> State:
    size, parameters = problem.plan.ensemble, len(problem.prior)
    ensemble: Floats = rng.standard_normal((size, parameters))
    ensemble -= ensemble.mean(axis=0)
    if size > parameters:
        ensemble = Cloud.of(ensemble).whiten(ensemble)  # the prior's covariance, exactly
    return State(ensemble, np.zeros((parameters, parameters)))


def propose(problem: Problem, state: State) -> Floats | None:
    if state.converged or state.iteration == problem.plan.iterations:
        return None
    return problem.prior.from_normal(state.ensemble)


def _linearise(problem: Problem, members: Floats, outputs: Floats) -> tuple[Cloud, Plane, Errors]:
    cloud, observed = Cloud.of(members), problem.observed
    plane = fit_plane(cloud.whiten(members), outputs - observed.values)
    return cloud, plane, estimate_errors(outputs, plane.held_out, observed.noise, members.shape[1])


def step(
    problem: Problem, state: State, batch: Runs, steps_left: int, rng: np.random.Generator
) -> State:
    """One Kalman update, with a Δt that can take in the whole likelihood within `steps_left`."""
    sound = usable(batch, problem.observed)
    members = state.ensemble[sound]
    cloud, plane, errors = _linearise(problem, members, batch.summary[sound])
    slope = plane.slope @ errors.transform
    information = slope @ slope.T
    strength, directions = np.linalg.eigh(information)
    strength = strength.clip(np.finfo(float).tiny)

    # For a linear model this is the sum of the steps. Where the scatter has shrunk since, the
    # observations now say more, and the earlier steps count for less.
    taken = np.sum(cloud.axes @ state.absorbed * cloud.axes) / strength.sum()
    remaining = max(1 - taken, 0)
    needed = 1 + remaining * strength[-1]
    shrinkage = max(USUAL_SHRINKAGE, needed ** (1 / max(steps_left, 1)))
    dt = min(remaining, (shrinkage - 1) / strength[-1])

    kept = 1 / (1 + dt * strength)
    shift = -dt * kept * (plane.level @ errors.transform @ slope.T @ directions)
    white = rng.standard_normal((len(batch), len(strength)))  # stands in for failed members
    white[sound] = cloud.whiten(members) @ directions
    ensemble = cloud.colour((shift + np.sqrt(kept) * white) @ directions.T)

    centre = ensemble.mean(axis=0)
    limit = np.where(np.isfinite(problem.prior.bounds), FARTHEST_TOWARD_BOUND, np.inf)
    ensemble += centre.clip(-limit[0], limit[1]) - centre
    absorbed = state.absorbed + dt * cloud.inverse @ information @ cloud.inverse.T
    return State(ensemble, absorbed, state.iteration + 1, bool(taken >= CONVERGED))


def update(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    # Two iterations are kept back: one to allow for nonlinearity, one to see the result.
    return step(problem, state, batches[-1], problem.plan.iterations - state.iteration - 2, rng)


def conclude(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    last, prior = batches[-1], problem.prior
    last = last[usable(last, problem.observed)]
    cloud, plane, errors = _linearise(problem, prior.to_normal(last.theta), last.summary)
    centre = state.ensemble.mean(axis=0, keepdims=True)
    residual = plane.level + cloud.whiten(centre) @ plane.slope
    fit = check_fit(problem.observed, errors, residual, np.ones(1), rng)
    doubts = []
    if len(last) < len(prior) + SPARE_MEMBERS:
        fit = replace(fit, at_fault=[], failed=False, is_doubtful=False)
        doubts.append("The ensemble is too small to check the fit.")
    elif fit.is_inflated and np.linalg.svd(cloud.axes, compute_uv=False).min() > UNMOVED:
        doubts.append("The model is too far from linear for eki to find a direction: use ces.")
    remarks = ["eki gives a best fit. The ensemble's spread is not a posterior: for that, use ces."]
    if not state.converged:
        remarks.append("The ensemble was still moving at the last iteration: allow more.")
    return Conclusion(
        prior.from_normal(state.ensemble)[None],
        fit.verdict(doubts, otherwise="best_fit"),
        fit.warnings() + doubts + remarks,
        fit.diagnostics(),
        {"best_fit": prior.from_normal(centre)[0]},
    )
