"""What a job's observations ask of the model, and the numbers that it is to match."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.covariance import Covariance
from hpcal.errors import BadInput, FailedRun, suggestion
from hpcal.job.model import ModelSettings
from hpcal.job.observations import ObservationSettings, SummarySettings
from hpcal.methods import Observed
from hpcal.observations import enso
from hpcal.observations.latent import Latent, observed_places
from hpcal.observations.noise import check_error_size, stated_error, summarise_with_noise
from hpcal.observations.period import Period, between, month_of
from hpcal.observations.summaries import Comparison, NamedSummary, WindowMeans
from hpcal.seeds import Stage, generator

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
        _check_count(count)
        check_error_size(settings, "discrepancy", count, _gaps_after(comparison))
    if source:
        source += f", as means of {running_mean} months" * (running_mean > 1)
        source += ", less their monthly means" * comparison.takes_anomalies
    return Target(settings, model, comparison, series, source, period)


def _check_count(count: int) -> None:
    if count > MOST_OUTPUTS:
        raise BadInput(f"{count} values are over the limit of {MOST_OUTPUTS}; add a [summary]")


def _gaps_after(comparison: Comparison) -> Mask | None:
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


def observe(target: Target, seed: int, true_output: Floats | None) -> Observed:
    """The observations after the summary. A twin experiment brings the output of its true run."""
    settings, comparison = target.settings, target.comparison
    series = None if target.series is None else comparison.as_observed(target.series)
    latent_truth = {}
    if true_output is not None:
        try:
            series = comparison.series(true_output)
            latent_truth = {each.name: each(true_output) for each in comparison.latents}
        except FailedRun as error:
            raise BadInput(f"at observations.truth: {error.in_full}") from None
        rng = generator(seed, Stage.OBSERVATION_NOISE)
        errors = stated_error(settings, "noise", len(series), comparison.present).draw(rng, 1)[0]
        series = series + comparison.anomalies(errors)
    if series is None:
        names, values, noise = _ready_statistics(target)
    else:
        names, values, noise = _summarised(target, series, seed)
    _check_count(len(values))
    noise = noise + stated_error(settings, "discrepancy", len(values), _gaps_after(comparison))
    series = np.empty(0) if series is None else comparison.with_gaps(series)
    return Observed(
        names,
        values,
        noise,
        series,
        latent_truth=latent_truth,
        running_mean=comparison.running_mean,
        are_anomalies=comparison.takes_anomalies,
        first_month=target.period.start if target.period else None,
    )


def _ready_statistics(target: Target) -> tuple[list[str], Floats, Covariance]:
    statistics, comparison = target.settings.statistics or {}, target.comparison
    noise = Covariance(np.zeros(len(statistics)))
    if isinstance(comparison.summary, WindowMeans) and comparison.series_length:
        noise = comparison.summary.noise(
            stated_error(target.settings, "noise", comparison.series_length)
        )
    elif target.settings.has("noise"):
        raise BadInput(
            "noise applies before the summary, and statistics come after it: "
            "give their error as observations.discrepancy_sd or discrepancy_cov"
        )
    return list(statistics), np.array(list(statistics.values())), noise


def _summarised(target: Target, series: Floats, seed: int) -> tuple[list[str], Floats, Covariance]:
    summary, present = target.comparison.summary, target.comparison.present
    stated = stated_error(target.settings, "noise", len(series), present)
    rng = generator(seed, Stage.NOISE_THROUGH_SUMMARY)
    try:
        values, noise = summarise_with_noise(target.comparison, series, stated, rng)
    except FailedRun as error:
        raise BadInput(f"the summary fails on the observations: {error.in_full}") from None
    if not (np.isfinite(values).all() and np.isfinite(noise.values).all()):
        raise BadInput("the summary of the observations is not finite")
    if isinstance(summary, NamedSummary | enso.EnsoStatistics):
        return list(summary.names), values, noise
    if isinstance(summary, WindowMeans):
        kind = "window" if summary.window > 1 else "output"
        return [f"{kind}[{number}]" for number in summary.numbers(len(series))], values, noise
    return [f"summary[{index}]" for index in range(len(values))], values, noise


def observe_afresh(target: Target, own: Observed, run: Mapping[str, Floats], seed: int) -> Observed:
    """What would be observed if a run were the real world, with each error that the job states."""
    settings, comparison = target.settings, target.comparison
    rng = generator(seed, Stage.DISCREPANCY)
    if isinstance(comparison.summary, WindowMeans) or not settings.has("noise"):  # Γ is exact
        return replace(own, values=run["summary"] + own.noise.draw(rng, 1)[0])
    new = observe(target, seed, run["output"])
    discrepancy = stated_error(settings, "discrepancy", len(new.values))
    return replace(new, values=new.values + discrepancy.draw(rng, 1)[0])
