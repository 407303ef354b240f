"""Independent priors, each as an exact map from a standard normal z to the parameter."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import scipy  # loads scipy.special on first use, which spares each worker 20 MB

from hpcal.arrays import Floats

EVEN_DRAWS = 2000
LOG_MARGIN = 1e-13  # exp(log(bound)) may round to just outside the bound


class Shape(Protocol):
    """A distribution on a parameter's scale: the parameter itself, or its logarithm."""

    @property
    def lower(self) -> float: ...

    @property
    def upper(self) -> float: ...

    def from_normal(self, z: Floats) -> Floats: ...

    def to_normal(self, x: Floats) -> Floats: ...


def _probit(log_below: Floats, log_above: Floats) -> Floats:
    """z from the masses on its two sides. The smaller one is the more exact."""
    magnitude = -scipy.special.ndtri_exp(np.minimum(log_below, log_above).clip(-1e6, 0))
    return np.where(log_below < log_above, -magnitude, magnitude)


def _log_mass(low: Floats | float, high: Floats | float) -> Floats:
    """log(Φ(high) - Φ(low)), exact in either tail."""
    mirrored = np.asarray(low) > 0
    low, high = np.where(mirrored, -high, low), np.where(mirrored, -low, high)
    with np.errstate(divide="ignore"):
        return scipy.special.log_ndtr(high) + np.log(
            -np.expm1(np.minimum(scipy.special.log_ndtr(low) - scipy.special.log_ndtr(high), 0))
        )


@dataclass(frozen=True)
class Uniform:
    lower: float
    upper: float

    def from_normal(self, z: Floats) -> Floats:
        inward = (self.upper - self.lower) * scipy.special.ndtr(-np.abs(z))
        return np.where(z < 0, self.lower + inward, self.upper - inward)

    def to_normal(self, x: Floats) -> Floats:
        sides = np.stack([x - self.lower, self.upper - x]) / (self.upper - self.lower)
        return _probit(*np.log(sides.clip(np.finfo(float).tiny)))


@dataclass(frozen=True)
class Normal:
    """Truncated to its bounds."""

    mean: float
    sd: float
    lower: float = -np.inf
    upper: float = np.inf

    def _standard(self) -> tuple[float, float, Floats]:
        low, high = (self.lower - self.mean) / self.sd, (self.upper - self.mean) / self.sd
        return low, high, _log_mass(low, high)

    def from_normal(self, z: Floats) -> Floats:
        low, high, mass = self._standard()
        below = np.logaddexp(scipy.special.log_ndtr(low), mass + scipy.special.log_ndtr(z))
        above = np.logaddexp(scipy.special.log_ndtr(-high), mass + scipy.special.log_ndtr(-z))
        return self.mean + self.sd * _probit(below, above)

    def to_normal(self, x: Floats) -> Floats:
        low, high, mass = self._standard()
        standard = (x - self.mean) / self.sd
        return _probit(_log_mass(low, standard) - mass, _log_mass(standard, high) - mass)


@dataclass(frozen=True)
class Marginal:
    shape: Shape
    logarithmic: bool = False


@dataclass(frozen=True)
class Prior:
    """Arrays are (..., parameters), in the order of `marginals`."""

    marginals: dict[str, Marginal]

    @property
    def names(self) -> list[str]:
        return list(self.marginals)

    def __len__(self) -> int:
        return len(self.marginals)

    @property
    def bounds(self) -> Floats:
        """(2, parameters): lower and upper, on each parameter's scale."""
        return np.array([(m.shape.lower, m.shape.upper) for m in self.marginals.values()]).T

    @property
    def logarithmic(self) -> list[bool]:
        return [marginal.logarithmic for marginal in self.marginals.values()]

    def scaled_from_normal(self, z: Floats) -> Floats:
        shapes = enumerate(marginal.shape for marginal in self.marginals.values())
        return np.stack([shape.from_normal(z[..., i]) for i, shape in shapes], -1).clip(
            *self.bounds
        )

    def from_normal(self, z: Floats) -> Floats:
        return self.from_scaled(self.scaled_from_normal(z))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.from_normal(rng.standard_normal((count, len(self))))

    def from_scaled(self, x: Floats) -> Floats:
        logarithm = x.clip(*(self.bounds + LOG_MARGIN * np.array([[1], [-1]])))
        return np.exp(logarithm, out=x.clip(*self.bounds), where=self.logarithmic)

    def at(self, z: float) -> dict[str, float]:
        """Each parameter that many sds out in its prior. Zero gives the medians."""
        return dict(zip(self.names, self.from_normal(np.full(len(self), z)).tolist(), strict=True))

    def scaled(self, theta: Floats) -> Floats:
        return np.log(theta, out=theta.copy(), where=self.logarithmic)

    def to_normal(self, theta: Floats) -> Floats:
        x = self.scaled(theta)
        shapes = enumerate(marginal.shape for marginal in self.marginals.values())
        return np.stack([shape.to_normal(x[..., i]) for i, shape in shapes], -1)

    @cached_property
    def even_draws(self) -> Floats:
        """A Latin hypercube, always the same: each marginal is all but exact."""
        z = scipy.special.ndtri((np.arange(EVEN_DRAWS) + 0.5) / EVEN_DRAWS)
        return self.from_normal(np.random.default_rng(0).permuted(np.c_[(z,) * len(self)], axis=0))

    @property
    def scaled_sds(self) -> Floats:
        return self.scaled(self.even_draws).std(axis=0)

    @cached_property
    def _units(self) -> tuple[Floats, Floats]:
        low, median, high = self.scaled_from_normal(np.outer([-1, 0, 1], np.ones(len(self))))
        return median, (high - low) / 2

    def standardised(self, theta: Floats) -> Floats:
        """On each parameter's scale, shifted and stretched to a median of 0 and a width of 1.

        Unlike z, this keeps a straight ridge straight.
        """
        median, width = self._units
        return (self.scaled(theta) - median) / width

    def from_standardised(self, points: Floats) -> Floats:
        median, width = self._units
        return self.from_scaled(median + width * points)

    def log_stretch(self, points: Floats) -> Floats:
        """log |dθ/d(point)| up to a constant, which only the logarithmic priors change."""
        return points @ (self._units[1] * self.logarithmic)

    @cached_property
    def walls(self) -> Floats:
        """The bounds, standardised."""
        median, width = self._units
        return (self.bounds - median) / width

    @cached_property
    def _bells(self) -> tuple[Floats, Floats]:
        """The mean and sd of each normal shape, standardised. A uniform one has an infinite sd."""
        shapes, (median, width) = (m.shape for m in self.marginals.values()), self._units
        mean, sd = np.transpose(
            [(s.mean, s.sd) if isinstance(s, Normal) else (0, np.inf) for s in shapes]
        )
        return (mean - median) / width, sd / width

    def log_density(self, points: Floats) -> Floats:
        """Of (m, p) standardised points, up to a constant."""
        (mean, sd), (lower, upper) = self._bells, self.walls
        is_inside = ((lower <= points) & (points <= upper)).all(axis=1)
        return np.where(is_inside, -np.sum(((points - mean) / sd) ** 2, axis=1) / 2, -np.inf)
