"""What eks and uki share: they relax toward the plane's posterior, and stop when they are there."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hpcal.methods import Conclusion, Problem, Runs
from hpcal.methods.kalman import USUAL_STEPS, State, View, is_flat, pooled, shrinkage, unchecked
from hpcal.methods.kalman.ensembles import white_draws
from hpcal.methods.kalman.linearisation import Linearisation
from hpcal.methods.linear import Cloud
from hpcal.methods.misfit import Fit
from hpcal.methods.peak import highest_point, standardised_density

NEAR = 1.0  # sds: another step would teach an emulator little
STATIONARY = 0.2
JITTER = 4.0  # sds
EXACT_SHARE = 0.5  # of the error, that is scatter
SLOWEST = 4
SAMPLING_ERROR = 0.15  # sds, that the scatter may leave in the mean
RUNS_TO_PLACE_FAILURES = 400
MOST_CURVATURE = 0.6  # of an error's variance
MOST_NOISE_TREND = 0.7  # in the logarithm of its variance, over one sd
CHAINS = 4
CHECKED_DRAWS = 200

# From a state, its view, its target and the most that a variance may shrink, to the next state.
type Relax = Callable[[State, View, Cloud, float, np.random.Generator], State]


def pace(state: State) -> float:
    """The share of a full step. Shorter ones average out a target that jitters (Kesten 1958)."""
    setbacks = np.sum((state.moves[:-1] < state.moves[1:]) & (state.moves[1:] < JITTER))
    return 1 / min(1 + int(setbacks), SLOWEST)


def _advance(
    relax: Relax, state: State, view: View, steps_left: int, rng: np.random.Generator
) -> State:
    target, limit = view.linear.target(state.gaussian), np.inf
    # A plane that is not known to be exact may point to a false minimum, so it is not rushed at.
    if not view.linear.is_measured or view.linear.errors.share.max() > EXACT_SHARE:
        needed = np.linalg.norm(state.gaussian.axes @ target.inverse, 2) ** 2
        limit = shrinkage(float(needed), steps_left)
    return relax(state, view, target, limit, rng)


def step(
    relax: Relax,
    problem: Problem,
    state: State,
    batches: Sequence[Runs],
    steps_left: int,
    rng: np.random.Generator,
) -> State:
    """As a first stage, a method has converged once it is near its target."""
    if state.iteration and is_flat(batches[-1]):
        return replace(state, converged=True)
    # The last steps are left free: each full one squares the error of a smooth model's plane.
    state = _advance(
        relax, state, View.of_last(problem, state.gaussian, batches), steps_left - 2, rng
    )
    return replace(state, converged=bool(state.moves[-1] < NEAR))


def update(
    relax: Relax, problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    """On its own, a method goes on until it is stationary and has pooled enough runs."""
    view = View.of(problem, state.gaussian, batches)
    steps_left = min(problem.plan.iterations // 2, USUAL_STEPS) - state.iteration
    state = _advance(relax, state, view, steps_left, rng)
    # The conclusion pools around the new Gaussian, which may leave out a batch more.
    kept = int(pooled(problem, state.gaussian, batches).sound.sum())
    runs, sound = min(len(view.linear.white), kept), view.ground.sound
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
    target = linear.target(state.gaussian)
    gaussian = target if is_stationary else state.gaussian
    shape = CHAINS * -(-problem.plan.draws // CHAINS), len(gaussian.axes)
    white = white_draws(*shape, rng) if shape[0] > shape[1] else rng.standard_normal(shape)
    draws = view.ground.cleared(gaussian.colour(white), gaussian, rng)
    # An ensemble that is still on its way is no evidence against the model.
    fit = linear.check_fit(draws[:CHECKED_DRAWS] if is_stationary else target.centre[None], rng)

    if len(linear.slope) < len(problem.prior) or not linear.is_measured:
        fit = unchecked(fit)
        doubts = ["The ensemble is too small to span the parameters and check the fit."]
    else:
        doubts = _doubts_of_plane(linear, fit, batches[0])
    if not is_stationary:
        doubts.append("The ensemble never became stationary: allow more iterations, or use ces.")
    remark = (
        "This is a Gaussian approximation. It is exact for a linear model with normal priors, and "
        "shows one mode at most: for the posterior itself, use ces."
    )
    prior, theta = problem.prior, problem.prior.from_normal(draws)
    log_density = standardised_density(prior, lambda z: -(gaussian.distance(z) ** 2) / 2)
    heights = log_density(points := prior.standardised(theta))
    peak = theta[heights.argmax()]
    if len(gaussian.axes) == len(prior) and not view.ground.region:  # which the density ignores
        peak = highest_point(prior, log_density, points, heights)
    return Conclusion(
        theta.reshape(CHAINS, -1, len(prior)),
        fit.verdict(doubts, otherwise="gaussian"),
        fit.warnings() + doubts + linear.warnings() + [remark],
        fit.diagnostics() | state.diagnostics() | {"pooled_runs": len(linear.white)},
        {"map": peak},
        {"lp": heights.reshape(CHAINS, -1)},
    )


def _doubts_of_plane(linear: Linearisation, fit: Fit, first: Runs) -> list[str]:
    if not fit.is_measured:
        return ["Too few runs to measure the model's scatter: allow more simulations."]
    # Where the runs are too few to tell curvature from noise, any large scatter counts.
    curvature = linear.curvature()
    is_curved = fit.is_inflated if curvature is None else curvature > MOST_CURVATURE
    if is_curved or (fit.is_inflated and linear.explains_little(first)):
        return ["The model is too far from linear for a Gaussian approximation: use ces."]
    if linear.errors.share.mean() > EXACT_SHARE and linear.noise_trend() > MOST_NOISE_TREND:
        return ["The model's noise changes with the parameters, which only ces can learn from."]
    return []
