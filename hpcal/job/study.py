"""The [study] table: from one job to one for each setting and seed."""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from pydantic import Field

from hpcal.errors import BadInput, suggestion
from hpcal.job.job import Job, Tables, validated_as
from hpcal.job.section import Section
from hpcal.store.files import checksum
from hpcal.store.studies import Member

MOST_MEMBERS = 10_000
LONGEST_FOLDER = 100  # characters of its name
# Settings that differ only in these lie on one curve.
_BUDGETS = "method.simulations", "method.ensemble", "method.iterations"


class StudySettings(Section):
    seeds: int = Field(1, ge=1)
    sweep: dict[str, Any] = Field(default_factory=dict)
    cases: dict[str, dict[str, Any]] = Field(default_factory=dict)
    reference: str | None = None


class _Head(Section):
    seed: int = Field(0, ge=0)
    study: StudySettings


@dataclass(frozen=True)
class Study:
    jobs: dict[Member, Tables]  # seed by seed, so that a part of the study is a smaller study
    reference: str | None

    @staticmethod
    def of(source: Tables) -> Study:
        given, origin = source
        head = validated_as(
            _Head, {k: v for k, v in given.items() if k in _Head.model_fields}, origin
        )
        study, base = head.study, {key: value for key, value in given.items() if key != "study"}
        with origin.naming_lines():
            settings = [*itertools.islice(_settings(study, base), MOST_MEMBERS + 1)]
            if len(settings) * study.seeds > MOST_MEMBERS:
                raise BadInput(f"study.seeds and the sweeps make over {MOST_MEMBERS} calibrations")
            _check_reference(study, [member for member, _ in settings])
        jobs = {
            replace(member, seed=seed, folder=f"{member.folder}/seed-{seed}.run"): Tables(
                tables | {"seed": seed}, origin
            )
            for seed in range(head.seed, head.seed + study.seeds)
            for member, tables in settings
        }
        return Study(jobs, study.reference)


def _check_reference(study: StudySettings, members: list[Member]) -> None:
    if study.reference is None:
        return
    if study.reference not in study.cases:
        hint = suggestion(study.reference, study.cases) if study.cases else "add [study.cases]"
        raise BadInput(f"study.reference: there is no case {study.reference!r}; {hint}")
    if sum(member.case == study.reference for member in members) > 1:
        raise BadInput("study.reference must be a case without a sweep of its own")


def _merged(
    base: Mapping[str, Any], changes: Mapping[str, Any], whole: bool = False
) -> dict[str, Any]:
    """Tables merge key by key. With `whole`, a parameter's entry is replaced as one."""
    merged = dict(base)
    for key, value in changes.items():
        if not (isinstance(value, dict) and isinstance(old := base.get(key), dict)):
            merged[key] = value
        else:
            merged[key] = old | value if whole and key == "parameters" else _merged(old, value)
    return merged


def _lists(
    sweep: Any, table: str, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    if isinstance(sweep, dict):
        for key, inner in sweep.items():
            yield from _lists(inner, table, (*path, *(key.split(".") if not path else [key])))
        return
    where = ".".join([table, *path])
    if not (isinstance(sweep, list) and sweep and len(path) > 1):
        raise BadInput(
            f"{where} should be a list of a table's values, like method.simulations = [100, 1000]"
        )
    if len({*map(repr, sweep)}) < len(sweep):
        raise BadInput(f"{where} has a value twice")
    yield path, sweep


def _sets(tables: Any, path: tuple[str, ...]) -> bool:
    return not path or (
        isinstance(tables, dict) and path[0] in tables and _sets(tables[path[0]], path[1:])
    )


def _settings(
    study: StudySettings, base: dict[str, Any]
) -> Iterator[tuple[Member, dict[str, Any]]]:
    for name, case in (study.cases or {"": {}}).items():
        for key in case.keys() - {*Job.model_fields} - {"sweep"} | case.keys() & {"seed"}:
            hint = suggestion(key, [*Job.model_fields.keys() - {"seed"}, "sweep"])
            raise BadInput(f"study.cases: {name} cannot set {key!r}; {hint}")
        own = _merged(
            base, {key: value for key, value in case.items() if key != "sweep"}, whole=True
        )
        common = () if name == study.reference else _lists(study.sweep, "study.sweep")
        lists = {path: values for path, values in common if not _sets(case, path)}
        lists |= _lists(case.get("sweep", {}), f"study.cases.{name}.sweep")
        for values in itertools.product(*lists.values()):
            tables = own
            for path, value in zip(lists, values, strict=True):
                for key in reversed(path):
                    value = {key: value}
                tables = _merged(tables, value, whole=len(path) == 2)
            yield _member(name, dict(zip(map(".".join, lists), values, strict=True))), tables


def _member(case: str, swept: dict[str, Any]) -> Member:
    ends = [key.rpartition(".")[2] for key in swept]
    texts = {}
    for (key, value), end in zip(swept.items(), ends, strict=True):
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        texts[key] = f"{end if ends.count(end) == 1 else key}={text}"
    curve = [case, *(text for key, text in texts.items() if key not in _BUDGETS)]
    setting = ",".join(filter(None, [case, *(texts[key] for key in sorted(texts))])) or "job"
    folder = quote(setting, safe="=,").replace("..", "%2E%2E")
    if len(folder) > LONGEST_FOLDER or folder.startswith("."):
        folder = f"setting-{checksum(setting.encode())[-12:]}"
    return Member(case, ", ".join(filter(None, curve)) or "job", setting, 0, folder)
