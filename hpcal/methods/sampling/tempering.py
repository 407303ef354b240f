"""Particles that find a density, by tempering from a mixture.

The density may be far narrower than the mixture, or lie beside it.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.spatial import KDTree

from hpcal.arrays import Floats
from hpcal.errors import NoResult
from hpcal.methods.sampling.mixture import Mixture, nearest
from hpcal.methods.sampling.moves import LogDensity, Moves, Walkers

FEWEST_PARTICLES = 500
FEWEST_IN_BRANCH = 200
PARTICLES_PER_PARAMETER = 20
SEARCHERS_PER_PARAMETER = 1000
MOST_SEARCHERS = 4000
MOST_SEARCHED_PARAMETERS = 12  # among more, no affordable number would meet a hidden mode
FAR_FROM_REFERENCE = 0.2  # the first step in the power
MOST_PARTICLES = 10_000
MOST_STAGES = 300
MOST_SWEEPS = 30  # in a stage
FORGOTTEN = 0.2  # the particles' correlation with where they began the stage
_LOST = "the sampler found no parameters at which the emulated model is likely"


@dataclass(frozen=True)
class Tempering:
    reference: Mixture
    walkers: Walkers
    moves: Moves  # shaped by where the particles began this stage
    power: float = 0.0  # of the density; the reference has the rest
    stage: int = 0
    sweeps_left: int = 0  # in this stage

    @staticmethod
    def from_draws(reference: Mixture, points: Floats, walls: Floats) -> Tempering:
        walkers = Walkers(points, reference.log_density(points))
        return Tempering(reference, walkers, Moves(points, reference, walls))

    @property
    def is_finished(self) -> bool:
        return self.power == 1 and not self.sweeps_left


def start_tempering(
    density: LogDensity, reference: Mixture, walls: Floats, count: int, rng: np.random.Generator
) -> Tempering:
    """For a sample of `count` draws. A density that is hard to find gets more particles."""
    components, dimensions = reference.centres.shape
    for_search = min(SEARCHERS_PER_PARAMETER * dimensions, MOST_SEARCHERS)
    each = PARTICLES_PER_PARAMETER * dimensions
    count = max(
        min(count, MOST_PARTICLES), FEWEST_PARTICLES, each, min(components * each, for_search)
    )
    reference = reference.for_moves(walls)
    points = reference.draw(count, walls, rng)
    gain = density(points) - reference.log_density(points)
    if dimensions <= MOST_SEARCHED_PARAMETERS and _next_increment(gain, 1) < FAR_FROM_REFERENCE:
        points = np.concatenate([points, reference.draw(max(for_search - count, 0), walls, rng)])
    return Tempering.from_draws(reference, points, walls)


def temper(
    density: LogDensity,
    branches: tuple[Tempering, ...],
    sweeps: int,
    most_branches: int,
    rng: np.random.Generator,
) -> tuple[Tempering, ...]:
    """Go on by at most `sweeps` sweeps.

    Where a branch's particles part, each group may go on as a branch of its own. A mode then keeps
    its particles however little weight the density gives it.
    """
    done = [branch for branch in branches if branch.is_finished]
    waiting = [branch for branch in branches if not branch.is_finished]
    for _ in range(sweeps):
        if not waiting:
            break
        if not waiting[0].sweeps_left:
            room = most_branches - len(done) - len(waiting) + 1
            waiting[:1] = _branched(_next_stage(density, waiting[0], rng), room, rng)
        waiting[0] = _swept(density, waiting[0], rng)
        if waiting[0].is_finished:
            done.append(waiting.pop(0))
    return (*done, *waiting)


def _swept(density: LogDensity, state: Tempering, rng: np.random.Generator) -> Tempering:
    walkers, moves = state.moves.sweep(partial(_tempered, density, state), state.walkers, rng)
    left = 0 if _memory(moves.sample, walkers.points) < FORGOTTEN else state.sweeps_left - 1
    return replace(state, walkers=walkers, moves=moves, sweeps_left=left)


def _branched(state: Tempering, room: int, rng: np.random.Generator) -> list[Tempering]:
    if room == 1 or not 1 < len(islands := state.moves.mixture.islands()) <= room:
        return [state]
    points, branches = state.walkers.points, []
    count = max(
        len(points) // len(islands), FEWEST_IN_BRANCH, PARTICLES_PER_PARAMETER * points.shape[1]
    )
    homes = nearest(islands, points)
    for home in np.unique(homes):
        rows = np.resize(rng.permutation(np.flatnonzero(homes == home)), count)
        walkers = state.walkers[rows]
        moves = replace(state.moves, sample=walkers.points, mixture=islands[home])
        branches.append(replace(state, walkers=walkers, moves=moves))
    return branches


def population(particles: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` different points, in random order, which end with particles.

    Any others lie between neighbouring particles, which keeps to ridges and modes and needs no
    density.
    """
    particles = rng.permutation(np.unique(particles, axis=0))
    if count <= len(particles):
        return particles[:count]
    gaps = particles[KDTree(particles).query(particles, k=2)[1][:, 1]] - particles
    rows = rng.integers(len(particles), size=count - len(particles))
    return np.concatenate([particles[rows] + rng.random((len(rows), 1)) * gaps[rows], particles])


def _memory(began: Floats, now: Floats) -> float:
    return float(np.mean(1 - (now - began).var(axis=0) / (began.var(axis=0) + now.var(axis=0))))


def _tempered(density: LogDensity, state: Tempering, points: Floats) -> Floats:
    return state.power * density(points) + (1 - state.power) * state.reference.log_density(points)


def _next_stage(density: LogDensity, state: Tempering, rng: np.random.Generator) -> Tempering:
    """Raise the power, and resample the particles to match."""
    points, count = state.walkers.points, len(state.walkers.points)
    base = state.reference.log_density(points)
    gain = (
        (state.walkers.log_density - base) / state.power if state.power else density(points) - base
    )
    if state.stage == MOST_STAGES:
        raise NoResult(_LOST)
    increment = _next_increment(gain, 1 - state.power)
    power = 1.0 if increment == 1 - state.power else state.power + increment
    weights = np.cumsum(np.exp(increment * (gain - gain.max())))
    chosen = np.searchsorted(weights, (rng.random() + np.arange(count)) / count * weights[-1])
    points = points[chosen]
    walkers = Walkers(points, base[chosen] + power * gain[chosen])
    moves = replace(
        state.moves, sample=points, mixture=Mixture.of(points).for_moves(state.moves.walls)
    )
    return Tempering(state.reference, walkers, moves, power, state.stage + 1, MOST_SWEEPS)


def _next_increment(gain: Floats, most: float) -> float:
    """The largest step in the power that leaves half of the particles effective."""
    if not np.isfinite(gain).any():
        raise NoResult(_LOST)
    gain = gain[np.isfinite(gain)] - gain.max()

    def surplus(log_increment: float) -> float:
        weights = np.exp(math.exp(log_increment) * gain)
        return float(weights.sum() ** 2 / (weights @ weights) - len(gain) / 2)

    return most if surplus(math.log(most)) >= 0 else math.exp(brentq(surplus, -700, math.log(most)))
