"""What eks and uki share: they relax toward the plane's posterior, and stop when they are there."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hpcal.methods import Conclusion, Problem, Runs
from hpcal.methods.ensembles import white_draws
from hpcal.methods.kalman import State, View, shrinkage, unchecked
from hpcal.methods.linear import Cloud
from hpcal.methods.linearisation import Linearisation

NEAR = 1.0  # sds: another step would teach an emulator little
STATIONARY = 0.2
SAMPLING_ERROR = 0.15  # sds, that the scatter may leave in the mean
RUNS_TO_PLACE_FAILURES = 400
MOST_CURVATURE = 0.75  # of an error's variance
CHAINS = 4
CHECKED_DRAWS = 200

# From a state, its view, its target and the longest step allowed, to the next state.
Relax = Callable[[State, View, Cloud, float, np.random.Generator], State]


def step(
    relax: Relax, state: State, view: View, steps_left: int, rng: np.random.Generator
) -> State:
    target, limit = view.linear.target(state.gaussian), np.inf
    if not view.linear.is_measured:  # or else the scatter would hold the ensemble back
        needed = np.linalg.norm(state.gaussian.axes @ target.inverse, 2) ** 2
        limit = shrinkage(float(needed), steps_left)
    state = relax(state, view, target, limit, rng)
    return replace(state, converged=bool(state.moves[-1] < NEAR))


def update(
    relax: Relax, problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    """On its own, a method goes on until it is stationary and has pooled enough runs."""
    view = View.of(problem, state.gaussian, batches)
    state = step(relax, state, view, (problem.plan.iterations - state.iteration) // 2, rng)
    runs, sound = len(view.linear.white), view.ground.sound
    is_done = (
        state.moves[-1] < STATIONARY
        and view.linear.is_measured
        and view.linear.errors.share.sum() < SAMPLING_ERROR**2 * runs
        and (sound.all() or runs >= RUNS_TO_PLACE_FAILURES)
    )
    return replace(state, converged=bool(is_done))


def conclude(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    view = View.of(problem, state.gaussian, batches)
    linear, is_stationary = view.linear, state.moves[-1] < NEAR
    gaussian = linear.target(state.gaussian) if is_stationary else state.gaussian
    count = CHAINS * -(-problem.plan.draws // CHAINS)
    draws = gaussian.colour(white_draws(count, len(gaussian.axes), rng))
    draws = view.ground.cleared(draws, gaussian, rng)
    fit = linear.check_fit(draws[:CHECKED_DRAWS], rng)

    doubts = []
    if len(linear.slope) < len(problem.prior) or not linear.is_measured:
        fit = unchecked(fit)
        doubts.append("The ensemble is too small to span the parameters and check the fit.")
    elif not fit.is_measured:
        doubts.append("Too few runs to measure the model's scatter: allow more simulations.")
    if not is_stationary:
        doubts.append("The ensemble never became stationary: allow more iterations, or use ces.")
    if _is_curved(linear, fit.is_inflated):
        doubts.append("The model is too far from linear for a Gaussian approximation: use ces.")
    remark = (
        "This is a Gaussian approximation. It is exact for a linear model with normal priors, and "
        "shows one mode at most: for the posterior itself, use ces."
    )
    return Conclusion(
        problem.prior.from_normal(draws).reshape(CHAINS, -1, len(problem.prior)),
        fit.verdict(doubts, otherwise="gaussian"),
        fit.warnings() + doubts + [remark],
        fit.diagnostics() | state.diagnostics() | {"pooled_runs": len(linear.white)},
    )


def _is_curved(linear: Linearisation, is_inflated: bool) -> bool:
    """Where the runs are too few to tell curvature from noise, any large scatter counts."""
    curvature = linear.curvature()
    return is_inflated if curvature is None else curvature > MOST_CURVATURE
