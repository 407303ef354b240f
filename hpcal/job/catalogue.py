"""Which model a [model] table names."""

from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from hpcal.errors import suggestion
from hpcal.job.command import CommandSettings
from hpcal.job.cz import CzSettings
from hpcal.job.model import BuiltinSettings, ExternalSettings, ModelSettings, PythonSettings
from hpcal.job.problems import Lorenz63Settings, PolynomialSettings, SineSettings

BUILTIN: dict[str, type[BuiltinSettings]] = {
    "cz": CzSettings,
    "polynomial": PolynomialSettings,
    "sine": SineSettings,
    "lorenz63": Lorenz63Settings,
}
_OWN: dict[str, type[ModelSettings]] = {
    "command": CommandSettings,
    "python": PythonSettings,
    "external": ExternalSettings,
}


def _kind(table: Any) -> type[ModelSettings]:
    if not isinstance(table, dict):
        raise ValueError(f"should be a table, and is {table!r:.60}")
    if len(kinds := [key for key in ("builtin", *_OWN) if key in table]) > 1:
        raise ValueError(f"give {kinds[0]} or {kinds[1]}, not both")
    if kinds and kinds[0] in _OWN:
        return _OWN[kinds[0]]
    if not kinds:
        keys = [key for kind in (_OWN | BUILTIN).values() for key in kind.model_fields]
        typos = [f" (unknown key {k!r}; {suggestion(k, keys)})" for k in table if k not in keys]
        names = " or ".join(f'"{name}"' for name in BUILTIN)
        others = 'command = ["./model"], python = "file.py:function", or external = true'
        raise ValueError(f"give builtin = {names}, or {others}" + "".join(typos))
    if (name := str(table["builtin"])) not in BUILTIN:
        raise ValueError(f"there is no built-in model {name!r:.60}; {suggestion(name, BUILTIN)}")
    return BUILTIN[name]


def _settings(table: Any, info: ValidationInfo) -> ModelSettings:
    if isinstance(table, ModelSettings):
        return table
    return _kind(table).model_validate(table, context=info.context)


AnyModel = Annotated[
    ModelSettings,
    PlainValidator(_settings),
    PlainSerializer(lambda settings: settings.model_dump(mode="json")),
]
