"""What a job's observations ask of the model, and the numbers that it is to match."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.errors import BadInput, FailedRun, suggestion
from hpcal.job.model import ModelSettings
from hpcal.job.observations import ObservationSettings, SummarySettings
from hpcal.methods import Observed
from hpcal.observations import enso
from hpcal.observations.latent import Latent, observed_places
from hpcal.observations.noise import check_error_size, stated_error, summarise_with_noise
from hpcal.observations.records import Period, read_cpc_table
from hpcal.observations.summaries import Comparison, NamedSummary, WindowMeans
from hpcal.seeds import Stage, generator

MOST_OUTPUTS = 20_000


@dataclass(frozen=True)
class Target:
    settings: ObservationSettings
    model: ModelSettings  # set to run for as long as the observations need
    comparison: Comparison
    series: Floats | None  # None for a twin experiment and for ready statistics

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
    period = None
    if settings.file:
        period, series = read_cpc_table(
            settings.file, settings.column, settings.start, settings.end
        )
    elif is_enso or settings.start is not None or settings.end is not None:
        period = _stated_period(model, settings)

    length = period.months if period else None if series is None else len(series)
    comparison = Comparison(
        _summary_function(model, summary, period), series_length=length, latents=latents
    )
    if period:
        model, comparison = model.fitted_to_record(period, settings, comparison)
    given = _observed_length(model, comparison)
    if given and not comparison.to_months:
        if length not in (None, given):
            raise BadInput(
                f"the model gives {given} values a run{' beside [latent]' * bool(latents)}, "
                f"but the observations have {length}"
            )
        comparison = replace(comparison, series_length=given)
    if settings.statistics:
        comparison = _choose_statistics(comparison, list(settings.statistics))
    if comparison.series_length:
        check_error_size(settings, "noise", comparison.series_length)
    if count := comparison.foreseen_summary_length:
        check_error_size(settings, "discrepancy", count)
    return Target(settings, model, comparison, series)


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


def _stated_period(model: ModelSettings, settings: ObservationSettings) -> Period:
    start, end = settings.start, settings.end
    if start is not None and end is not None:
        if settings.values and len(settings.values) != end - start + 1:
            raise BadInput(
                f"observations: {len(settings.values)} values for {end - start + 1} months"
            )
        return Period(start, end - start + 1)
    if settings.values and end is None:
        return Period(start or 0, len(settings.values))
    if model.stated_period and start is None and end is None:
        return model.stated_period
    raise BadInput(
        'observations: give the record\'s months, as start = "1950-01" and end = "2020-12"; '
        "its length sets the sampling error"
    )


def _summary_function(
    model: ModelSettings, summary: SummarySettings | None, period: Period | None
) -> Callable[[Floats], Floats]:
    if summary is None:
        return model.own_summary or WindowMeans(1)
    if summary.kind == "enso_statistics" and period:
        if period.months < enso.FEWEST_MONTHS:
            raise BadInput(
                f"enso_statistics needs {enso.FEWEST_MONTHS} months, and has {period.months}"
            )
        return enso.EnsoStatistics(period.start % 12)
    return summary.python or WindowMeans(summary.window or 1)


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
    settings, series = target.settings, target.series
    latent_truth = {}
    if true_output is not None:
        try:
            series = target.comparison.series(true_output)
            latent_truth = {each.name: each(true_output) for each in target.comparison.latents}
        except FailedRun as error:
            raise BadInput(f"at observations.truth: {error}") from None
        rng = generator(seed, Stage.OBSERVATION_NOISE)
        series = series + stated_error(settings, "noise", len(series)).draw(rng, 1)[0]
    if series is None:
        names, values, noise = _ready_statistics(target)
    else:
        names, values, noise = _summarised(target, series, seed)
    if len(values) > MOST_OUTPUTS:
        raise BadInput(
            f"{len(values)} values are over the limit of {MOST_OUTPUTS}; add a [summary]"
        )
    noise = noise + stated_error(settings, "discrepancy", len(values))
    series = np.empty(0) if series is None else series
    return Observed(names, values, noise, series, latent_truth=latent_truth)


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
    summary, stated = target.comparison.summary, stated_error(target.settings, "noise", len(series))
    rng = generator(seed, Stage.NOISE_THROUGH_SUMMARY)
    try:
        values, noise = summarise_with_noise(summary, series, stated, rng)
    except FailedRun as error:
        raise BadInput(f"the summary fails on the observations: {error}") from None
    if not (np.isfinite(values).all() and np.isfinite(noise.values).all()):
        raise BadInput("the summary of the observations is not finite")
    if isinstance(summary, NamedSummary | enso.EnsoStatistics):
        return list(summary.names), values, noise
    kind = "summary"
    if isinstance(summary, WindowMeans):
        kind = "window" if summary.window > 1 else "output"
    return [f"{kind}[{index}]" for index in range(len(values))], values, noise
