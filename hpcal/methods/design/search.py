"""Rough draws of an emulated posterior, by importance sampling that starts at the best runs.

After a few dozen well-placed runs the posterior may be a spike, which draws of the prior miss.
"""

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods.emulation.surrogate import Surrogate
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.tempering import Tempering, temper

PARTICLES, PARTICLES_PER_PARAMETER = 256, 10
SEEDS = 8
PRIOR_SHARE = 0.3
NEWTON_STEPS = 4
STEP_LENGTHS = np.array([0, 0.1, 0.4, 1])
SHIFTS = 0.05, 0.5  # sds, of the gap to another particle; farther runs would only teach the trend
DIFFERENCE = 1e-4  # in the prior's sds


def particle_count(dimensions: int) -> int:
    return max(PARTICLES, PARTICLES_PER_PARAMETER * dimensions)


def cover(surrogate: Surrogate) -> Mixture:
    """The prior, and bells on the peaks that Gauss-Newton steps reach from the best runs."""
    prior, runs = surrogate.problem.prior, surrogate.examples.x
    points, p = runs[np.argsort(-surrogate.log_posterior(runs))[:SEEDS]], len(prior)
    for _ in range(NEWTON_STEPS):
        stencil = points[:, None] + DIFFERENCE * np.eye(p + 1, p, -1)
        white, variance = surrogate.whitened(stencil.reshape(-1, p))
        white = white.reshape(len(points), p + 1, -1) / np.sqrt(variance[:: p + 1, None])
        slopes = (white[:, 1:] - white[:, :1]) / DIFFERENCE
        # By QR, since the precision of a very thin ridge would lose its length to rounding.
        unit = np.broadcast_to(np.eye(p), (len(points), p, p))
        turn, root = np.linalg.qr(np.concatenate([slopes.mT, unit], axis=1))
        steps = -np.linalg.solve(root, turn.mT @ np.c_[white[:, 0], points][..., None])
        trials = (points[:, None] + STEP_LENGTHS[:, None] * steps.mT).clip(*prior.walls)
        heights = surrogate.log_posterior(trials.reshape(-1, p)).reshape(len(points), -1)
        points = trials[np.arange(len(points)), heights.argmax(axis=1)]
    inverses = root.mT.copy()
    weights = np.full(len(points), 1 / len(points))
    peaks = Mixture(weights, points, np.linalg.inv(inverses), inverses)
    return Mixture.joined([surrogate.region, peaks], [PRIOR_SHARE, 1 - PRIOR_SHARE])


def searched(surrogate: Surrogate, search: Tempering | None, rng: np.random.Generator) -> Tempering:
    """A step further."""
    if not search:
        reference, prior = cover(surrogate), surrogate.problem.prior
        points = reference.draw(particle_count(len(prior)), prior.walls, rng)
        search = Tempering.from_draws(reference, points, prior.walls)
    sweeps = surrogate.sweeps_per_step(search.walkers)
    return temper(surrogate.log_posterior, (search,), sweeps, 1, rng)[0]


def candidates_near(
    particles: Floats, count: int, walls: Floats, rng: np.random.Generator
) -> Floats:
    """Different points within the walls: particles, each moved toward another or away from it."""
    points, others = particles[rng.integers(len(particles), size=(2, count))]
    shifts = rng.normal(0, np.resize(SHIFTS, count))[:, None]
    moved = points + shifts * (others - points)
    inside = ((walls[0] <= moved) & (moved <= walls[1])).all(axis=1, keepdims=True)
    return np.where(inside, moved, points + np.abs(shifts).clip(max=1) * (others - points))
