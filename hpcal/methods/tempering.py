"""Particles that find a density, by tempering from a Student-t about some points.

The density may be far narrower than those points, or lie beside them.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.spatial import KDTree

from hpcal.arrays import Floats
from hpcal.errors import HpcalError
from hpcal.methods.linear import Cloud
from hpcal.methods.moves import MOST_SWEEPS, LogDensity, Moves, Walkers

FEWEST_PARTICLES = 256
PARTICLES_PER_PARAMETER = 20
MOST_PARTICLES = 10_000
REFERENCE_FREEDOM = 4
MOST_STAGES = 300
FORGOTTEN = 0.2  # the particles' correlation with where they began the stage


@dataclass(frozen=True)
class Tempering:
    reference: Cloud  # the Student-t's centre and scale
    walkers: Walkers
    moves: Moves  # shaped by where the particles began this stage
    power: float = 0.0  # of the density; the reference has the rest
    stage: int = 0
    sweeps_left: int = 0  # in this stage

    @property
    def is_finished(self) -> bool:
        return self.power == 1 and not self.sweeps_left


def start_tempering(near: Floats, count: int, rng: np.random.Generator) -> Tempering:
    """About the points `near`, for a sample of `count` draws."""
    reference, fewest = Cloud.of(near), PARTICLES_PER_PARAMETER * near.shape[1]
    count = max(min(count, MOST_PARTICLES), FEWEST_PARTICLES, fewest)
    tails = np.sqrt(REFERENCE_FREEDOM / rng.chisquare(REFERENCE_FREEDOM, (count, 1)))
    points = reference.colour(tails * rng.standard_normal((count, len(reference.axes))))
    walkers = Walkers(points, _log_student(reference, points))
    return Tempering(reference, walkers, Moves(points, reference))


def temper(
    density: LogDensity, state: Tempering, sweeps: int, rng: np.random.Generator
) -> Tempering:
    """Go on by at most `sweeps` sweeps."""
    for _ in range(sweeps):
        if not state.sweeps_left:
            state = _next_stage(density, state, rng)
        walkers, moves = state.moves.sweep(partial(_tempered, density, state), state.walkers, rng)
        memory = np.mean(moves.cloud.whiten(moves.sample) * moves.cloud.whiten(walkers.points))
        sweeps_left = 0 if memory < FORGOTTEN else state.sweeps_left - 1
        state = replace(state, walkers=walkers, moves=moves, sweeps_left=sweeps_left)
        if state.is_finished:
            break
    return state


def population(state: Tempering, count: int, rng: np.random.Generator) -> Floats:
    """At least `count` points, in random order, which end with the particles.

    Any others lie between neighbouring particles, which keeps to ridges and modes and needs no
    density.
    """
    particles = rng.permutation(state.walkers.points)
    if count <= len(particles):
        return particles
    distinct = np.unique(particles, axis=0)
    gaps = distinct[KDTree(distinct).query(distinct, k=2)[1][:, 1]] - distinct
    rows = rng.integers(len(distinct), size=count - len(particles))
    return np.concatenate([distinct[rows] + rng.random((len(rows), 1)) * gaps[rows], particles])


def _log_student(cloud: Cloud, points: Floats) -> Floats:
    squares = cloud.distance(points) ** 2
    return -(REFERENCE_FREEDOM + points.shape[1]) / 2 * np.log1p(squares / REFERENCE_FREEDOM)


def _tempered(density: LogDensity, state: Tempering, points: Floats) -> Floats:
    return state.power * density(points) + (1 - state.power) * _log_student(state.reference, points)


def _next_stage(density: LogDensity, state: Tempering, rng: np.random.Generator) -> Tempering:
    """Raise the power, and resample the particles to match."""
    points, count = state.walkers.points, len(state.walkers.points)
    gain = density(points) - _log_student(state.reference, points)
    if state.stage == MOST_STAGES or not np.isfinite(gain).any():
        raise HpcalError("the sampler found no parameters at which the emulated model is likely")
    increment = _next_increment(gain, 1 - state.power)
    power = 1.0 if increment == 1 - state.power else state.power + increment
    weights = np.cumsum(np.exp(increment * (gain - gain.max())))
    chosen = np.searchsorted(weights, (rng.random() + np.arange(count)) / count * weights[-1])
    points = points[chosen]
    walkers = Walkers(points, _log_student(state.reference, points) + power * gain[chosen])
    moves = replace(state.moves, sample=points, cloud=Cloud.of(points))
    return Tempering(state.reference, walkers, moves, power, state.stage + 1, MOST_SWEEPS)


def _next_increment(gain: Floats, most: float) -> float:
    """The largest step in the power that leaves half of the particles effective."""
    gain = gain[np.isfinite(gain)] - gain.max()

    def surplus(log_increment: float) -> float:
        weights = np.exp(math.exp(log_increment) * gain)
        return float(weights.sum() ** 2 / (weights @ weights) - len(gain) / 2)

    return most if surplus(math.log(most)) >= 0 else math.exp(brentq(surplus, -700, math.log(most)))
