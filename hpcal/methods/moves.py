"""MCMC moves. A density takes (m, p) points at once, and every walker moves in each call."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods.linear import Cloud

LogDensity: TypeAlias = Callable[[Floats], Floats]

MOST_SWEEPS = 20  # for walkers to forget where they began


@dataclass(frozen=True)
class Walkers:
    points: Floats  # (m, p)
    log_density: Floats  # (m,)

    def step(
        self, density: LogDensity, proposed: Floats, bias: Floats | float, rng: np.random.Generator
    ) -> tuple["Walkers", float]:
        """Metropolis-Hastings, and the share accepted. `bias` is log q(forth) - log q(back)."""
        new = density(proposed)
        accepted = new - self.log_density - bias > -rng.exponential(size=len(new))
        points = np.where(accepted[:, None], proposed, self.points)
        return Walkers(points, np.where(accepted, new, self.log_density)), float(accepted.mean())


@dataclass(frozen=True)
class Moves:
    """Two proposals, shaped by a fixed sample of the density.

    Crank-Nicolson about the sample's Gaussian gives independent draws at full stride, where the
    density is close to that Gaussian. Differences of the sample's points (ter Braak 2006) follow
    tails and ridges, and at full length they jump between modes.
    """

    sample: Floats
    cloud: Cloud
    stride: float = 1.0
    reach: float = 1.0

    def sweep(
        self, density: LogDensity, walkers: Walkers, rng: np.random.Generator
    ) -> tuple[Walkers, "Moves"]:
        """Make each move once. Also returns the moves retuned, for use during a warm-up."""
        count, dimensions = walkers.points.shape
        old = self.cloud.whiten(walkers.points)
        new = math.sqrt(1 - self.stride**2) * old + self.stride * rng.standard_normal(old.shape)
        proposed = walkers.points + (new - old) @ self.cloud.axes
        walkers, strode = walkers.step(density, proposed, np.sum(old**2 - new**2, axis=1) / 2, rng)

        first, second = self.sample[rng.integers(len(self.sample), size=(2, count))]
        usual = 1.7 / math.sqrt(dimensions) * self.reach * rng.lognormal(0, 0.5, count)
        # A short stride is the sign of a density that is far from Gaussian, as with several modes.
        length = np.where(rng.random(count) < 0.6 - 0.4 * self.stride, 1.0, usual)
        proposed = walkers.points + length[:, None] * (first - second)
        walkers, reached = walkers.step(density, proposed, 0.0, rng)
        stride = min(1.0, self.stride * math.exp(2 * (strode - 0.25)))
        return walkers, replace(
            self, stride=stride, reach=self.reach * math.exp(2 * (reached - 0.25))
        )
