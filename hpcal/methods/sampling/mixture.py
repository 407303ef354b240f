"""A mixture of Student-t's that follows the modes and ridges of a sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from hpcal.arrays import Floats, Integers, Mask
from hpcal.methods.sampling.walls import before_truncation, orbit

PATIENCE = 3  # cuts without gain: a ring must be cut several times before its arcs are straight
OVERFIT_PENALTY = 1.5  # times Akaike's
MOST_COMPONENTS = 200
APART = 6.0  # sds of the difference between two components' points
NEAR_A_WALL = 3.0  # sds
SETTLING_MOVES = 4
LEAST_JUMPING = 0.2
ROUNDING = 1e-14


@dataclass(frozen=True)
class Mixture:
    """Points are (m, p). In component k, a point is centres[k] + white @ axes[k]."""

    weights: Floats  # (k,)
    centres: Floats  # (k, p)
    axes: Floats  # (k, p, p), triangular
    inverses: Floats  # (k, p, p)

    @staticmethod
    def of(points: Floats) -> Mixture:
        """With as many components as the points call for."""
        points = np.unique(points, axis=0)
        smallest = max(2 * points.shape[1] + 6, len(points) // MOST_COMPONENTS)
        return Mixture.of_groups(_grouped(points, smallest, PATIENCE)[1])

    @staticmethod
    def of_groups(groups: list[Floats]) -> Mixture:
        sizes, axes = np.array([*map(len, groups)]), np.stack([*map(_axes, groups)])
        centres = np.stack([group.mean(axis=0) for group in groups])
        return Mixture(sizes / sizes.sum(), centres, axes, np.linalg.inv(axes))

    @staticmethod
    def standard(dimensions: int) -> Mixture:
        identity = np.eye(dimensions)[None]
        return Mixture(np.ones(1), np.zeros((1, dimensions)), identity, identity)

    @staticmethod
    def joined(parts: Sequence[Mixture], shares: Sequence[float] | None = None) -> Mixture:
        """In equal shares, by default."""
        shares = shares or [1 / len(parts)] * len(parts)
        weights = [share * part.weights for share, part in zip(shares, parts, strict=True)]
        columns = zip(*((part.centres, part.axes, part.inverses) for part in parts), strict=True)
        return Mixture(np.concatenate(weights), *map(np.concatenate, columns))

    def is_walled_in(self, walls: Floats) -> bool:
        """It is one component, of which the walls cut off a part."""
        gaps = np.abs(walls - self.centres[0]) / self.spread_within
        return len(self.weights) == 1 and gaps.min() < NEAR_A_WALL

    def for_moves(self, walls: Floats) -> Mixture:
        """One that matches the same points once the walls have cut it."""
        if not self.is_walled_in(walls):
            return self
        centre, axes = before_truncation(self.centres[0], self.axes[0], walls)
        return Mixture(self.weights, centre[None], axes[None], np.linalg.inv(axes[None]))

    def islands(self) -> list[Mixture]:
        """The groups of components that have empty space between them."""
        first, second = np.triu_indices(len(self.weights), 1)
        axes = np.linalg.qr(np.concatenate([self.axes[first], self.axes[second]], axis=1)).R
        gaps = np.linalg.solve(axes.mT, (self.centres[first] - self.centres[second])[..., None])
        touch = np.zeros((len(self.weights),) * 2, bool)
        touch[first, second] = np.linalg.norm(gaps, axis=(1, 2)) < APART
        count, labels = connected_components(touch, directed=False)
        return [self._part(labels == label) for label in range(count)]

    def _part(self, kept: Mask) -> Mixture:
        weights = self.weights[kept] / self.weights[kept].sum()
        return Mixture(weights, self.centres[kept], self.axes[kept], self.inverses[kept])

    @property
    def freedom(self) -> int:
        """Tails that are heavy, yet leave the bulk close to a Gaussian's in any dimension."""
        return 6 + 2 * self.centres.shape[1]

    @property
    def spread_within(self) -> Floats:
        """(p,): each coordinate's sd within a component."""
        return np.sqrt(self.weights @ np.sum(self.axes**2, axis=1))

    def distance(self, points: Floats) -> Floats:
        """In sds of the nearest component."""
        return np.sqrt(self._squares(points).min(axis=1))

    def log_density(self, points: Floats) -> Floats:
        """Up to a constant."""
        parts = self._log_parts(points)
        highest = parts.max(axis=1)
        return highest + np.log(np.exp(parts - highest[:, None]).sum(axis=1))

    def draw(self, count: int, walls: Floats, rng: np.random.Generator) -> Floats:
        """Within the (2, p) `walls`. Exact where they are far; else close, as a chain's start."""
        components = rng.choice(len(self.weights), count, p=self.weights)
        points = self.centres[components].clip(*walls)
        for _ in range(SETTLING_MOVES):
            points = self._moved(points, components, components, np.ones(count), walls, rng)
        return points

    def stir(
        self, points: Floats, strides: Floats, walls: Floats, rng: np.random.Generator
    ) -> Floats:
        """A move that is reversible under the mixture. A stride of 1 forgets where it began.

        Each point picks a component that it may have come from. Many then jump to the same place
        in another component.
        """
        parts = self._log_parts(points)
        sums = np.exp(parts - parts.max(axis=1, keepdims=True)).cumsum(axis=1)
        own = np.sum(sums < rng.random((len(points), 1)) * sums[:, -1:], axis=1)
        jumps = rng.random(len(points)) < (strides**2).clip(LEAST_JUMPING)
        other = np.where(jumps, rng.choice(len(self.weights), len(points), p=self.weights), own)
        return self._moved(points, own, other, strides, walls, rng)

    def _moved(
        self,
        points: Floats,
        own: Integers,
        other: Integers,
        strides: Floats,
        walls: Floats,
        rng: np.random.Generator,
    ) -> Floats:
        """A Crank-Nicolson step. Within one component it bounces off the walls."""
        count, dimensions = points.shape
        white = _each_times(points - self.centres[own], self.inverses, own)
        squares = self.freedom + np.sum(white**2, axis=1)
        tails = np.sqrt(squares / rng.chisquare(self.freedom + dimensions, count))[:, None]
        fresh = tails * rng.standard_normal(white.shape)
        offsets, velocities = (_each_times(x, self.axes, other) for x in (white, fresh))
        centres, angles = self.centres[other], np.arcsin(strides)
        ends = np.cos(angles)[:, None] * offsets + strides[:, None] * velocities
        room = walls[:, None] - centres
        may_hit = (np.hypot(offsets, velocities) > np.minimum(-room[0], room[1])).any(axis=1)
        if (rows := may_hit & (own == other)).any():
            motion = offsets[rows], velocities[rows], angles[rows], room[:, rows]
            ends[rows] = orbit(*motion, self.axes.mT @ self.axes, own[rows])
        return centres + ends

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats]:
        """For all the components in one product, from the first one's centre."""
        shifts = (self.centres - self.centres[0])[:, None] @ self.inverses
        return np.concatenate(self.inverses, axis=1), shifts.ravel()

    @cached_property
    def _log_heights(self) -> Floats:
        return np.log(self.weights) - _log_volume(self.axes)

    def _squares(self, points: Floats) -> Floats:
        """(m, k): the squared distances from the components, in their sds."""
        matrix, shifts = self._whitening
        white = ((points - self.centres[0]) @ matrix - shifts).reshape(-1, *self.centres.shape)
        return np.einsum("mkp,mkp->mk", white, white)

    def _log_parts(self, points: Floats) -> Floats:
        tails = np.log(self._squares(points) + self.freedom)
        return self._log_heights - (self.freedom + points.shape[1]) / 2 * tails


