"""What every table of a job file shares."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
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


def _located(path: Any, info: ValidationInfo) -> Path:
    if not isinstance(path, str | Path):
        raise ValueError("should be a path, in quotes")
    return Path(info.context or ".", Path(path).expanduser()).absolute()


def _existing(path: Any, info: ValidationInfo) -> Path:
    if not (found := _located(path, info)).exists():
        raise ValueError(f"{found} does not exist")
    return found


def existing_file(path: Any, info: ValidationInfo) -> Path:
    if (found := _existing(path, info)).is_dir():
        raise ValueError(f"{found} is a folder, not a file")
    return found


def _function(reference: Any, info: ValidationInfo) -> UserFunction:
    file, _, name = str(reference).rpartition(":")
    if not file or not name.isidentifier():
        raise ValueError(f'should look like "file.py:function", and is {reference!r}')
    path = existing_file(file, info)
    return UserFunction(path, name, path.read_bytes())


def _by_contents(function: UserFunction) -> dict[str, Any]:
    imports = {str(p.relative_to(function.file.parent)): checksum(p) for p in function.neighbours()}
    return {"": f"{checksum(function.source)}:{function.name}", "imports": imports}


# A stored job names its files by their contents: they may move, but not change.
ExistingPath = Annotated[Path, PlainValidator(_existing)]
ExistingFile = Annotated[
    Path, PlainValidator(existing_file), PlainSerializer(lambda path: checksum(path))
]
# Another run may move, or go once it is copied. What was taken from it is checked by its seals.
RunPath = Annotated[Path, PlainValidator(_located), PlainSerializer(lambda _: "set")]
Function = Annotated[
    UserFunction,
    PlainValidator(_function),
    PlainSerializer(_by_contents),
]
