"""A stored run's job with other observations, from its identity and what the user gives again."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpcal.errors import BadInput
from hpcal.job.identities import changed_keys, describe_changes
from hpcal.job.job import Job, JobSource, read_tables, validated
from hpcal.job.model import ModelSettings
from hpcal.job.observations import FILE_KEYS
from hpcal.models import Model

_DATA = "truth", "values", "file", "statistics"
_PLACE = *FILE_KEYS, "start", "end"
_HELD = "model.fixed."
_NEEDS_JOB = {
    "summary.python": "its summary is Python code",
    "observations.noise_cov": "its noise is a matrix",
    "observations.discrepancy_cov": "its discrepancy is a matrix",
}


class _NotNeeded(ModelSettings):
    """In place of a Python model, whose file may be gone."""

    def build(self) -> Model:
        raise NotImplementedError


def _table(identity: Mapping[str, Any], path: str) -> dict[str, Any]:
    """Files are left out, since only their checksums are known."""
    entries = ((key.removeprefix(f"{path}."), key, value) for key, value in identity.items())
    return {
        name: value
        for name, key, value in entries
        if name != key and "." not in name and not str(value).startswith("sha256:")
    }


def stored_tables(identity: Mapping[str, Any]) -> dict[str, Any]:
    model, observations = _table(identity, "model"), _table(identity, "observations")
    held = {k.removeprefix(_HELD): value for k, value in identity.items() if k.startswith(_HELD)}
    return {
        "model": model | {"fixed": held} if "builtin" in model else _NotNeeded(),
        "parameters": {n: _table(identity, f"parameters.{n}") for n in identity["parameters"]},
        "observations": observations,
        "summary": _table(identity, "summary") or None,
    }


def job_with(
    identity: Mapping[str, Any], source: JobSource | None, observations: Mapping[str, Any] | None
) -> Job:
    """The tables of `source`, and then the `observations`, take the place of the stored ones."""
    tables, (given, origin) = stored_tables(identity), read_tables(source or {})
    table = {key: value for key, value in tables["observations"].items() if key not in _DATA}
    for new in given.get("observations"), read_tables(observations or {})[0]:
        table = _overridden(table, new or {})
    if observations and isinstance(file := observations.get("file"), str | os.PathLike):
        table["file"] = Path(file).expanduser().absolute()
    if "truth" in table or not table.keys() & _DATA:
        raise BadInput(
            "give the new observations as values, file or statistics. "
            "A truth would need a run of the model: for that, use hpcal simulate"
        )
    job = validated(tables | given | {"observations": table, "method": None}, origin)
    _check_same(identity, job.identity(), has_model="model" in given)
    return job


def _overridden(old: dict[str, Any], new: Any) -> dict[str, Any]:
    if not isinstance(new, dict):
        raise BadInput(f"observations: should be a table, and is {new!r:.60}")
    stale = set(_DATA) if new.keys() & _DATA else set()
    stale |= {*FILE_KEYS} if stale and "file" not in new else set()
    stale |= {"column", "variable"} if new.keys() & {"column", "variable"} else set()
    stale |= {"start", "end"} if new.keys() & {"start", "end", "file"} else set()
    return {key: value for key, value in old.items() if key not in stale} | new


def _check_same(old: Mapping[str, Any], new: Mapping[str, Any], has_model: bool) -> None:
    for key, reason in _NEEDS_JOB.items():
        if key in old and key not in new:
            raise BadInput(f"give the run's job file too, since {reason}")
    free = ["seed", "method.", "model.timeout", "model.fields"] + ["model."] * (not has_model)
    free += [f"observations.{key}" for key in _DATA + _PLACE]
    if keys := changed_keys(old, new, free):
        raise BadInput(
            f"the run was trained for another job ({describe_changes(keys, old, new)}). "
            "Only the observed values may differ; for the rest, calibrate again with method.reuse"
        )
