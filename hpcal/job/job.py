"""A whole job, and reading one."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from hpcal.errors import BadInput, suggestion
from hpcal.job.catalogue import AnyModel
from hpcal.job.latent import MOST_LATENTS, LatentSettings
from hpcal.job.method import MethodSettings
from hpcal.job.observations import ObservationSettings, SummarySettings
from hpcal.job.parameters import PriorSettings
from hpcal.job.section import Section
from hpcal.job.source import line_of, read_text, tables_in
from hpcal.methods import Plan
from hpcal.observations.latent import Latent
from hpcal.priors import Prior
from hpcal.store.netcdf import check_parameter_names

MOST_PARAMETERS = 200


class Job(Section):
    seed: int = Field(0, ge=0)
    model: AnyModel
    parameters: dict[str, PriorSettings] = Field(default_factory=dict, max_length=MOST_PARAMETERS)
    observations: ObservationSettings | None = None
    summary: SummarySettings | None = None
    latent: dict[str, LatentSettings] = Field(default_factory=dict, max_length=MOST_LATENTS)
    method: MethodSettings | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.model.check_names(self.parameters, "parameters")
        check_parameter_names([*self.parameters, *self.model.fixed, *self.latent])
        for name in [*self.parameters, *self.model.fixed]:
            if name in self.parameters and name in self.model.fixed:
                raise ValueError(f"{name} is both in [parameters] and fixed")
        if self.parameters:
            try:
                self.model.check_parameters([*self.parameters, *self.model.fixed])
            except ValueError as error:
                is_held = str(error).partition(" ")[0] in self.model.fixed
                raise ValueError("model.fixed: " * is_held + str(error)) from None
        for name in self.latent:
            if name in self.parameters:
                raise ValueError(f"{name} is both in [parameters] and in [latent]")
        if self.observations and (truth := self.observations.truth) is not None:
            self.check_names(truth, "observations.truth")
            if missing := [name for name in self.parameters if name not in truth]:
                raise ValueError(f"observations.truth lacks {', '.join(missing)}")
        if self.method:
            self.plan()
        return self

    def plan(self) -> Plan:
        assert self.method
        learns_summary = self.summary is not None and self.summary.kind == "learned"
        return self.method.plan(len(self.parameters), learns_summary, len(self.latent))

    def check_names(self, names: Iterable[str], where: str) -> None:
        """A Python model's parameters are those that the job lists, if it lists any."""
        self.model.check_names(names, where)
        known = [*self.parameters, *self.model.fixed]
        for name in names if self.parameters and not self.model.standard else ():
            if name not in known:
                raise ValueError(
                    f"{where}: there is no parameter {name!r}; {suggestion(name, known)}"
                )

    @property
    def prior(self) -> Prior:
        return Prior({name: entry.marginal() for name, entry in self.parameters.items()})

    @property
    def latents(self) -> tuple[Latent, ...]:
        return tuple(entry.named(name) for name, entry in self.latent.items())

    @property
    def units(self) -> dict[str, str]:
        """Where they are known. Those of the model's output go by the name `output`."""
        stated = {name: entry.units for name, entry in (self.parameters | self.latent).items()}
        stated["output"] = self.observations.units if self.observations else None
        return {**self.model.known_units} | {name: units for name, units in stated.items() if units}

    def identity(self) -> dict[str, Any]:
        """All that decides the result, under dotted keys."""
        orders = {"parameters": list(self.parameters)}
        orders |= {"latent": list(self.latent)} if self.latent else {}
        if self.observations and self.observations.statistics:
            orders["observations.statistics"] = list(self.observations.statistics)
        return _flattened(self.model_dump(mode="json")) | orders


def _flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            flat[prefix + key if key else prefix[:-1]] = value
    return flat


