"""A stored run's job, made again so that its model can be run."""

import datetime
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpcal.errors import BadInput
from hpcal.job.asking import stored_tables
from hpcal.job.identities import changed_keys, describe_changes
from hpcal.job.job import Job, JobSource, Origin, read_tables, validated
from hpcal.store.record import Record

_MATRIX = "matrix."


def _as_plain(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return value.isoformat()[:10]
    return value.tolist() if hasattr(value, "tolist") else str(value)


def source_of(tables: Mapping[str, Any], origin: Origin, run: Path) -> dict[str, Any]:
    """The tables as they were given, and where their paths start: from the run, and outright."""
    given, folder = tables["observations"], origin.folder.resolve()
    matrices = {key: value for key, value in given.items() if isinstance(value, np.ndarray)}
    rest = {**tables, "observations": {k: v for k, v in given.items() if k not in matrices}}
    return {
        "tables": json.loads(json.dumps(rest, default=_as_plain)),
        "folders": [os.path.relpath(folder, run.resolve()), str(folder)],
        **{_MATRIX + key: matrix for key, matrix in matrices.items()},
    }


def without_files(record: Record) -> Job:
    """Its priors, and its model if that is built in."""
    tables = stored_tables(record.job) | {"observations": None, "summary": None}
    return validated(tables, Origin(label="the run"))


def job_of(record: Record, run: Path, given: JobSource | None, free: tuple[str, ...] = ()) -> Job:
    """Its files must be as they were. A `given` job may differ in keys that begin as `free` do."""
    if given is not None:
        return _checked(record, validated(*read_tables(given)), ("model.timeout", *free))
    source, faults = record.source, []
    matrices = {k.removeprefix(_MATRIX): v for k, v in source.items() if k.startswith(_MATRIX)}
    tables = source["tables"] | {"observations": source["tables"]["observations"] | matrices}
    places = dict.fromkeys((run / folder).resolve() for folder in source["folders"])
    for folder in sorted(places, key=Path.is_dir):  # so that the last fault is the telling one
        try:
            return _checked(record, validated(tables, Origin(folder, "the run's job")), ())
        except BadInput as error:
            faults.append(error)
    raise BadInput(
        f"{faults[-1]}\nPut the job's files back as they were, or name their new place with --job. "
        "Only `predict --job` takes another model"
    )


def _checked(record: Record, job: Job, free: tuple[str, ...]) -> Job:
    old, new, free = record.job, job.identity(), ("seed", "method.", *free)
    if keys := changed_keys(old, new, free):
        raise BadInput(f"the run was made for another job ({describe_changes(keys, old, new)})")
    return job
