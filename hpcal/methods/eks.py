"""The ensemble Kalman sampler (Garbuno-Inigo et al. 2020), with ALDI's finite-size correction.

    dz = -C ∇Φ(z) dt + (p + 1)/J (z - mean) dt + √(2C) dW

C is the ensemble's covariance, and Φ the negative log posterior under the plane through the runs.
With C held, the first and last terms are an Ornstein-Uhlenbeck process, which is solved exactly. So
a step of any length is stable.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import kalman
from hpcal.methods.kalman import State, View, approximation, distance
from hpcal.methods.kalman.linearisation import nested
from hpcal.methods.linear import Cloud

LONGEST_STEP = 1.0  # the time in which a stationary ensemble forgets where it was

start, propose, conclude = kalman.start, kalman.propose, approximation.conclude


def finite_size_drift(deviations: Floats) -> Floats:
    """ALDI's term (Garbuno-Inigo, Nüsken and Reich 2020). Without it a small ensemble is narrow."""
    members, dimensions = deviations.shape
    return (dimensions + 1) / members * deviations


def _relax(
    state: State, view: View, target: Cloud, most_shrinkage: float, rng: np.random.Generator
) -> State:
    if len(target.axes) < len(target.centre):  # a bound may have moved it out of the span
        span = state.gaussian
        target = replace(target, centre=span.colour(span.whiten(target.centre)))
    # In these coordinates the target is standard normal, and C is diagonal.
    members = target.whiten(state.ensemble)
    _, sizes, turn = np.linalg.svd(members - members.mean(axis=0), full_matrices=False)
    frame = nested(Cloud(np.zeros(len(turn)), turn, turn.T), target)
    members, rates = members @ turn.T, sizes**2 / len(members)

    def decay(dt: float) -> tuple[Floats, Floats]:
        return np.exp(-rates * dt), np.sqrt(-np.expm1(-2 * rates * dt))

    def gaussian(dt: float) -> Cloud:
        kept, fresh = decay(dt)
        spread = np.r_[state.gaussian.axes @ frame.inverse * kept, np.diag(fresh)]
        _, sds, axes = np.linalg.svd(spread, full_matrices=False)
        centre = kept * frame.whiten(state.gaussian.centre)
        return nested(Cloud(centre, sds[:, None] * axes, axes.T / sds), frame)

    dt = LONGEST_STEP * approximation.pace(state)
    if rates[0] > most_shrinkage:
        dt = min(dt, np.log(most_shrinkage) / (2 * rates[0]))
    dt = view.longest_step(gaussian, dt, rng)
    kept, fresh = decay(dt)
    members += dt * finite_size_drift(members - members.mean(axis=0))
    ensemble = frame.colour(kept * members + fresh * rng.standard_normal(members.shape))
    ensemble = view.ground.cleared(ensemble, end := gaussian(dt), rng)
    return state.after(ensemble, end, dt, distance(state.gaussian, target))


step, update = partial(approximation.step, _relax), partial(approximation.update, _relax)
