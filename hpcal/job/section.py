"""What every table of a job file shares."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from hpcal.errors import suggestion
from hpcal.store.files import checksum
from hpcal.usercode import UserFunction


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggestion(key, cls.model_fields)}")
        return table

    def _given(self, *keys: str) -> list[str]:
        return [key for key in keys if getattr(self, key) is not None]

    def _need_one_of(self, *keys: str) -> None:
        if len(given := self._given(*keys)) != 1:
            found = f", not {' and '.join(given)}" if given else ""
            raise ValueError(f"give one of {', '.join(keys)}{found}")


def located(path: Any, info: ValidationInfo) -> Path:
    if not isinstance(path, str | Path) or "\0" in str(path):
        raise ValueError("should be a path, in quotes")
    return Path(info.context or ".", Path(path).expanduser()).absolute()


def existing(path: Any, info: ValidationInfo) -> Path:
    if not (found := located(path, info)).exists():
        raise ValueError(f"{found} does not exist")
    return found


def existing_file(path: Any, info: ValidationInfo) -> Path:
    if not (found := existing(path, info)).is_file():
        raise ValueError(
            f"{found} is {'a folder' if found.is_dir() else 'a pipe or a device'}, not a file"
        )
    return found


def _function(reference: Any, info: ValidationInfo) -> UserFunction:
    place, _, name = str(reference).rpartition(":")
    if not place or not name.isidentifier():
        raise ValueError(
            f'should look like "file.py:function" or "module:function", and is {reference!r}'
        )
    is_module = all(map(str.isidentifier, place.split("."))) and not place.endswith(".py")
    if is_module and not located(place, info).is_file():
        return UserFunction.in_module(place, name, located(".", info))
    path = existing_file(place, info)
    return UserFunction(path, name, path.read_bytes(), path.parent)


def _by_contents(function: UserFunction) -> dict[str, Any]:
    imports = {str(p.relative_to(function.folder)): checksum(p) for p in function.neighbours()}
    return {"": f"{checksum(function.source)}:{function.name}", "imports": imports}


# A stored job names its files by their contents: they may move, but not change.
ExistingPath = Annotated[Path, PlainValidator(existing)]
ExistingFile = Annotated[
    Path, PlainValidator(existing_file), PlainSerializer(lambda path: checksum(path))
]
# Another run may move, or go once it is copied. What was taken from it is checked by its seals.
RunPath = Annotated[Path, PlainValidator(located), PlainSerializer(lambda _: "set")]
Function = Annotated[
    UserFunction,
    PlainValidator(_function),
    PlainSerializer(_by_contents),
]


def _on_one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("should be plain text on one line")
    return text


# Only a label, and so no part of a job's identity.
Units = Annotated[
    Annotated[str, Field(max_length=40), AfterValidator(_on_one_line)] | None, Field(exclude=True)
]

type OneOrMore[Item] = Annotated[
    list[Item], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]


def _column(name: Any) -> str | int:
    if (type(name) is int and name > 0) or (isinstance(name, str) and name):
        return name
    raise ValueError(f"should be a name, or a number that counts from 1, and is {name!r:.60}")


Columns = OneOrMore[Annotated[str | int, BeforeValidator(_column)]]
