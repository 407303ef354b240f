"""The posterior's highest point, the MAP. Points are standardised."""

import numpy as np
from scipy.optimize import minimize

from hpcal.arrays import Floats
from hpcal.methods.sampling.moves import LogDensity
from hpcal.priors import Prior

NEIGHBOURS = 0.05  # of the draws: they set the scale of the highest one's own mode
STEP = 0.01  # of that scale, for the gradient
MOST_STEPS = 100
CLIFF = 100.0  # nats below the start, in place of a density of zero
POINTS_AT_ONCE = 20_000


def in_pieces(log_density: LogDensity, points: Floats) -> Floats:
    pieces = np.array_split(points, 1 + len(points) // POINTS_AT_ONCE)
    return np.concatenate([*map(log_density, pieces)])


def standardised_density(prior: Prior, log_density_of_z: LogDensity) -> LogDensity:
    def log_density(points: Floats) -> Floats:
        z = prior.to_normal(prior.from_standardised(points))
        return log_density_of_z(z) + np.sum(z**2, axis=1) / 2 + prior.log_density(points)

    return log_density


def highest_point(prior: Prior, log_density: LogDensity, points: Floats, heights: Floats) -> Floats:
    """(p,): of the density in the user's units, climbing from the highest of the draws.

    That draw alone would be half an sd off in each of 30 parameters.
    """
    start = points[np.argmax(heights - prior.log_stretch(points))]
    distances = np.sum(((points - start) / points.std(axis=0).clip(1e-300)) ** 2, axis=1)
    near = np.argsort(distances)[: max(int(NEIGHBOURS * len(points)), 20)]
    scale = points[near].std(axis=0).clip(1e-14)
    lower, upper = (prior.walls - start) / scale
    steps = STEP * np.eye(len(prior))

    def height(offsets: Floats) -> Floats:
        places = (start + scale * offsets).clip(*prior.walls)
        return log_density(places) - prior.log_stretch(places)

    first = height(np.zeros((1, len(prior))))[0]

    def descent(offset: Floats) -> tuple[float, Floats]:
        above, below = (offset + steps).clip(max=upper), (offset - steps).clip(min=lower)
        gains = np.fmax(height(np.vstack([offset, above, below])) - first, -CLIFF)
        rise = np.subtract(*np.split(gains[1:], 2))
        return -gains[0], -rise / np.diagonal(above - below)

    options = {"maxfun": MOST_STEPS, "maxls": 8, "gtol": 1e-3, "ftol": 1e-6}
    found = minimize(
        descent, np.zeros(len(prior)), jac=True, bounds=np.c_[lower, upper], options=options
    )
    return prior.from_standardised(start + scale * found.x)
