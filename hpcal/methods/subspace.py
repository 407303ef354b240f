"""eki's localisation and inflation, for an ensemble that cannot span the parameters.

The mean only ever moves within the ensemble's span, where the runs have measured the model. So a
bad guess costs one direction of one ensemble and never spoils the fit. What changes is the span.
One direction points to the best fit under the slope that all recent runs suggest. *Localisation*
rids that slope of chance correlations. *Inflation* gives the ensemble its spread back, in
directions that it has not tried lately.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Problem, Runs
from hpcal.methods.ensembles import white_draws
from hpcal.methods.kalman import Ground, Secants, State, View, shrinkage
from hpcal.methods.linear import Cloud
from hpcal.methods.linearisation import Linearisation

SETTLED = 0.1  # sds
CORRECTIONS = 50
INDEPENDENT = 0.05  # of a direction must be new, or its response says little about that part


def step(
    problem: Problem,
    state: State,
    batches: Sequence[Runs],
    steps_left: int,
    rng: np.random.Generator,
) -> State:
    before, (size, parameters) = state.gaussian, state.ensemble.shape
    linear = Linearisation.of(problem, batches[-1], before)
    view = View(linear, Ground.of(problem, batches, before))
    strength = np.linalg.svd(linear.cloud.inverse @ linear.slope, compute_uv=False) ** 2

    # The last share of the likelihood waits until a sweep through all directions finds no gain.
    moves = np.r_[state.moves, linear.target(before).distance(linear.cloud.centre)]
    sweep = -(-parameters // max(size - 2, 1))
    is_settled = len(moves) > sweep and np.linalg.norm(moves[-sweep:]) < SETTLED * sweep**0.5
    taken = state.steps.sum()
    power = 1.0 if is_settled else _next_power(taken, strength[0], steps_left)
    centre = _trusted(view, linear.target(before, power), rng).centre

    secants = _remembered(state.secants, linear, parameters + size)
    level = linear.plane.level + linear.cloud.whiten(centre) @ linear.plane.slope
    power_ahead = _next_power(power, strength[0], steps_left - 1)
    ahead = _toward_best_fit(problem, secants, centre, level, power_ahead)
    axes = _next_span(ahead, secants, min(size - 1, parameters), problem.plan.inflation, rng)
    spread = (1 + power * strength.mean()) ** -0.5
    after = Cloud(centre, spread * axes, axes.T / spread)
    ensemble = after.colour(white_draws(size, len(axes), rng))
    stepped = state.after(ensemble, after, max(power - taken, 0), moves[-1])
    return replace(stepped, secants=secants, converged=bool(is_settled))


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
    problem: Problem, secants: Secants, centre: Floats, level: Floats, power: float
) -> Floats:
    """The Gauss-Newton step from `centre`, where the model misses the observations by `level`."""
    noise = problem.observed.noise
    kept = noise.variances > 0  # only a constant output has no floor
    slope = estimate_slope(secants, problem.plan.localisation)[:, kept]
    noise = noise.of(kept).plus(1e-12 * noise.variances[kept])
    weighted = power * noise.solve(slope.T)
    sizes, axes = np.linalg.eigh(slope @ weighted)
    return -axes @ ((centre + level[kept] @ weighted) @ axes / (1 + sizes.clip(1e-14 * sizes[-1])))


def _next_span(
    ahead: Floats, secants: Secants, rank: int, inflated: bool, rng: np.random.Generator
) -> Floats:
    """Orthonormal rows: `ahead`, and new directions or else the last ensemble's."""
    parameters, others = len(ahead), secants.directions[: rank - 1]
    if inflated or len(others) < rank - 1:
        recent = secants.directions[: parameters - rank]
        tried = np.r_[recent, [ahead], rng.standard_normal((rank - 1, parameters))]
        others = np.linalg.qr(tried.T).Q.T[len(recent) + 1 :]
    return np.linalg.qr(np.r_[[ahead], others].T).Q.T
