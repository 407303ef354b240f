"""From a model's output to the numbers that are compared with the observations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from hpcal.arrays import Floats, Integers, Mask
from hpcal.covariance import Covariance
from hpcal.errors import FailedRun, WrongLength
from hpcal.observations.enso import EnsoStatistics, places_of, without_monthly_means
from hpcal.observations.latent import Latent, observed_places


@dataclass(frozen=True)
class WindowMeans:
    """Means of consecutive windows; the last may be short. A window of 1 changes nothing."""

    window: int
    present: Mask | None = field(default=None, compare=False)  # if the series has gaps

    def __call__(self, values: Floats) -> Floats:
        if self.window == 1:
            return values
        starts, sizes = self._windows(values.shape[-1])
        return np.add.reduceat(values, starts, -1) / sizes

    def noise(self, noise: Covariance) -> Covariance:
        if not noise.is_diagonal:
            return Covariance(self(self(noise.values).T))
        return Covariance(self(noise.values) / self._windows(len(noise.values))[1])

    def numbers(self, length: int) -> Integers:
        """Of the windows that hold a value, in a series of that length with its gaps."""
        return np.unique(places_of(self.present, length) // self.window)

    def _windows(self, length: int) -> tuple[Integers, Integers]:
        """Where each starts among the values that are present, and its size."""
        return _even_windows(length, self.window) if self.present is None else self._around_gaps

    @cached_property
    def _around_gaps(self) -> tuple[Integers, Integers]:
        assert self.present is not None
        numbers = np.flatnonzero(self.present) // self.window
        return np.unique(numbers, return_index=True, return_counts=True)[1:]


@cache
def _even_windows(length: int, window: int) -> tuple[Integers, Integers]:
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

    summary: Callable[[Floats], Floats]  # of the values that are present
    to_months: MonthlyMeans | None = None
    series_length: int | None = None  # with its gaps; None where the observations do not tell
    summary_length: int | None = None
    chosen: Integers | None = None
    latents: tuple[Latent, ...] = ()
    present: Mask | None = None  # if the series has gaps
    running_mean: int = 1  # the months of which each observed value is the centred mean
    takes_anomalies: bool = False

    def series(self, output: Floats) -> Floats:
        """Without the values in the gaps."""
        if self.to_months:
            output = self.to_months(output)
        elif self.latents:
            try:
                output = output[observed_places(self.latents, len(output))]
            except ValueError as error:
                raise WrongLength(str(error)) from None
        source = "the model" + ", less [latent]," * bool(self.latents)
        _check_length(source, output, self.series_length)
        if self.running_mean > 1:
            weights = np.ones(self.running_mean)
            sums, counts = (np.convolve(x, weights, "same") for x in (output, np.ones(len(output))))
            output = sums / counts
        return self.as_observed(output)

    def as_observed(self, series: Floats) -> Floats:
        """The steps that the model's series and the record share."""
        return self.anomalies(series if self.present is None else series[self.present])

    def anomalies(self, values: Floats) -> Floats:
        """If it takes them, of the values that are present."""
        if not self.takes_anomalies:
            return values
        return without_monthly_means(values, places_of(self.present, len(values)) % 12)

    def with_gaps(self, values: Floats) -> Floats:
        if self.present is None:
            return values
        series = np.full(len(self.present), np.nan)
        series[self.present] = values
        return series

    def are_gaps(self, marked: Mask) -> bool:
        """Whether an output may lack those values, as it does on land in an ocean's field."""
        if self.present is None or len(marked) != len(self.present):
            return False
        if self.latents or self.running_mean > 1:
            return False
        return not (marked & self.present).any()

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
            return len(self.summary.numbers(self.series_length))
        return None

    def __call__(self, output: Floats) -> Floats:
        summary = self.summary(self.series(output).copy())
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
