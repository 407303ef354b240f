"""Ensemble Kalman inversion (Iglesias et al. 2013), in its square-root form.

Each step takes in a share Δt of the likelihood, whose noise is Γ plus the scatter of the runs about
their plane. It stops when the shares sum to 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hpcal.methods import Conclusion, Problem, Runs, kalman
from hpcal.methods.kalman import (
    USUAL_STEPS,
    State,
    View,
    distance,
    is_flat,
    shrinkage,
    subspace,
    unchecked,
)

CONVERGED = 0.9  # of the likelihood was in before the last step

start, propose = kalman.start, kalman.propose


def _absorb(state: State, view: View, steps_left: int, rng: np.random.Generator) -> State:
    """One Kalman update, with a Δt that can take in the whole likelihood within `steps_left`."""
    before, slope = state.gaussian, view.linear.cloud.inverse @ view.linear.slope
    absorbed = np.zeros((len(slope),) * 2) if state.absorbed is None else state.absorbed
    strength = np.linalg.svd(before.axes @ slope, compute_uv=False) ** 2

    # For a linear model this is the sum of the steps. Where the scatter has shrunk since, the
    # observations now say more, and the earlier steps count for less.
    steps = state.steps
    if strength.any() and steps.any():
        held = np.sum((before.axes @ absorbed) ** 2)
        steps = steps * min(held / strength.sum(), 1) / steps.sum()
    remaining = dt = max(1 - float(steps.sum()), 0)
    needed = 1 + remaining * strength[0]
    if needed > (allowed := shrinkage(needed, steps_left)):
        dt = (allowed - 1) / strength[0]
    dt = view.longest_step(partial(view.linear.posterior, before), dt, rng)

    after = view.linear.posterior(before, dt)
    ensemble = view.members(after, rng)
    return replace(
        replace(state, steps=steps).after(ensemble, after, dt, distance(before, after)),
        absorbed=np.linalg.qr(np.c_[absorbed, np.sqrt(dt) * slope].T).R.T,
        converged=bool(dt == remaining <= 1 - CONVERGED),
    )


def step(
    problem: Problem,
    state: State,
    batches: Sequence[Runs],
    steps_left: int,
    rng: np.random.Generator,
) -> State:
    if state.iteration and is_flat(batches[-1]):
        return replace(state, converged=True)
    return _absorb(state, View.of_last(problem, state.gaussian, batches), steps_left, rng)


def update(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    # Two iterations are kept back: one to allow for nonlinearity, one to see the result.
    steps_left = problem.plan.iterations - state.iteration - 2
    if _leaves_span(problem):
        return subspace.step(problem, state, batches, steps_left, rng)
    view, gaussian = View.of(problem, state.gaussian, batches), state.gaussian
    if len(view.linear.slope) < len(gaussian.axes) and steps_left > 0:
        # Failures have left some directions untried. The next batch is pooled with this one.
        return state.after(view.members(gaussian, rng), gaussian, 0, 0)
    return _absorb(state, view, min(steps_left, USUAL_STEPS - state.iteration), rng)


def _leaves_span(problem: Problem) -> bool:
    return problem.plan.localisation or problem.plan.inflation


def conclude(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    prior, gaussian = problem.prior, state.gaussian
    if _leaves_span(problem):
        view = subspace.view_of(problem, state, batches)
    else:
        view = View.of(problem, gaussian, batches)
    linear, centre = view.linear, view.ground.nearest_sound(gaussian)[None]
    fit, doubts = linear.check_fit(centre, rng), []
    has_searched = len(linear.slope) == len(prior) or (
        problem.plan.inflation and state.iteration > subspace.sweep(state)
    )
    if not has_searched or ((fit.failed or fit.is_doubtful) and not linear.is_measured):
        fit = unchecked(fit)
        doubts.append("The ensemble is too small to be sure of the fit: allow more simulations.")
    elif fit.is_inflated and linear.explains_little(batches[0]):
        doubts.append("The model is too far from linear for eki to find a direction: use ces.")
    elif fit.is_inflated and not fit.is_measured:
        doubts.append("The runs scatter widely, and are too few to tell why: use more members.")
    remarks = ["eki gives a best fit. The ensemble's spread is not a posterior: for that, use ces."]
    if not state.converged:
        remarks.append("The ensemble was still moving at the last iteration: allow more.")
    return Conclusion(
        prior.from_normal(state.ensemble)[None],
        fit.verdict(doubts, otherwise="best_fit"),
        fit.warnings() + doubts + linear.warnings() + remarks,
        fit.diagnostics() | state.diagnostics(),
        {"best_fit": prior.from_normal(centre)[0]},
        {"distance": gaussian.distance(state.ensemble)[None]},
    )
