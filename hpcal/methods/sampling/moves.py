"""MCMC moves. A density takes (m, p) points at once, and every walker moves in each call."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hpcal.arrays import Floats, Integers
from hpcal.methods.sampling.mixture import Mixture

type LogDensity = Callable[[Floats], Floats]

STIRRING_ACCEPTANCE = 0.1, 0.45  # for the shortest strides, and for full ones
SHIFTING_ACCEPTANCE = 0.25
LONGEST_STRIDE = 1.5  # before it is varied, and cut to 1
FULL_LENGTH_SHARE = 0.3  # of the differences


@dataclass(frozen=True)
class Walkers:
    points: Floats  # (m, p)
    log_density: Floats  # (m,)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: slice | Integers) -> Walkers:
        return Walkers(self.points[rows], self.log_density[rows])

    def step(
        self, density: LogDensity, proposed: Floats, bias: Floats | float, rng: np.random.Generator
    ) -> tuple[Walkers, Floats]:
        """Metropolis-Hastings, and 1 where it accepted. `bias` is log q(forth) - log q(back)."""
        new = density(proposed)
        accepted = new - self.log_density - bias > -rng.exponential(size=len(new))
        points = np.where(accepted[:, None], proposed, self.points)
        return Walkers(points, np.where(accepted, new, self.log_density)), accepted.astype(float)


@dataclass(frozen=True)
class Moves:
    """Two proposals, shaped by a fixed sample of the density.

    The sample's mixture gives independent draws from all the modes, or shorter strides where it
    fits less well. Differences of the sample's points (ter Braak 2006) reach what it leaves out.
    """

    sample: Floats
    mixture: Mixture
    walls: Floats  # (2, p): beyond them the density is 0
    stride: float = LONGEST_STRIDE
    reach: float = 1.0
    walks_only: bool = False  # a plain random walk, with the sample's covariance

    def sweep(
        self, density: LogDensity, walkers: Walkers, rng: np.random.Generator
    ) -> tuple[Walkers, Moves]:
        """Move each walker once. Also returns the moves retuned, for use during a warm-up."""
        old, count, dimensions = walkers.points, len(walkers), walkers.points.shape[1]
        # Shorter strides free a walker from a place where the mixture is too thin.
        strides = (self.stride * rng.lognormal(0, 0.7, count)).clip(max=1)
        stirred = self.mixture.stir(old, strides, self.walls, rng)
        bias = self.mixture.log_density(stirred) - self.mixture.log_density(old)

        first, second = self.sample[rng.integers(len(self.sample), size=(2, count))]
        usual = 1.7 / math.sqrt(dimensions) * self.reach * rng.lognormal(0, 0.5, count)
        is_short = (rng.random(count) > FULL_LENGTH_SHARE) | self.walks_only
        shifted = old + np.where(is_short, usual, 1.0)[:, None] * (first - second)

        stirs = rng.random(count) < (0 if self.walks_only else min(0.6 + self.stride / 3, 0.95))
        proposed = np.where(stirs[:, None], stirred, shifted)
        walkers, accepted = walkers.step(density, proposed, bias * stirs, rng)
        aim = float(np.interp(self.stride, [0, 1], STIRRING_ACCEPTANCE))
        stride = min(self.stride * _retuning(accepted[stirs], aim), LONGEST_STRIDE)
        reach = self.reach * _retuning(accepted[is_short & ~stirs], SHIFTING_ACCEPTANCE)
        return walkers, replace(self, stride=stride, reach=reach)


def _retuning(accepted: Floats, aim: float) -> float:
    """The factor on a step's length. A handful of moves change it little."""
    return math.exp(2 * np.sum(accepted - aim) / (len(accepted) + 4))
