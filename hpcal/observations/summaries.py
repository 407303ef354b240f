"""From a model's output to the numbers that are compared with the observations."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from hpcal.arrays import Floats, Integers
from hpcal.covariance import Covariance
from hpcal.errors import FailedRun
from hpcal.observations.enso import EnsoStatistics
from hpcal.observations.latent import Latent, observed_places


class WrongLength(FailedRun):
    """The model and the observations disagree in length, which may well be the job's fault."""


@dataclass(frozen=True)
class WindowMeans:
    """Means of consecutive windows; the last may be short. A window of 1 changes nothing."""

    window: int

    def __call__(self, values: Floats) -> Floats:
        if self.window == 1:
            return values
        starts, sizes = _windows(values.shape[-1], self.window)
        return np.add.reduceat(values, starts, -1) / sizes

    def noise(self, noise: Covariance) -> Covariance:
        if not noise.is_diagonal:
            return Covariance(self(self(noise.values).T))
        return Covariance(self(noise.values) / _windows(len(noise.values), self.window)[1])


@cache
def _windows(length: int, window: int) -> tuple[Integers, Integers]:
    starts = np.arange(0, length, window)
    return starts, np.diff(starts, append=length)


@dataclass(frozen=True)
class NamedSummary:
    """A summary whose values are known before any run."""

    function: Callable[[Floats], Floats]
    names: tuple[str, ...]

    def __call__(self, values: Floats) -> Floats:
        return self.function(values)


@dataclass(frozen=True)
class MonthlyMeans:
    """Averages the steps from `first_step` on, `per_month` at a time, to a record's months."""

    first_step: int
    per_month: int
    months: int

    def __call__(self, output: Floats) -> Floats:
        steps = output[self.first_step : self.first_step + self.months * self.per_month]
        return steps.reshape(self.months, self.per_month).mean(axis=1)


@dataclass(frozen=True)
class Comparison:
    """Output → series like the observed one → summary → the statistics that were observed."""

    summary: Callable[[Floats], Floats]
    to_months: MonthlyMeans | None = None
    series_length: int | None = None  # None where the observations do not tell
    summary_length: int | None = None
    chosen: Integers | None = None
    latents: tuple[Latent, ...] = ()

    def series(self, output: Floats) -> Floats:
        if self.to_months:
            return self.to_months(output)
        try:
            return output[observed_places(self.latents, len(output))] if self.latents else output
        except ValueError as error:
            raise WrongLength(str(error)) from None

    def arrays(self, output: Floats) -> dict[str, Floats]:
        """What a run stores beside its output."""
        arrays = {"summary": self(output)}
        if self.latents:
            arrays["latent"] = np.array([latent(output) for latent in self.latents])
        return arrays

    @property
    def foreseen_summary_length(self) -> int | None:
        """None where only a run or a call of the summary can tell."""
        if self.chosen is not None:
            return len(self.chosen)
        if isinstance(self.summary, NamedSummary | EnsoStatistics):
            return len(self.summary.names)
        if isinstance(self.summary, WindowMeans) and self.series_length:
            return math.ceil(self.series_length / self.summary.window)
        return None

    def __call__(self, output: Floats) -> Floats:
        series = self.series(output)
        _check_length(
            "the model" + ", less [latent]," * bool(self.latents), series, self.series_length
        )
        summary = self.summary(series.copy())
        if self.chosen is not None:
            summary = summary[self.chosen]
        _check_length("the summary", summary, self.summary_length)
        if not np.isfinite(summary).all():
            raise FailedRun("the summary is not finite")
        return summary


def _check_length(source: str, values: Floats, expected: int | None) -> None:
    if expected is not None and len(values) != expected:
        raise WrongLength(
            f"{source} gives {len(values)} values, but the observations have {expected}"
        )
