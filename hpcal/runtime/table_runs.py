"""From the rows of a user's table to runs that the store lacks."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.errors import BadInput, Damaged, FailedRun
from hpcal.job.job import Job
from hpcal.job.run_tables import Columns, Table
from hpcal.observations.latent import observed_places
from hpcal.observations.summaries import Comparison, WindowMeans, WrongLength
from hpcal.observations.target import Target
from hpcal.priors import Prior
from hpcal.runtime.worker import reason_of
from hpcal.store import hdf5
from hpcal.store.inventory import RunFolder
from hpcal.store.parts import Outcome, read_part, stored_parts

# A spreadsheet may have rounded a row since it was stored.
SAME_PLACE = 1e-5  # in the prior's sds
SAME_DIGITS = 1e-5  # of a value


def columns_of(job: Job, target: Target) -> Columns:
    comparison, fixed = target.comparison, list(job.model.fixed)
    if not (length := target.model.output_length or _implied_length(comparison)):
        return Columns(list(job.parameters), [], False, fixed)
    names = np.array([f"output[{place}]" for place in range(length)], object)
    statistics = list(target.settings.statistics or {})
    if are_named := bool(statistics) and comparison.summary == WindowMeans(1):
        names[observed_places(comparison.latents, length)] = statistics
    for latent in comparison.latents:
        if latent.span and latent.span[0] == latent.span[1]:
            names[latent.places(length)] = latent.name
    return Columns(list(job.parameters), names.tolist(), are_named, fixed)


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


def _stored_runs(folder: RunFolder) -> Iterator[tuple[Floats, Floats | None]]:
    """The parameters and the output of each. A damaged file's runs count as missing."""
    for index in folder.gathered():
        with suppress(Damaged), hdf5.reading(folder.batch_file(index)) as file:
            outputs = file["output"][()] if "output" in file else []
            for member, row in enumerate(
                zip(file["parameters"][()], file["sound"][()], strict=True)
            ):
                yield row[0], outputs[member] if row[1] else None
    for index in {*folder.under_way()} - {*folder.gathered()}:
        with suppress(Damaged):
            theta, parts = (
                hdf5.load(folder.checkpoint_file(index))["proposal"],
                folder.parts_folder(index),
            )
            for part in stored_parts(parts, theta):
                outputs = read_part(parts, part).get("output", [])
                yield from zip(theta[part.members("output")], outputs, strict=True)
                yield from ((theta[member], None) for member, _ in part.failures)


def are_new(table: Table, folder: RunFolder, prior: Prior, is_noisy: bool) -> Mask:
    """So that a table may be brought again, or grow. Only a noisy model may repeat a place."""
    with np.errstate(all="ignore"):
        points = prior.standardised(table.theta)
    for row, column in np.argwhere(~np.isfinite(points)):
        raise BadInput(
            f"{table.path}: line {table.lines[row]}: {prior.names[column]} has a logarithmic "
            f"prior, and is {table.theta[row, column]}"
        )
    is_new, clashes = np.ones(len(points), bool), np.zeros(len(points), bool)
    reach = SAME_PLACE + np.abs(prior.standardised(table.theta * (1 + SAME_DIGITS)) - points)
    for theta, output in _stored_runs(folder) if len(points) else ():
        near = np.flatnonzero((np.abs(points - prior.standardised(theta)) <= reach).all(axis=1))
        for row in near:
            if output is None:
                is_same = table.failed[row]
            else:
                size = min(len(output), table.outputs.shape[1])
                is_same = np.allclose(table.outputs[row, :size], output[:size], SAME_DIGITS, 0)
            is_new[row] &= not is_same
            clashes[row] |= output is not None and np.array_equal(theta, table.theta[row])
    for row in np.flatnonzero(clashes & is_new & ~table.failed & (not is_noisy)):
        raise BadInput(
            f"{table.path}: line {table.lines[row]} has other outputs than the stored run at these "
            "parameters. To replace a result, start a new folder with --out from the whole table"
        )
    return is_new


def outcome_of(table: Table, row: int, comparison: Comparison) -> Outcome:
    """How long the run took is not known."""
    where = f"line {table.lines[row]} of {table.path.name}"
    if table.failed[row]:
        return Outcome({}, np.nan, f"marked as failed in {where}")
    try:
        return Outcome(
            {"output": table.outputs[row]} | comparison.arrays(table.outputs[row]), np.nan
        )
    except WrongLength as error:
        raise BadInput(f"{where}: {error}") from None
    except FailedRun as error:
        return Outcome({}, np.nan, reason_of(error))
