"""From a density to its draws, a step at a time: tempering finds it, and then chains draw."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods.sampling.chains import Chains, advance_chains, start_chains
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.moves import LogDensity, Walkers
from hpcal.methods.sampling.tempering import Tempering, start_tempering, temper

PARTICLES = 1000


@dataclass(frozen=True)
class Target:
    density: LogDensity
    cover: Mixture  # wider than the density
    walls: Floats
    draws: int
    sweeps_per_step: Callable[[Walkers], int]


@dataclass(frozen=True)
class Sampler:
    tempering: Tempering | None = None
    chains: Chains | None = None

    @property
    def is_finished(self) -> bool:
        return self.chains is not None and self.chains.is_finished

    @property
    def has_begun(self) -> bool:
        return bool(self.tempering or self.chains)

    @property
    def points(self) -> Floats:
        """(draws, p), chain after chain."""
        assert self.chains
        return np.concatenate(self.chains.segments[0].points)

    def advanced(self, target: Target, rng: np.random.Generator) -> Sampler:
        density, draws = target.density, target.draws
        if self.chains:
            sweeps = target.sweeps_per_step(self.chains.walkers)
            return Sampler(None, advance_chains(density, self.chains, draws, sweeps, rng))
        tempering = self.tempering or start_tempering(
            density, target.cover, target.walls, PARTICLES, rng
        )
        if not tempering.is_finished:
            sweeps = target.sweeps_per_step(tempering.walkers)
            return Sampler(temper(density, (tempering,), sweeps, 1, rng)[0])
        moves = replace(tempering.moves, mixture=target.cover)
        return Sampler(None, start_chains(density, tempering.walkers.points, moves, draws, rng))
