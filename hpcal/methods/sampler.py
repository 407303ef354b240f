"""Many-chain MCMC. A density takes (m, p) points at once, and every chain moves in each call."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.optimize import brentq

from hpcal.arrays import Floats
from hpcal.errors import HpcalError
from hpcal.methods.diagnostics import effective_sample_size, r_hat
from hpcal.methods.linear import Cloud

LogDensity: TypeAlias = Callable[[Floats], Floats]

FEWEST_PARTICLES = 256
PARTICLES_PER_PARAMETER = 20
REFERENCE_FREEDOM = 4
MOST_STAGES = 300
MOST_SWEEPS = 20
MOST_CHAINS = 64
SHORTEST_CHAIN = 50
PILOT_SWEEPS = 50
MOST_THINNING = 40
HIGHEST_R_HAT = 1.01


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


def _next_increment(gain: Floats, most: float) -> float:
    """The largest step in the power that leaves half of the particles effective."""
    gain = gain[np.isfinite(gain)] - gain.max()

    def surplus(log_increment: float) -> float:
        weights = np.exp(math.exp(log_increment) * gain)
        return float(weights.sum() ** 2 / (weights @ weights) - len(gain) / 2)

    return most if surplus(math.log(most)) >= 0 else math.exp(brentq(surplus, -700, math.log(most)))


def populate(density: LogDensity, near: Floats, count: int, rng: np.random.Generator) -> Floats:
    """At least `count` draws, by tempering from a Student-t about the points `near`.

    The density may be far narrower than those points, or lie beside them.
    """
    dimensions, start = near.shape[1], Cloud.of(near)
    count = max(count, FEWEST_PARTICLES, PARTICLES_PER_PARAMETER * dimensions)

    def reference(points: Floats) -> Floats:
        squares = start.distance(points) ** 2
        return -(REFERENCE_FREEDOM + dimensions) / 2 * np.log1p(squares / REFERENCE_FREEDOM)

    def tempered(points: Floats) -> Floats:
        return power * density(points) + (1 - power) * reference(points)

    tails = np.sqrt(REFERENCE_FREEDOM / rng.chisquare(REFERENCE_FREEDOM, (count, 1)))
    points = start.colour(tails * rng.standard_normal((count, len(start.axes))))
    power, moves = 0.0, Moves(points, start)
    gain = density(points) - reference(points)
    for _ in range(MOST_STAGES):
        if not np.isfinite(gain).any():
            break
        increment = _next_increment(gain, 1 - power)
        power = 1.0 if increment == 1 - power else power + increment
        weights = np.cumsum(np.exp(increment * (gain - gain.max())))
        chosen = np.searchsorted(weights, (rng.random() + np.arange(count)) / count * weights[-1])
        points = points[chosen]
        walkers = Walkers(points, reference(points) + power * gain[chosen])
        moves = replace(moves, sample=points, cloud=Cloud.of(points))
        for _ in range(MOST_SWEEPS):
            walkers, moves = moves.sweep(tempered, walkers, rng)
            memory = np.mean(moves.cloud.whiten(points) * moves.cloud.whiten(walkers.points))
            if memory < 0.2:
                break
        points = walkers.points
        if power == 1:
            return rng.permutation(points)
        gain = density(points) - reference(points)
    raise HpcalError("the sampler found no parameters at which the emulated model is likely")


def _chain_count(draws: int) -> int:
    """As many as stay long enough to diagnose, and if possible a divisor of `draws`."""
    most = max(4, min(MOST_CHAINS, draws // SHORTEST_CHAIN))
    return next((count for count in range(most, 3, -1) if draws % count == 0), most)


def run_chains(
    density: LogDensity, population: Floats, draws: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """(chain, draw, p) draws and their log density, thinned until they are nearly independent."""
    chains = _chain_count(draws)
    walkers = Walkers(population[:chains], density(population[:chains]))
    moves = Moves(population, Cloud.of(population))
    for _ in range(MOST_SWEEPS):
        walkers, moves = moves.sweep(density, walkers, rng)

    def record(length: int, thinning: int) -> tuple[Floats, Floats]:
        nonlocal walkers
        points, values = np.empty((chains, length, population.shape[1])), np.empty((chains, length))
        for draw in range(length):
            for _ in range(thinning):
                walkers, _ = moves.sweep(density, walkers, rng)
            points[:, draw], values[:, draw] = walkers.points, walkers.log_density
        return points, values

    pilot, _ = record(PILOT_SWEEPS, 1)
    thinning = math.ceil(chains * PILOT_SWEEPS / effective_sample_size(pilot).min())
    while True:
        points, values = record(math.ceil(draws / chains), min(thinning, MOST_THINNING))
        if thinning >= MOST_THINNING or r_hat(points).max() <= highest_r_hat(draws):
            return points, values
        thinning *= 3


def highest_r_hat(draws: int) -> float:
    """Even independent draws pass 1.01 when there are only a few hundred of them."""
    return max(HIGHEST_R_HAT, 1 + 15 / draws)
