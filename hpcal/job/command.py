"""The [model] table of a program."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    PrivateAttr,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from hpcal.errors import BadInput
from hpcal.job.command_files import Files, Gatherer, inside
from hpcal.job.model import ModelSettings
from hpcal.job.section import Columns, located
from hpcal.models.program.inputs import Inputs, Setup
from hpcal.models.program.model import Program
from hpcal.tables.arrays import MOST_VALUES

MOST_RETRIES = 10
_WITHOUT_EFFECT = "retries", "keep", "launcher", "length"  # so they may change on a resume


def _words(given: Any) -> list[str]:
    if not (isinstance(given, list) and given):
        raise ValueError(
            'should be a list of words, like ["./model", "{gam2}"], since no shell splits it'
        )
    for word in given:
        if not isinstance(word, str | Path | int | float) or isinstance(word, bool):
            raise ValueError(f"{word!r:.60} is neither text nor a number")
        if "\0" in str(word):
            raise ValueError("no word can hold a NUL character")
    return [*map(str, given)]


Words = Annotated[list[str], BeforeValidator(_words)]
Place = Annotated[str, AfterValidator(inside)]


class CommandSettings(ModelSettings):
    is_program = True

    command: Words
    output: Place
    column: Columns | None = None
    variable: Columns | None = None
    skip: int = Field(0, ge=0)
    length: Annotated[int, Field(ge=1, le=MOST_VALUES)] | None = None
    copies: Files = Field(default_factory=dict)
    links: Files = Field(default_factory=dict)
    templates: Files = Field(default_factory=dict)
    namelist: Files = Field(default_factory=dict)
    stdin: Place | None = None
    retries: int = Field(0, ge=0, le=MOST_RETRIES)
    keep: bool = False
    tasks: PositiveInt | None = None
    launcher: Words | None = None

    _folder: Path = PrivateAttr()
    _inputs: Inputs = PrivateAttr()
    _checksums: dict[str, str] = PrivateAttr()

    @model_validator(mode="after")
    def _gather(self, info: ValidationInfo) -> Self:
        if self.column and self.variable:
            raise ValueError("give column or variable, not both")
        if self.launcher and not self.tasks:
            raise ValueError("launcher goes with tasks")
        if self.tasks and ":" in self.command:
            raise ValueError('command: srun and mpiexec take a lone ":" for a second program')
        if "{" in self.output:
            raise ValueError(
                "output takes no {place}: each run has its own folder, so one name serves"
            )
        self._folder = located(".", info)
        gatherer = Gatherer(self._folder, self.output)
        gatherer.bring(self.copies, self.links, self.templates, self.namelist)
        self._inputs, self._checksums = gatherer.for_command(self.command, self.stdin)
        return self

    @model_serializer(mode="wrap")
    def _by_contents(self, dump: Any) -> dict[str, Any]:
        kept = {key: value for key, value in dump(self).items() if key not in _WITHOUT_EFFECT}
        return kept | {"files": self._checksums}

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def inputs(self) -> Inputs:
        return self._inputs

    @property
    def columns(self) -> list[str | int]:
        return self.column or self.variable or []

    @property
    def output_length(self) -> int | None:
        return self.length

    def build(self) -> Program:
        return Program(self)

    def check_parameters(self, names: Collection[str]) -> None:
        self.setup(names)

    def setup(self, names: Collection[str]) -> Setup:
        return self.inputs.for_parameters(names, self.whole_numbers)

    @property
    def whole_numbers(self) -> list[str]:
        """A held value may be a count, which Fortran does not read from 100.0."""
        return [name for name, x in self.fixed.items() if x.is_integer() and abs(x) < 1e15]

    def check_length_is_known(self) -> None:
        if not self.length:
            raise BadInput(
                "these observations do not tell how many values a run gives: set model.length, so "
                "that a run which writes only some of them is noticed"
            )

    def hint_of_old_output(self) -> str:
        is_there = os.path.lexists(self._folder / self.output)
        return " in its own folder; an old one beside the job does not count" * is_there
