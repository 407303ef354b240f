"""A table's rows of cells, and the numbers in them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcal.arrays import Floats
from hpcal.tables.arrays import check_size
from hpcal.tables.cells import (
    LABELS,
    to_number,
    with_decimal_points,
)
from hpcal.tables.marks import MISSING_TEXT
from hpcal.tables.names import MONTH_NAME, Name, named_columns

SAMPLE = 200  # lines that decide the layout
_VALUE = re.compile(
    rf"[-+−–]?[.,]?\d[-+−\d.,:/*\sdetz]*|\*+[-+\d.*]+|[+-]?inf(inity)?|[\d\s./-]*({MONTH_NAME})[\d\s.,/-]*\d",
    re.IGNORECASE,
)
STARTS_AS_NUMBER = re.compile(r"[-+−–<>]?[.,]?\d")


@dataclass(frozen=True)
class Table:
    header: list[str]  # empty if there is none
    rows: dict[int, list[str]]  # by line number
    width: int
    separator: str
    notes: list[str]  # the lines above and below

    @cached_property
    def sample(self) -> list[list[str]]:
        return [row + [""] * (self.width - len(row)) for row in sampled([*self.rows.values()])]

    def cells(self, column: int) -> dict[int, str]:
        return {line: row[column] for line, row in self._even_rows.items()}

    @cached_property
    def _even_rows(self) -> dict[int, list[str]]:
        for line, row in self.rows.items():
            if len(row) < self.width or any(row[self.width :]):
                others = "the header" if self.header else "the other lines have"
                raise ValueError(f"line {line} has {len(row)} cells, and {others} {self.width}")
        return self.rows

    def numbers(self, columns: Sequence[int]) -> Floats:
        """(rows, columns), with NaN where a cell is empty or says that it is missing."""
        check_size(len(self.rows) * len(columns))
        chosen = {line: [row[c] for c in columns] for line, row in self._even_rows.items()}
        return self._numbers(chosen).reshape(len(chosen), len(columns))

    def every_number(self) -> Floats:
        """In reading order, without labels. Lines may differ in length."""
        check_size(sum(map(len, self.rows.values())))
        columns = self.value_columns
        if len(columns) < self.width:
            return self.numbers(columns).ravel()
        return self._numbers({line: trimmed(row) for line, row in self.rows.items()})

    def _numbers(self, rows: dict[int, list[str]]) -> Floats:
        cells = [cell for row in rows.values() for cell in row]
        with suppress(ValueError):
            if "_" not in "".join(cells):
                return np.fromiter(map(float, cells), float, len(cells))
        texts = {
            line: "\n".join("nan" if MISSING_TEXT.fullmatch(cell) else cell for cell in row)
            for line, row in rows.items()
        }
        numbers = []
        for line, text in zip(rows, with_decimal_points(texts, self.separator), strict=True):
            for cell in text.split("\n"):
                if (number := to_number(cell)) is None:
                    raise ValueError(f"line {line}: {cell!r:.40} is not a number")
                numbers.append(number)
        return np.array(numbers)

    def choices(self, wanted: Sequence[Name], times: Sequence[int] = ()) -> dict[Name, int]:
        """A column that seems empty counts only if the job names columns."""
        columns = {
            *self.value_columns,
            *(c for c, name in enumerate(self.header) if wanted and name),
        }
        return named_columns(self.header, sorted(columns - {*times}))

    @property
    def value_columns(self) -> list[int]:
        """Not those of text, nor one that numbers the rows."""
        columns = [
            column
            for column in range(self.width)
            if any(STARTS_AS_NUMBER.match(row[column]) for row in self.sample)
            or all(row[column] and is_value(row[column]) for row in self.sample)
        ]
        named = [c for c in columns if not self.header or self.header[c].casefold() not in LABELS]
        return named or columns


def sampled(items: list) -> list:
    return items[:: len(items) // SAMPLE + 1]


def is_value(cell: str) -> bool:
    return bool(cell and (_VALUE.fullmatch(cell) or MISSING_TEXT.fullmatch(cell)))


def trimmed(row: list[str]) -> list[str]:
    """Spreadsheets add empty cells on the right."""
    return row[: max((place for place, cell in enumerate(row, 1) if cell), default=0)]
