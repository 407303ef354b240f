"""Unscented Kalman inversion, in the form that tends to the posterior (Huang et al. 2022).

A step widens the Gaussian by 1/(1 - Δt), and takes in the share Δt of both the prior and the
likelihood. With the precision Λ, and Λ* and m* of the posterior under the plane through the runs,

    Λ ← (1 - Δt) Λ + Δt Λ*,    Λm ← (1 - Δt) Λm + Δt Λ*m*.
"""

from functools import partial

import numpy as np

from hpcal.methods import kalman
from hpcal.methods.kalman import State, View, approximation, distance
from hpcal.methods.kalman.ensembles import sigma_points
from hpcal.methods.kalman.linearisation import nested
from hpcal.methods.linear import Cloud

start, propose, conclude = kalman.start, kalman.propose, approximation.conclude


def _relax(
    state: State, view: View, target: Cloud, most_shrinkage: float, rng: np.random.Generator
) -> State:
    # Along these axes the present Gaussian is standard normal, and the target's precision diagonal.
    axes, sizes, _ = np.linalg.svd(state.gaussian.axes @ target.inverse)
    goal = state.gaussian.whiten(target.centre) @ axes

    def gaussian(dt: float) -> Cloud:
        precision = 1 - dt + dt * sizes**2
        centre, root = dt * sizes**2 / precision * goal, np.sqrt(precision)
        return nested(Cloud(axes @ centre, (axes / root).T, axes * root), state.gaussian)

    dt = view.longest_step(
        gaussian, min(approximation.pace(state), most_shrinkage / sizes[0] ** 2), rng
    )
    end, white = gaussian(dt), sigma_points(len(state.ensemble), len(axes), rng)
    ensemble = view.ground.cleared(end.colour(white), end, rng)
    return state.after(ensemble, end, dt, distance(state.gaussian, target))


step, update = partial(approximation.step, _relax), partial(approximation.update, _relax)