def _each_times(rows: Floats, matrices: Floats, which: Integers) -> Floats:
    """Row i times `matrices[which[i]]`."""
    if len(matrices) <= rows.shape[1]:
        return (rows @ matrices)[which, np.arange(len(rows))]
    return np.einsum("mp,mpq->mq", rows, matrices[which])


def nearest(mixtures: Sequence[Mixture], points: Floats) -> Integers:
    """The index of each point's own mixture."""
    if len(mixtures) == 1:
        return np.zeros(len(points), int)
    return np.argmin([mixture.distance(points) for mixture in mixtures], axis=0)


def _axes(points: Floats) -> Floats:
    """By QR, since the covariance of a very thin ridge would lose its thickness to rounding."""
    floor = ROUNDING * np.eye(points.shape[1])
    spread = (points - points.mean(axis=0)) / math.sqrt(max(len(points) - 1, 1))
    return np.ascontiguousarray(np.linalg.qr(np.vstack([spread, floor]), mode="r"))


def _log_volume(axes: Floats) -> Floats:
    return np.log(np.abs(np.diagonal(axes, axis1=-2, axis2=-1))).sum(axis=-1)


def _grouped(points: Floats, smallest: int, patience: int) -> tuple[float, list[Floats]]:
    """The best of the groupings that repeated cuts give, and minus its expected log density."""
    whole = _cost(points)
    if len(points) < 2 * smallest:
        return whole, [points]
    halves = _cut(points, smallest)
    patience = PATIENCE if sum(map(_cost, halves)) < whole else patience - 1
    if not patience:
        return whole, [points]
    (first, some), (second, others) = (_grouped(half, smallest, patience) for half in halves)
    return (first + second, some + others) if first + second < whole else (whole, [points])


def _cost(points: Floats) -> float:
    count, dimensions = points.shape
    overfit = dimensions * (dimensions + 3) / (2 * max(count - dimensions - 2, 1))
    return count * float(_log_volume(_axes(points)) - math.log(count) + OVERFIT_PENALTY * overfit)


def _cut(points: Floats, smallest: int) -> list[Floats]:
    """In two, across the parameter or principal axis along which they part most cleanly."""
    count, centred = len(points), points - points.mean(axis=0)
    along = np.c_[centred, centred @ np.linalg.eigh(centred.T @ centred)[1]]
    below = np.arange(smallest, count - smallest + 1)[:, None]
    sums = np.cumsum(np.sort(along, axis=0), axis=0)[below[:, 0] - 1]
    between = sums**2 / (below * (count - below)) / along.var(axis=0).clip(ROUNDING**2)
    place, axis = np.unravel_index(between.argmax(), between.shape)
    return np.split(points[np.argsort(along[:, axis])], below[place])
