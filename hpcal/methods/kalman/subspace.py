"""eki's localisation and inflation, for an ensemble that cannot span the parameters.

The mean only ever moves within the ensemble's span, where the runs have measured the model. So a
bad guess costs one direction of one ensemble and never spoils the fit. What changes is the span.
One direction points to the best fit under the slope that all recent runs suggest. *Localisation*
rids that slope of chance correlations. *Inflation* gives the ensemble its spread back, in
directions that it has not tried lately.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Problem, Runs
from hpcal.methods.kalman import Secants, State, View, shrinkage
from hpcal.methods.kalman.ground import Ground
from hpcal.methods.kalman.linearisation import Linearisation
from hpcal.methods.linear import Cloud

SETTLED = 0.1  # sds
CORRECTIONS = 50
MEMBERS_PER_SPARE = 5
REMEMBERED = 5  # batches
INDEPENDENT = 0.05  # of a direction must be new, or its response says little about that part


def step(
    problem: Problem,
    state: State,
    batches: Sequence[Runs],
    steps_left: int,
    rng: np.random.Generator,
) -> State:
    if _draws_noise(problem):
        state = replace(state, scatter=_scatter(problem, state, batches[-1]))
    view = view_of(problem, state, batches, state.gaussian)
    linear = view.linear
    strength = np.linalg.svd(linear.cloud.inverse @ linear.slope, compute_uv=False) ** 2

    # The last share of the likelihood waits until a sweep through all directions finds no gain.
    moves = np.r_[state.moves, linear.target(state.gaussian).distance(linear.cloud.centre)]
    is_settled = len(moves) > sweep(state) and np.mean(moves[-sweep(state) :] ** 2) < SETTLED**2
    taken = float(state.steps.sum())
    power = 1.0 if is_settled else _next_power(taken, strength[0], steps_left)
    centre = _trusted(view, linear.target(state.gaussian, power), rng).centre

    secants = _remembered(state.secants, linear, sum(state.ensemble.shape))
    next_power = _next_power(power, strength[0], steps_left - 1)
    ahead = _toward_best_fit(linear, secants, centre, next_power)
    axes = _next_span(problem, state.iteration, ahead, secants, rng)
    spread = float(1 + power * strength.mean()) ** -0.5
    if _draws_noise(problem):  # the slope has to stand out from the noise of all the outputs
        spread = min(spread * len(problem.observed.values) ** 0.5, 1)
    after = Cloud(centre, spread * axes, axes.T / spread)
    stepped = state.after(view.members(after, rng), after, max(power - taken, 0), moves[-1])
    return replace(stepped, secants=secants, converged=bool(is_settled))


def _draws_noise(problem: Problem) -> bool:
    return bool(np.any(problem.observed.floor))


def sweep(state: State) -> int:
    """The iterations in which inflation tries every direction."""
    return math.ceil(len(state.gaussian.centre) / max(len(state.gaussian.axes) - 1, 0.5))


def view_of(
    problem: Problem, state: State, batches: Sequence[Runs], span: Cloud | None = None
) -> View:
    """Of the last batch alone, which lies within `span`."""
    if state.scatter is not None:
        noise = problem.observed.noise.plus(state.scatter)
        problem = replace(problem, observed=replace(problem.observed, noise=noise))
    span = span or Cloud.of(problem.prior.to_normal(batches[-1].theta))
    return View(Linearisation.of(problem, batches[-1], span), Ground.of(problem, batches, span))


def _scatter(problem: Problem, state: State, batch: Runs) -> Floats:
    """Each output's variance about the plane: the mean over the batches, from their spare runs."""
    linear = Linearisation.of(problem, batch, state.gaussian)
    if (spare := len(linear.white) - len(linear.slope) - 1) == 0:
        return batch.summary[batch.sound].var(axis=0) if state.scatter is None else state.scatter
    latest = np.sum(linear.plane.residuals**2, axis=0) / spare
    if state.scatter is None:
        return latest
    return state.scatter + (latest - state.scatter) / min(state.iteration, REMEMBERED)


def _next_power(taken: float, strength: float, steps_left: int) -> float:
    """The sum of the steps after one more, which takes at most three quarters of what remains."""
    if steps_left < 0:
        return 1.0
    precision = 1 + taken * strength
    precision *= shrinkage((1 + strength) / precision, steps_left // 2)
    return min((precision - 1) / max(strength, 1), (3 + taken) / 4)


def _trusted(view: View, target: Cloud, rng: np.random.Generator) -> Cloud:
    path = partial(_part_way, view.linear.cloud.centre, target)
    return path(view.longest_step(path, 1.0, rng))


def _part_way(origin: Floats, target: Cloud, share: float) -> Cloud:
    return replace(target, centre=origin + share * (target.centre - origin))


def _remembered(old: Secants | None, linear: Linearisation, most: int) -> Secants:
    basis, triangle = np.linalg.qr(linear.cloud.axes.T)
    directions, responses = basis.T, np.linalg.solve(triangle.T, linear.plane.slope)
    if old:
        directions, responses = np.r_[directions, old.directions], np.r_[responses, old.responses]
    return Secants(directions[:most].copy(), responses[:most].copy())


def estimate_slope(secants: Secants, localised: bool) -> Floats:
    """(p, d): the least slope that agrees with the secants, or if `localised` a sparse one.

    Entries that are small against their sampling error are tapered away, agreement with the secants
    is restored, and so on in turn.
    """
    inverse = np.linalg.pinv(secants.directions, rtol=INDEPENDENT)
    slope, seen = inverse @ secants.responses, inverse @ secants.directions
    share = np.trace(seen) / len(seen)
    correction = measured = slope
    for _ in range(CORRECTIONS * (localised and share < 0.999)):
        chance = 4 * np.mean(correction**2, axis=0) + np.finfo(float).tiny
        tapered = slope * (slope**2 / (slope**2 + chance))
        correction = measured - seen @ tapered
        slope = tapered + correction
    return slope


def _toward_best_fit(
    linear: Linearisation, secants: Secants, centre: Floats, power: float
) -> Floats:
    """The Gauss-Newton step from `centre`."""
    noise = linear.problem.observed.noise
    kept = noise.variances > 0  # only a constant output has no floor
    slope = estimate_slope(secants, linear.problem.plan.localisation)[:, kept]
    weighted = power * noise.of(kept).plus(1e-12 * noise.variances[kept]).solve(slope.T)
    sizes, axes = np.linalg.eigh(slope @ weighted)
    gradient = centre + linear.residuals(centre)[kept] @ weighted
    return -axes @ (gradient @ axes / (1 + sizes.clip(1e-14 * sizes[-1])))


def _next_span(
    problem: Problem, iteration: int, ahead: Floats, secants: Secants, rng: np.random.Generator
) -> Floats:
    """Orthonormal rows: `ahead`, and new directions or else the last ensemble's."""
    size, parameters = problem.plan.ensemble, len(ahead)
    spare = (size + 1) // MEMBERS_PER_SPARE if _draws_noise(problem) else 0
    rank = min(size - 1 - spare, parameters)
    # Two members have one direction, which takes the two roles in turn.
    kept = np.empty((0, parameters)) if rank == 1 and iteration % 2 else ahead[None]
    others = secants.directions[: (count := rank - len(kept))]
    if problem.plan.inflation or len(others) < count:
        tried = np.r_[secants.directions[: parameters - rank], kept]
        basis = np.linalg.qr(np.r_[tried, rng.standard_normal((count, parameters))].T).Q
        others = basis.T[len(tried) :]
    return np.linalg.qr(np.r_[kept, others].T).Q.T
