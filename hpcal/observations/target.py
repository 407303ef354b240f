"""What a job's observations ask of the model, and the numbers that it is to match."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.errors import BadInput, FailedRun, suggestion
from hpcal.job.model import CzSettings, ModelSettings
from hpcal.job.observations import ObservationSettings, SummarySettings
from hpcal.methods import Observed
from hpcal.models.cz import grid
from hpcal.observations import enso
from hpcal.observations.noise import stated_noise, summarise_with_noise, variances
from hpcal.observations.records import Period, read_cpc_table
from hpcal.observations.summaries import Comparison, MonthlyMeans, WindowMeans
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
        has_discrepancy = any(self.settings.discrepancy_sd or ())
        return not (self.settings.has_noise or has_discrepancy or has_sampling_error)


def define_target(
    model: ModelSettings, settings: ObservationSettings, summary: SummarySettings | None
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

    function: Callable[[Floats], Floats] = WindowMeans(summary.window or 1 if summary else 1)
    if is_enso and period:
        _check_enso(model, period)
        function = enso.EnsoStatistics(period.start % 12)
    elif summary and summary.python:
        function = summary.python

    length = period.months if period else None if series is None else len(series)
    comparison = Comparison(function, series_length=length)
    if isinstance(model, CzSettings):
        if settings.file:
            _check_record_for_cz(settings.column, function)
        model, comparison = _fit_cz(model, comparison, period)
    if settings.statistics:
        comparison = _choose_statistics(comparison, list(settings.statistics))
    return Target(settings, model, comparison, series)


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
    if isinstance(model, CzSettings) and start is None and end is None:
        months = (model.steps - 1) // grid.STEPS_PER_MONTH - 12 * model.spin_up
        if model.years and months > 0:
            return Period(0, months)
    raise BadInput(
        'observations: give the record\'s months, as start = "1950-01" and end = "2020-12"; '
        "its length sets the sampling error"
    )


def _check_enso(model: ModelSettings, period: Period) -> None:
    if period.months < enso.FEWEST_MONTHS:
        raise BadInput(
            f"enso_statistics needs {enso.FEWEST_MONTHS} months, and has {period.months}"
        )
    if isinstance(model, CzSettings) and model.season != "cycle":
        raise BadInput('enso_statistics compares seasons, so it needs model.season = "cycle"')


def _check_record_for_cz(column: str | None, summary: Callable[[Floats], Floats]) -> None:
    if re.sub(r"\D", "", column or "") in ("12", "3", "4"):
        raise BadInput(f"the cz model gives Niño-3.4, so it cannot be compared with {column}")
    if isinstance(summary, WindowMeans):
        raise BadInput(
            "the cz model's events do not fall in the record's years, so compare statistics: "
            'add [summary] with kind = "enso_statistics"'
        )


def _fit_cz(
    model: CzSettings, comparison: Comparison, period: Period | None
) -> tuple[CzSettings, Comparison]:
    if period is None:
        if comparison.series_length not in (None, model.steps):
            raise BadInput(
                f"the model gives {model.steps} values ({grid.STEPS_PER_YEAR} a year), "
                f"but the observations have {comparison.series_length}"
            )
        return model, replace(comparison, series_length=model.steps)
    # Month m holds the steps 3m - 1 to 3m + 1, and the output begins with step 1.
    first = grid.STEPS_PER_MONTH * (12 * model.spin_up + period.start % 12) - 2
    years = (first + grid.STEPS_PER_MONTH * period.months) / grid.STEPS_PER_YEAR
    if model.years and model.years < years:
        raise BadInput(
            f"model.years is {model.years:g}, but the spin-up and the record take {years:.1f}; "
            "leave it out"
        )
    to_months = MonthlyMeans(first, grid.STEPS_PER_MONTH, period.months)
    return model.model_copy(update={"years": years}), replace(comparison, to_months=to_months)


def _choose_statistics(comparison: Comparison, names: list[str]) -> Comparison:
    """ENSO statistics go by name, and may be a few of them. Any others go by their order."""
    summary = comparison.summary
    if isinstance(summary, WindowMeans) and comparison.series_length is None:
        return replace(comparison, series_length=len(names) * summary.window)
    if isinstance(summary, WindowMeans) and comparison.series_length:
        windows = math.ceil(comparison.series_length / summary.window)
        if windows != len(names):
            raise BadInput(
                f"observations.statistics has {len(names)} entries, for {windows} values"
            )
    if not isinstance(summary, enso.EnsoStatistics):
        return comparison
    for name in names:
        if name not in summary.names:
            hint = suggestion(name, summary.names)
            raise BadInput(f"observations.statistics: unknown key {name!r}; {hint}")
    return replace(comparison, chosen=np.array([summary.names.index(name) for name in names]))


def observe(target: Target, seed: int, true_output: Floats | None) -> Observed:
    """The observations after the summary. A twin experiment brings the output of its true run."""
    settings, series = target.settings, target.series
    if true_output is not None:
        series = target.comparison.series(true_output)
        rng = generator(seed, Stage.OBSERVATION_NOISE)
        series = series + stated_noise(settings, len(series)).draw(rng, 1)[0]
    if series is None:
        names, values, noise = _ready_statistics(target)
    else:
        names, values, noise = _summarised(target, series, seed)
    if len(values) > MOST_OUTPUTS:
        raise BadInput(
            f"{len(values)} values are over the limit of {MOST_OUTPUTS}; add a [summary]"
        )
    noise = noise.plus(variances(settings.discrepancy_sd, len(values), "discrepancy_sd"))
    return Observed(names, values, noise, np.empty(0) if series is None else series)


def _ready_statistics(target: Target) -> tuple[list[str], Floats, Covariance]:
    statistics, comparison = target.settings.statistics or {}, target.comparison
    noise = Covariance(np.zeros(len(statistics)))
    if isinstance(comparison.summary, WindowMeans) and comparison.series_length:
        noise = comparison.summary.noise(stated_noise(target.settings, comparison.series_length))
    elif target.settings.has_noise:
        raise BadInput(
            "noise applies before the summary, and statistics come after it: "
            "give their error as observations.discrepancy_sd"
        )
    return list(statistics), np.array(list(statistics.values())), noise


def _summarised(target: Target, series: Floats, seed: int) -> tuple[list[str], Floats, Covariance]:
    summary, stated = target.comparison.summary, stated_noise(target.settings, len(series))
    rng = generator(seed, Stage.NOISE_THROUGH_SUMMARY)
    try:
        values, noise = summarise_with_noise(summary, series, stated, rng)
    except FailedRun as error:
        raise BadInput(f"the summary fails on the observations: {error}") from None
    if not (np.isfinite(values).all() and np.isfinite(noise.values).all()):
        raise BadInput("the summary of the observations is not finite")
    if isinstance(summary, enso.EnsoStatistics):
        return list(summary.names), values, noise
    kind = "summary"
    if isinstance(summary, WindowMeans):
        kind = "window" if summary.window > 1 else "output"
    return [f"{kind}[{index}]" for index in range(len(values))], values, noise
