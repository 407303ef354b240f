"""A sample's density, as a curve on an axis that may be logarithmic."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter1d

from hpcal.arrays import Floats
from hpcal.figures.style import ticks

CELLS = 1024
TAIL = 0.001
MARGIN = 0.15
WORTH_DETAIL = 4.0  # standard errors of the score, roughly, for a narrower kernel


@dataclass(frozen=True)
class Scale:
    """The range of an axis. Where it is logarithmic, its numbers are logarithms."""

    low: float
    high: float
    is_logarithmic: bool

    @staticmethod
    def around(
        samples: Sequence[Floats],
        marks: Sequence[float | None],
        is_logarithmic: bool,
        walls: Sequence[float] = (-np.inf, np.inf),
    ) -> Scale:
        values = np.ravel([np.quantile(sample, [TAIL, 1 - TAIL]) for sample in samples])
        values = np.r_[values, [mark for mark in marks if mark is not None]]
        values = np.log(values[values > 0]) if is_logarithmic else values
        low, high = values.min(), values.max()
        margin = max(MARGIN * (high - low), 1e-11 * abs(high)) or 1
        return Scale(
            max(low - margin, min(walls[0], low)),
            min(high + margin, max(walls[1], high)),
            is_logarithmic,
        )

    def scaled(self, values: Floats) -> Floats:
        return np.log(values) if self.is_logarithmic else values

    def unscaled(self, values: Floats) -> Floats:
        return np.exp(values) if self.is_logarithmic else values

    @property
    def edges(self) -> Floats:
        return np.linspace(self.low, self.high, CELLS + 1)

    @property
    def centres(self) -> Floats:
        return self.unscaled((self.edges[1:] + self.edges[:-1]) / 2)

    def apply(self, axes: Axes, letter: str = "x", most_ticks: int = 4) -> None:
        getattr(axes, f"set_{letter}lim")(*self.unscaled(np.array([self.low, self.high])))
        ticks(getattr(axes, f"{letter}axis"), self.is_logarithmic, most_ticks)

    def density(self, draws: Floats) -> Floats:
        """A kernel estimate at the centres. It is reflected at the ends, which may be walls."""
        values, cell = self.scaled(draws.ravel()), (self.high - self.low) / CELLS
        shares = self._shares(values)
        return gaussian_filter1d(shares, self._kernel(np.unique(values), cell)) / cell

    def _shares(self, values: Floats) -> Floats:
        return np.histogram(values, self.edges)[0] / max(len(values), 1)

    def _kernel(self, distinct: Floats, cell: float) -> float:
        """Silverman's width in cells, or less if half the draws foretell the others better so."""
        halves = np.array_split(np.random.default_rng(0).permutation(distinct), 2)
        first, second = map(self._shares, halves)
        widest = min(1.06 * distinct.std() * len(distinct) ** -0.2 / cell, CELLS / 8)
        widths = (widest / 2.0 ** np.arange(7)).clip(0.5)
        smooth = [gaussian_filter1d(first, width) for width in widths]
        scores = np.array([each @ (2 * second - each) for each in smooth])
        slack = WORTH_DETAIL * abs(scores.max()) / np.sqrt(len(distinct))
        return float(widths[np.argmax(scores >= scores.max() - slack)])
