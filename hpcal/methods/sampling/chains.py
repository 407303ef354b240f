"""Many MCMC chains at once, thinned until their draws are nearly independent.

A short pilot sets the thinning. Where that is high, the moves learn from its draws, and there is
another. If the chains disagree in the end, they go on for as long again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods.sampling.diagnostics import effective_sample_size, r_hat
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.moves import LogDensity, Moves, Walkers

MOST_CHAINS = 250
FEWEST_CHAINS = 20  # where there are draws enough
WARM_UP_SWEEPS = 10
SHORTEST_CHAIN = 50
PILOT_DRAWS = 24  # of each chain
MOST_PILOTS = 3
LESSON = 4000  # draws that a pilot adds to the sample that shapes the moves
GOOD_THINNING = 3
COVER_SHARE = 0.08
MOST_THINNING = 160
HOPELESS_THINNING = 500
HIGHEST_R_HAT = 1.01
DIAGNOSED_PER_STEP = 1_000_000  # draws x parameters


@dataclass(frozen=True)
class Segment:
    points: Floats  # (chain, draw, p)
    log_density: Floats  # (chain, draw)

    def __len__(self) -> int:
        return self.points.shape[1]

    @staticmethod
    def joined(segments: Sequence[Segment]) -> Segment:
        return Segment(
            np.concatenate([segment.points for segment in segments], axis=1),
            np.concatenate([segment.log_density for segment in segments], axis=1),
        )


@dataclass(frozen=True)
class Chains:
    walkers: Walkers
    moves: Moves
    cover: Mixture  # wider than the density, so that it also reaches its rare places
    pilots_left: int = MOST_PILOTS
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
    density: LogDensity, sample: Floats, moves: Moves, draws: int, rng: np.random.Generator
) -> Chains:
    """Warmed up, from a sample of the density, and moves whose mixture covers it widely."""
    points = sample[np.resize(rng.permutation(len(sample)), _chain_count(draws))]
    walkers, cover = Walkers(points, density(points)), moves.mixture
    moves = _shaped(moves, sample, cover)
    for _ in range(WARM_UP_SWEEPS):
        walkers, moves = moves.sweep(density, walkers, rng)
    return Chains(walkers, moves, cover)


def advance_chains(
    density: LogDensity, chains: Chains, draws: int, sweeps: int, rng: np.random.Generator
) -> Chains:
    """Go on by at most `sweeps` sweeps, or judge the draws once they are all in."""
    count = len(chains.walkers.points)
    length = PILOT_DRAWS if chains.pilots_left else math.ceil(draws / count)
    if sweeps_left := length * chains.thinning - chains.sweeps:
        chains = _record(density, chains, min(sweeps, sweeps_left), rng)
        if sweeps < sweeps_left:
            return chains
        return replace(chains, segments=(Segment.joined(chains.segments),))
    points = chains.segments[0].points
    if chains.pilots_left:
        return _after_pilot(chains, draws)
    some = points[..., len(chains.r_hat) :][..., : max(1, DIAGNOSED_PER_STEP // draws)]
    r_hats = r_hat(some)
    # R-hat's excess falls about as the chains lengthen.
    needed = chains.thinning * (r_hats.max() - 1) / (highest_r_hat(draws) - 1)
    if chains.thinning <= MOST_THINNING / 2 and chains.thinning < needed < HOPELESS_THINNING:
        return _halved(chains)
    ess = effective_sample_size(some)
    return replace(chains, r_hat=np.r_[chains.r_hat, r_hats], ess=np.r_[chains.ess, ess])


def highest_r_hat(draws: int) -> float:
    """Even independent draws pass 1.01 when there are only a few hundred of them."""
    return max(HIGHEST_R_HAT, 1 + 15 / draws)


def _chain_count(draws: int, most: int = MOST_CHAINS) -> int:
    """As many as stay long enough to diagnose, and if possible a divisor of `draws`."""
    most = max(4, min(most, draws // SHORTEST_CHAIN))
    return next((count for count in range(most, 3, -1) if draws % count == 0), most)


def _shaped(moves: Moves, sample: Floats, cover: Mixture) -> Moves:
    mixture = Mixture.of(sample)
    if len(cover.weights) > 1 or not mixture.is_walled_in(moves.walls):
        mixture = Mixture.joined([mixture, cover], [1 - COVER_SHARE, COVER_SHARE])
    return replace(moves, sample=sample, mixture=mixture.for_moves(moves.walls))


def _halved(chains: Chains) -> Chains:
    """Keep every other draw, and go on at twice the thinning."""
    (draws,), thinning = chains.segments, 2 * chains.thinning
    kept = Segment(draws.points[:, 1::2].copy(), draws.log_density[:, 1::2].copy())
    return Chains(
        chains.walkers, chains.moves, chains.cover, 0, thinning, len(kept) * thinning, (kept,)
    )


def _after_pilot(chains: Chains, draws: int) -> Chains:
    points, count = chains.segments[0].points, len(chains.walkers)
    memory = count * PILOT_DRAWS / effective_sample_size(points).min()
    thinning = min(math.ceil(chains.thinning * memory), MOST_THINNING)
    if thinning <= GOOD_THINNING or chains.pilots_left == 1:
        # Fewer and longer chains agree as well, on a smaller effective sample.
        kept = _chain_count(draws, max(count * GOOD_THINNING // thinning, FEWEST_CHAINS))
        thinning = math.ceil(thinning * kept / count)
        return Chains(chains.walkers[:kept], chains.moves, chains.cover, 0, thinning)
    drawn = points.reshape(-1, points.shape[2])
    sample = np.concatenate([chains.moves.sample, drawn[:: math.ceil(len(drawn) / LESSON)]])
    moves = _shaped(chains.moves, sample, chains.cover)
    return Chains(
        chains.walkers,
        moves,
        chains.cover,
        chains.pilots_left - 1,
        math.ceil(thinning / (GOOD_THINNING + 1)),
    )


def _record(density: LogDensity, chains: Chains, sweeps: int, rng: np.random.Generator) -> Chains:
    walkers, moves, kept = chains.walkers, chains.moves, []
    for sweep in range(chains.sweeps + 1, chains.sweeps + sweeps + 1):
        walkers, retuned = moves.sweep(density, walkers, rng)
        moves = retuned if chains.pilots_left else moves
        if sweep % chains.thinning == 0:
            kept.append(Segment(walkers.points[:, None], walkers.log_density[:, None]))
    segments = [*chains.segments, Segment.joined(kept)] if kept else list(chains.segments)
    # Like carries in a binary count: n steps leave log n segments, and copy a draw log n times.
    while len(segments) > 1 and len(segments[-2]) < 2 * len(segments[-1]):
        segments[-2:] = [Segment.joined(segments[-2:])]
    sweeps += chains.sweeps
    return replace(chains, walkers=walkers, moves=moves, sweeps=sweeps, segments=tuple(segments))
