"""What a job's observations ask of the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.errors import BadInput, suggestion
from hpcal.job.model import ModelSettings
from hpcal.job.observations import ObservationSettings, SummarySettings
from hpcal.methods import Observed
from hpcal.observations import enso
from hpcal.observations.latent import Latent, observed_places
from hpcal.observations.noise import check_error_size
from hpcal.observations.period import Period, between, month_of
from hpcal.observations.summaries import Comparison, WindowMeans

MOST_OUTPUTS = 20_000
FEWEST_FOR_ANOMALIES = 24  # months
LARGEST_ANOMALY = 10  # a sea temperature whose mean is above this is an absolute one


@dataclass(frozen=True)
class Target:
    settings: ObservationSettings
    model: ModelSettings  # set to run for as long as the observations need
    comparison: Comparison
    series: Floats | None  # with NaN in its gaps; None for a twin and for ready statistics
    source: str = ""  # what was read from a file, in words
    period: Period | None = None  # of a monthly series

    def comparison_with(self, observed: Observed) -> Comparison:
        """With the lengths that the observations settle."""
        return replace(
            self.comparison,
            series_length=len(observed.series) or self.comparison.series_length,
            summary_length=len(observed.values),
        )

    @property
    def needs_noisy_model(self) -> bool:
        """Without any error, a model that repeats itself exactly has a point for a posterior."""
        has_sampling_error = isinstance(self.comparison.summary, enso.EnsoStatistics)
        has_stated_error = self.settings.has("noise") or self.settings.has("discrepancy")
        return not (has_stated_error or has_sampling_error)


def define_target(
    model: ModelSettings,
    settings: ObservationSettings,
    summary: SummarySettings | None,
    latents: tuple[Latent, ...] = (),
) -> Target:
    is_enso = summary is not None and summary.kind == "enso_statistics"
    series = None if settings.values is None else np.array(settings.values)
    period, source, running_mean = None, "", settings.running_mean or 1
    if settings.file:
        from hpcal.observations.records import read_observations  # which imports pandas

        record = read_observations(settings)
        series, period, source = record.values, record.period, str(record)
        running_mean = settings.running_mean or (3 if record.are_seasons else 1)
        if record.span and not period and is_enso:
            raise BadInput(f"enso_statistics needs one value a month, and there are {source}")
    is_monthly = is_enso or settings.anomalies or running_mean > 1
    if not (settings.file and record.span) and (is_monthly or settings.start or settings.end):
        period = _stated_period(model, settings, series)
    if is_monthly and not (period and period.months >= FEWEST_FOR_ANOMALIES):
        raise BadInput(
            "anomalies, running means and enso_statistics need one value a month, for two years or "
            "more"
        )

    present = ~np.isnan(series) if series is not None and np.isnan(series).any() else None
    length = period.months if period else None if series is None else len(series)
    comparison = Comparison(
        _summary_function(model, summary, period, present),
        series_length=length,
        latents=latents,
        present=present,
        running_mean=running_mean,
        takes_anomalies=_takes_anomalies(model, settings, series, period),
    )
    if period:
        model, comparison = model.fitted_to_record(period, settings, comparison)
    given = _observed_length(model, comparison)
    if given and not comparison.to_months:
        if length not in (None, given):
            raise BadInput(
                f"the model gives {given} values a run{' beside [latent]' * bool(latents)}, "
                f"but the observations have {length}" + f" ({source})" * bool(source)
            )
        comparison = replace(comparison, series_length=given)
    if settings.statistics:
        comparison = _choose_statistics(comparison, list(settings.statistics))
    if comparison.series_length:
        check_error_size(settings, "noise", comparison.series_length, present)
    elif settings.truth is None:
        model.check_length_is_known()
    if count := comparison.foreseen_summary_length:
        check_count(count)
        check_error_size(settings, "discrepancy", count, gaps_after(comparison))
    if source:
        source += f", as means of {running_mean} months" * (running_mean > 1)
        source += ", less their monthly means" * comparison.takes_anomalies
    return Target(settings, model, comparison, series, source, period)


def check_count(count: int) -> None:
    if count > MOST_OUTPUTS:
        raise BadInput(f"{count} values are over the limit of {MOST_OUTPUTS}; add a [summary]")


def gaps_after(comparison: Comparison) -> Mask | None:
    return comparison.present if comparison.summary == WindowMeans(1) else None


def _takes_anomalies(
    model: ModelSettings,
    settings: ObservationSettings,
    series: Floats | None,
    period: Period | None,
) -> bool:
    if settings.anomalies is not None or series is None or not period:
        return bool(settings.anomalies)
    return model.gives_anomalies and bool(np.nanmean(series) > LARGEST_ANOMALY)


def _observed_length(model: ModelSettings, comparison: Comparison) -> int | None:
    """Of a run's output, less what is latent. None where only a run can tell."""
    if not (model.output_length and comparison.latents):
        return model.output_length
    try:
        count = int(observed_places(comparison.latents, model.output_length).sum())
    except ValueError as error:
        raise BadInput(str(error)) from None
    if count < model.output_length and comparison.summary is model.own_summary:
        raise BadInput("this model's summary needs all its output: give [latent] a [summary] too")
    return count


def _stated_period(
    model: ModelSettings, settings: ObservationSettings, series: Floats | None
) -> Period:
    if period := between(settings.start, settings.end):
        if series is not None and len(series) != period.months:
            raise BadInput(f"observations: {len(series)} values for {period.months} months")
        return period
    if series is not None and not settings.end:
        return Period(month_of(settings.start) if settings.start else 0, len(series))
    if model.stated_period and not (settings.start or settings.end):
        return model.stated_period
    raise BadInput(
        'observations: give the record\'s months, as start = "1950-01" and end = "2020-12"; '
        "its length sets the sampling error"
    )


def _summary_function(
    model: ModelSettings,
    summary: SummarySettings | None,
    period: Period | None,
    present: Mask | None,
) -> Callable[[Floats], Floats]:
    if summary is None:
        if model.own_summary and present is not None:
            raise BadInput("this model's own summary takes no gaps: add a [summary]")
        return model.own_summary or WindowMeans(1, present)
    if summary.kind == "enso_statistics" and period:
        if (months := period.months if present is None else present.sum()) < enso.FEWEST_MONTHS:
            raise BadInput(f"enso_statistics needs {enso.FEWEST_MONTHS} months, and has {months}")
        return enso.EnsoStatistics(period.start % 12, present)
    return summary.python or WindowMeans(summary.window or 1, present)


def _choose_statistics(comparison: Comparison, names: list[str]) -> Comparison:
    """ENSO statistics go by name, and may be a few of them. Any others go by their order."""
    summary = comparison.summary
    if isinstance(summary, WindowMeans) and comparison.series_length is None:
        return replace(comparison, series_length=len(names) * summary.window)
    if not isinstance(summary, enso.EnsoStatistics):
        if (count := comparison.foreseen_summary_length) not in (None, len(names)):
            raise BadInput(f"observations.statistics has {len(names)} entries, for {count} values")
        return comparison
    for name in names:
        if name not in summary.names:
            hint = suggestion(name, summary.names)
            raise BadInput(f"observations.statistics: unknown key {name!r}; {hint}")
    return replace(comparison, chosen=np.array([summary.names.index(name) for name in names]))