@dataclass(frozen=True)
class Origin:
    folder: Path = Path()  # at which the paths start
    label: str = "the job"
    text: str = ""

    def place_of(self, keys: Sequence[str | int]) -> str:
        line = line_of(self.text, keys)
        return f"{self.label}, line {line}" if line else self.label

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """For the faults that show only once the tables are set against each other."""
        try:
            yield
        except BadInput as error:
            if not self.text or str(error).startswith("/"):  # it is about another file
                raise
            key = re.search(r"\b(model|observations|summary|method|latent|study)\.\w+", str(error))
            keys = key[0].split(".") if key else ["observations"]
            raise BadInput(f"{self.place_of(keys)}: {error}") from None


class Tables(NamedTuple):
    given: dict[str, Any]
    origin: Origin


type JobSource = str | os.PathLike[str] | Mapping[str, Any] | Tables


def read_tables(source: JobSource) -> Tables:
    if isinstance(source, Tables):
        return source
    if isinstance(source, Mapping):
        return Tables(_plain(source), Origin())
    text = read_text(path := Path(source))
    return Tables(tables_in(text, path), Origin(path.parent, str(source), text))


def load_job(source: JobSource) -> Job:
    """From a TOML file or from its tables as a dict, without any [study]."""
    given, origin = read_tables(source)
    return validated({key: table for key, table in given.items() if key != "study"}, origin)


def validated(tables: dict[str, Any], origin: Origin) -> Job:
    return validated_as(Job, tables, origin)


def validated_as[AnySection: Section](
    kind: type[AnySection], tables: dict[str, Any], origin: Origin
) -> AnySection:
    try:
        return kind.model_validate(tables, context=origin.folder)
    except ValidationError as error:
        faults = [_as_written(fault, tables) for fault in error.errors()[:10]]
        lines = [f"{origin.place_of(_keys(fault))}: {_explain(fault)}" for fault in faults]
        raise BadInput("\n".join(lines)) from None


def _as_written(fault: ErrorDetails, tables: Any) -> ErrorDetails:
    """A single value is checked as a list of one, but has no place in a list."""
    for key in fault["loc"][:-1]:
        tables = tables.get(key, []) if isinstance(tables, dict) else []
    if fault["loc"][-1:] == (0,) and not isinstance(tables, list):
        fault["loc"] = fault["loc"][:-1]
    return fault


def _keys(fault: ErrorDetails) -> list[str | int]:
    """A check of several keys has its message begin with the one at fault."""
    message, keys = str(fault.get("ctx", {}).get("error", "")), [*fault["loc"]]
    if unknown := re.search(r"(?:unknown key|no parameter) '(.*?)'[;,]", message):
        tables = re.match(r"[\w.]+(?=:)|", message)
        return [*keys, *filter(None, tables[0].split(".") if tables else []), unknown[1]]
    first = re.split(r"[:\s]", message)[0]
    if keys or first.partition(".")[0] in Job.model_fields:
        return [*keys, *filter(None, first.split("."))]
    return ["model", first] if first == "fixed" else ["parameters", first]


def _plain(value: Any) -> Any:
    """Python callers bring tuples and NumPy values where TOML has lists and numbers."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        is_plain = set(map(type, value)) <= {float, int}  # far quicker, for a row of a matrix
        return list(value) if is_plain else [_plain(item) for item in value]
    is_matrix = getattr(value, "ndim", 0) > 1
    return value.tolist() if hasattr(value, "tolist") and not is_matrix else value


def _explain(fault: ErrorDetails) -> str:
    key = ".".join(map(str, fault["loc"]))
    match fault["type"]:
        case "missing":
            return f"{key} is missing"
        case "value_error":
            message = str(fault["ctx"]["error"])
        case "literal_error":
            choices = re.findall(r"'(\w+)'", fault["ctx"]["expected"])
            message = (
                f"unknown value {fault['input']!r}; {suggestion(str(fault['input']), choices)}"
            )
        case "too_short" if not fault["ctx"]["actual_length"]:
            message = "should not be empty"
        case "too_long":
            message = "{actual_length} entries are over the limit of {max_length}".format(
                **fault["ctx"]
            )
        case "model_type" | "dict_type":
            message = f"should be a table, and is {fault['input']!r:.60}"
        case _:
            message = f"{fault['msg'].removeprefix('Input ')}, and is {fault['input']!r:.60}"
    return f"{key}: {message}" if key else message
