"""Ensemble Kalman inversion (Iglesias et al. 2013), in its square-root form.

Each step takes in a share Δt of the likelihood, whose noise is Γ plus the scatter of the runs about
their plane. It stops when the shares sum to 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hpcal.methods import Conclusion, Problem, Runs, kalman, subspace
from hpcal.methods.ensembles import white_draws
from hpcal.methods.kalman import State, View, distance, shrinkage, unchecked
from hpcal.methods.linearisation import Linearisation

CONVERGED = 0.9  # of the likelihood was in before the last step
UNMOVED = 0.7  # of the prior's sd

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
    remaining = dt = max(1 - steps.sum(), 0)
    needed = 1 + remaining * strength[0]
    if needed > (allowed := shrinkage(needed, steps_left)):
        dt = (allowed - 1) / strength[0]
    dt = view.longest_step(partial(view.linear.posterior, before), dt, rng)

    after = view.linear.posterior(before, dt)
    ensemble = after.colour(white_draws(len(state.ensemble), len(after.axes), rng))
    ensemble = view.ground.cleared(ensemble, after, rng)
    return replace(
        replace(state, steps=steps).after(ensemble, after, dt, distance(before, after)),
        absorbed=np.linalg.qr(np.c_[absorbed, np.sqrt(dt) * slope].T, mode="r").T,
        converged=bool(dt == remaining <= 1 - CONVERGED),
    )


def step(
    problem: Problem, state: State, batch: Runs, steps_left: int, rng: np.random.Generator
) -> State:
    return _absorb(state, View.of(problem, state.gaussian, [batch]), steps_left, rng)


def update(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    # Two iterations are kept back: one to allow for nonlinearity, one to see the result.
    steps_left = problem.plan.iterations - state.iteration - 2
    if _leaves_span(problem):
        return subspace.step(problem, state, batches, steps_left, rng)
    return _absorb(state, View.of(problem, state.gaussian, batches), steps_left, rng)


def _leaves_span(problem: Problem) -> bool:
    return problem.plan.localisation or problem.plan.inflation


def conclude(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    prior, centre = problem.prior, state.gaussian.centre[None]
    if _leaves_span(problem):
        linear = Linearisation.of(problem, batches[-1], kalman.standard_normal(len(prior)))
    else:
        linear = View.of(problem, state.gaussian, batches).linear
    fit, doubts = linear.check_fit(centre, rng), []
    has_searched = len(linear.slope) == len(prior) or (problem.plan.inflation and state.converged)
    if not has_searched or ((fit.failed or fit.is_doubtful) and not linear.is_measured):
        fit = unchecked(fit)
        doubts.append("The ensemble is too small to be sure of the fit: allow more simulations.")
    elif fit.is_inflated and np.linalg.norm(linear.cloud.axes, -2) > UNMOVED:
        doubts.append("The model is too far from linear for eki to find a direction: use ces.")
    remarks = ["eki gives a best fit. The ensemble's spread is not a posterior: for that, use ces."]
    if not state.converged:
        remarks.append("The ensemble was still moving at the last iteration: allow more.")
    return Conclusion(
        prior.from_normal(state.ensemble)[None],
        fit.verdict(doubts, otherwise="best_fit"),
        fit.warnings() + doubts + remarks,
        fit.diagnostics() | state.diagnostics(),
        {"best_fit": prior.from_normal(centre)[0]},
    )
