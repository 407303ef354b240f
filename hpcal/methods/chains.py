"""Many MCMC chains at once, thinned until their draws are nearly independent.

A short pilot sets the thinning. If the chains then disagree, they start over with more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods.diagnostics import effective_sample_size, r_hat
from hpcal.methods.linear import Cloud
from hpcal.methods.moves import MOST_SWEEPS, LogDensity, Moves, Walkers

MOST_CHAINS = 64
SHORTEST_CHAIN = 50
PILOT_SWEEPS = 50
MOST_THINNING = 40
HIGHEST_R_HAT = 1.01
DIAGNOSED_PER_STEP = 1_000_000  # draws x parameters


@dataclass(frozen=True)
class Segment:
    points: Floats  # (chain, draw, p)
    log_density: Floats  # (chain, draw)

    def __len__(self) -> int:
        return self.points.shape[1]

    @staticmethod
    def joined(segments: Sequence["Segment"]) -> "Segment":
        return Segment(
            np.concatenate([segment.points for segment in segments], axis=1),
            np.concatenate([segment.log_density for segment in segments], axis=1),
        )


@dataclass(frozen=True)
class Chains:
    walkers: Walkers
    moves: Moves
    is_pilot: bool = True
    thinning: int = 1
    sweeps: int = 0  # at this thinning
    segments: tuple[Segment, ...] = ()  # a single one, once all the draws are in
    # Of the parameters that have been diagnosed so far.
    r_hat: Floats = field(default_factory=lambda: np.empty(0))
    ess: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def is_finished(self) -> bool:
        return len(self.r_hat) == self.walkers.points.shape[1]


def start_chains(
    density: LogDensity, population: Floats, draws: int, rng: np.random.Generator
) -> Chains:
    """Warmed up, from a sample of the density."""
    points = population[: _chain_count(draws)]
    walkers, moves = Walkers(points, density(points)), Moves(population, Cloud.of(population))
    for _ in range(MOST_SWEEPS):
        walkers, moves = moves.sweep(density, walkers, rng)
    return Chains(walkers, moves)


def advance_chains(
    density: LogDensity, chains: Chains, draws: int, sweeps: int, rng: np.random.Generator
) -> Chains:
    """Go on by at most `sweeps` sweeps, or judge the draws once they are all in."""
    count = len(chains.walkers.points)
    length = PILOT_SWEEPS if chains.is_pilot else math.ceil(draws / count)
    if sweeps_left := length * chains.thinning - chains.sweeps:
        chains = _record(density, chains, min(sweeps, sweeps_left), rng)
        if sweeps < sweeps_left:
            return chains
        return replace(chains, segments=(Segment.joined(chains.segments),))
    points = chains.segments[0].points
    if chains.is_pilot:
        return _thinned(chains, math.ceil(count * length / effective_sample_size(points).min()))
    some = points[..., len(chains.r_hat) :][..., : max(1, DIAGNOSED_PER_STEP // draws)]
    r_hats = r_hat(some)
    if chains.thinning < MOST_THINNING and r_hats.max() > highest_r_hat(draws):
        return _thinned(chains, 3 * chains.thinning)
    ess = effective_sample_size(some)
    return replace(chains, r_hat=np.r_[chains.r_hat, r_hats], ess=np.r_[chains.ess, ess])


def highest_r_hat(draws: int) -> float:
    """Even independent draws pass 1.01 when there are only a few hundred of them."""
    return max(HIGHEST_R_HAT, 1 + 15 / draws)


def _chain_count(draws: int) -> int:
    """As many as stay long enough to diagnose, and if possible a divisor of `draws`."""
    most = max(4, min(MOST_CHAINS, draws // SHORTEST_CHAIN))
    return next((count for count in range(most, 3, -1) if draws % count == 0), most)


def _thinned(chains: Chains, thinning: int) -> Chains:
    """Start the record afresh."""
    thinning = min(thinning, MOST_THINNING)
    return Chains(chains.walkers, chains.moves, is_pilot=False, thinning=thinning)


def _record(density: LogDensity, chains: Chains, sweeps: int, rng: np.random.Generator) -> Chains:
    walkers, kept = chains.walkers, []
    for sweep in range(chains.sweeps + 1, chains.sweeps + sweeps + 1):
        walkers, _ = chains.moves.sweep(density, walkers, rng)
        if sweep % chains.thinning == 0:
            kept.append(Segment(walkers.points[:, None], walkers.log_density[:, None]))
    segments = [*chains.segments, Segment.joined(kept)] if kept else list(chains.segments)
    # Like carries in a binary count: n steps leave log n segments, and copy a draw log n times.
    while len(segments) > 1 and len(segments[-2]) < 2 * len(segments[-1]):
        segments[-2:] = [Segment.joined(segments[-2:])]
    return replace(chains, walkers=walkers, sweeps=chains.sweeps + sweeps, segments=tuple(segments))
