"""What a job expects of a table of runs, and what it makes of a row."""

from collections import Counter

import numpy as np

from hpcal.errors import BadInput, FailedRun, WrongLength
from hpcal.job.job import Job
from hpcal.observations.latent import observed_places
from hpcal.observations.summaries import Comparison, WindowMeans
from hpcal.observations.target import Target
from hpcal.runtime.worker import reason_of
from hpcal.store.parts import Outcome
from hpcal.tables.runs import Columns, Table


def columns_of(job: Job, target: Target) -> Columns:
    comparison, fixed = target.comparison, job.model.fixed
    if not (length := target.model.output_length or _implied_length(comparison)):
        return Columns(list(job.parameters), [], False, fixed)
    names = np.array([f"output[{place}]" for place in range(length)], object)
    statistics = list(target.settings.statistics or {})
    if are_named := bool(statistics) and comparison.summary == WindowMeans(1):
        names[observed_places(comparison.latents, length)] = statistics
    for latent in comparison.latents:
        if latent.span and latent.span[0] == latent.span[1]:
            names[latent.places(length)] = latent.name
    for name, count in Counter([*job.parameters, *names]).most_common(1):
        if count > 1:
            raise BadInput(f"a table cannot have two columns called {name}: rename the statistic")
    present, gaps = comparison.present, frozenset[int]()
    if present is not None and len(present) == length and comparison.are_gaps(~present):
        gaps = frozenset(np.flatnonzero(~present).tolist())
    return Columns(list(job.parameters), names.tolist(), are_named, fixed, gaps)


def _implied_length(comparison: Comparison) -> int | None:
    """Of the output, where the observations and the latent quantities leave only one."""
    spans = [latent.span for latent in comparison.latents if latent.span]
    if not comparison.series_length or any(first >= 0 > last for first, last in spans):
        return None
    hidden = {place for first, last in spans for place in range(first, last + 1)}
    length = comparison.series_length + len(hidden)
    try:
        observed_places(comparison.latents, length)
    except ValueError as error:
        raise BadInput(str(error)) from None
    return length


def outcome_of(table: Table, row: int, comparison: Comparison) -> Outcome:
    """How long the run took is not known."""
    where = f"line {table.lines[row]} of {table.path.name}"
    if np.isnan(table.outputs[row]).all():
        return Outcome({}, np.nan, f"marked as failed in {where}")
    try:
        return Outcome(
            {"output": table.outputs[row]} | comparison.arrays(table.outputs[row]), np.nan
        )
    except WrongLength as error:
        raise BadInput(f"{where}: {error}") from None
    except FailedRun as error:
        return Outcome({}, np.nan, reason_of(error))
