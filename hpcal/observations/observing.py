"""The numbers that the model is to match: from a record, a twin's run or ready statistics."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.errors import BadInput, FailedRun
from hpcal.methods import Observed
from hpcal.observations import enso
from hpcal.observations.noise import stated_error, summarise_with_noise
from hpcal.observations.summaries import NamedSummary, WindowMeans
from hpcal.observations.target import Target, check_count, gaps_after
from hpcal.seeds import Stage, generator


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
    check_count(len(values))
    noise = noise + stated_error(settings, "discrepancy", len(values), gaps_after(comparison))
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
