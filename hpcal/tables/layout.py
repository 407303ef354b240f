"""A text table of any layout: its separator, its header and its rows, without title and footer."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcal.arrays import Floats
from hpcal.tables.arrays import check_size
from hpcal.tables.cells import (
    COMMENT,
    LABELS,
    loosely,
    split,
    split_all,
    to_number,
    with_decimal_points,
)
from hpcal.tables.marks import MISSING_TEXT
from hpcal.tables.names import MONTH_NAME, TIME_NAMES, Name, named_columns

SAMPLE = 200  # lines that decide the layout
_FILLER = re.compile(r'[\s,;|"]*|[\s,;|"]*(?:-[\s,;|"]+)+-[\s,;|"]*|[\s|+:]*[-=_]{3}[-=_\s|+:]*')
_VALUE = re.compile(
    rf"[-+−–]?[.,]?\d[-+−\d.,:/*\sdetz]*|\*+[-+\d.*]+|[+-]?inf(inity)?|[\d\s./-]*({MONTH_NAME})[\d\s.,/-]*\d",
    re.IGNORECASE,
)
_STARTS_AS_NUMBER = re.compile(r"[-+−–<>]?[.,]?\d")
_SPOILT_NUMBER = re.compile(r"[-+−–<>]?[.,]?\d\S*|\S?\d*[.,]\d+\S?")
_REMARK = re.compile(r"(?<=\d)\s+# .*")
_ONE_COMMA = re.compile(r"\s*([-+−–]?\d+)(,\d+(?:e[-+]?\d+)?)?\s*", re.IGNORECASE)
_TWO_NUMBERS = re.compile(r"\d\s+[-+−–]?[\d.,]+([ed][-+]?\d+)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    header: list[str]  # empty if there is none
    rows: dict[int, list[str]]  # by line number
    width: int
    separator: str
    notes: list[str]  # the lines above and below

    @cached_property
    def sample(self) -> list[list[str]]:
        return [row + [""] * (self.width - len(row)) for row in _sample([*self.rows.values()])]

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
        return self._numbers({line: _trimmed(row) for line, row in self.rows.items()})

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
            if any(_STARTS_AS_NUMBER.match(row[column]) for row in self.sample)
            or all(row[column] and _is_value(row[column]) for row in self.sample)
        ]
        named = [c for c in columns if not self.header or self.header[c].casefold() not in LABELS]
        return named or columns


def _sample(items: list) -> list:
    return items[:: len(items) // SAMPLE + 1]


def _is_value(cell: str) -> bool:
    return bool(cell and (_VALUE.fullmatch(cell) or MISSING_TEXT.fullmatch(cell)))


def _trimmed(row: list[str]) -> list[str]:
    """Spreadsheets add empty cells on the right."""
    return row[: max((place for place, cell in enumerate(row, 1) if cell), default=0)]


def _has_decimal_commas(lines: list[str], may_be_typed: bool) -> bool:
    """Whether lines such as 3,14 are one column, and not two of whole numbers."""
    first = next((n for n, line in enumerate(lines) if _ONE_COMMA.fullmatch(line)), len(lines))
    rows = [row for line in _sample(lines[first:]) if (row := _ONE_COMMA.fullmatch(line))]
    if 2 * len(rows) <= len(_sample(lines[first:])) or not any(row[2] for row in rows):
        return False
    above = lines[first - 1] if first else ""
    if re.fullmatch(r"[^,]*,[^,\s][^,]*", above) or loosely(above.split(",")[0]) in TIME_NAMES:
        return False  # a header of two names
    if not all(row[2] for row in rows) or any(
        row[1] == "-0" or (len(row[2]) > 2 and row[2][1] == "0") for row in rows
    ):
        return may_be_typed or bool(above)
    steps = {*np.diff([int(to_number(row[1]) or 0) for row in rows]).tolist()}
    is_counted = len(rows) > 2 and len(steps) == 1 and steps != {0}
    if not (above or (may_be_typed and len(rows) > 1)) or (
        is_counted and (not above or "," in above)
    ):
        return False
    if is_counted or "," in above:
        raise ValueError(
            f"the comma in {rows[0][0].strip()} may mark decimals, or part two columns: use "
            "decimal points, or a header like year,value"
        )
    return True


def _separator(lines: list[str]) -> str:
    """The one that gives most lines the most numbers. Commas may also be decimal ones."""
    sample, top = _sample(lines), lines[:SAMPLE]
    numeric = [line for line in sample if len(re.findall(r"[^\W\d]{3}", line)) < len(line) / 6]
    if not (numeric := [line for line in numeric or sample if re.search(r"[\d*]", line)]):
        return " "
    for separator in ";|\t,":
        rows = [row for line in numeric if len(row := split(line, separator)) > 1]
        rows = [row for row in rows if any(map(_is_value, row))]
        if not rows or 2 * len(rows) < len(numeric):
            continue
        has_names = any(
            len(row := split(line, separator)) == len(rows[-1]) and not any(map(_is_value, row))
            for line in top
        )
        is_spaced = 2 * sum(any(map(_TWO_NUMBERS.search, row)) for row in rows) > len(rows)
        if has_names or not is_spaced:
            return separator
    return " "


@dataclass(frozen=True)
class _Shape:
    """What most rows look like."""

    filled: int  # cells, up to the last one that is not empty
    cells: int
    value_columns: list[int]

    @classmethod
    def of(cls, rows: list[list[str]]) -> "_Shape":
        votes: Counter[tuple[int, int]] = Counter()
        for row in reversed(sample := _sample(rows)):
            if values := sum(map(_is_value, row)):
                votes[len(_trimmed(row)), len(row)] += 100 * values // len(_trimmed(row)) + values
        if not votes:
            raise ValueError("holds no numbers")
        (filled, cells), _ = votes.most_common(1)[0]
        usual = [row for row in sample if len(_trimmed(row)) == filled and any(map(_is_value, row))]
        counts = np.array([[*map(_is_value, row[:filled])] for row in usual]).sum(axis=0)
        return cls(filled, cells, np.flatnonzero(2 * counts >= counts.max()).tolist())

    def fits(self, row: list[str]) -> bool:
        return len(row) >= self.filled and not any(row[self.cells :])

    def _deciding(self, row: list[str]) -> list[str]:
        return [row[place] for place in self.value_columns if place < len(row) and row[place]]

    def is_clean(self, row: list[str]) -> bool:
        cells = self._deciding(row)
        if _names(row) or _is_span(row, self):
            return False
        return self.fits(row) and bool(cells) and all(map(_is_value, cells))

    def is_like_a_row(self, row: list[str]) -> bool:
        """A faulty row must not pass for a title or a footer."""
        if not (cells := self._deciding(row)) or _names(row):
            return False
        if len(cells) == 1 and self.filled > 12:
            return False  # the missing-value mark under a year to a row
        if len(_trimmed(row)) == 1 and _SPOILT_NUMBER.fullmatch(row[0]):
            return True
        starts_well = _STARTS_AS_NUMBER.match(cells[0]) or _is_value(cells[0])
        return bool(starts_well) and 2 * sum(map(_is_value, cells)) >= len(cells)


def _names(row: list[str]) -> bool:
    """Whether it is a header, though it may hold numbers: months or depths, or pandas' count."""
    first = len(row) == 13 and row[1] == "1"
    is_counted = len(row) > 1 and row == ["", *map(str, range(first, first + len(row) - 1))]
    return is_counted or (loosely(row[0]) in TIME_NAMES and len(row) > 1)


def find_table(lines: Sequence[str], wanted: Sequence[Name], may_be_typed: bool = False) -> Table:
    """The `wanted` columns help to tell the header from a title or a row of units.

    Only where it `may_be_typed` is 3,14 one number without a header to say so.
    """
    filled = {n: line for n, line in enumerate(lines, 1) if not _FILLER.fullmatch(line)}
    comments = {n: line.lstrip("# \t") for n, line in filled.items() if COMMENT.match(line)}
    plain = {
        n: _REMARK.sub("", line) if "#" in line else line
        for n, line in filled.items()
        if n not in comments
    }
    if sum('"' in line for line in plain.values()) <= 1:  # so pandas writes a lone empty cell
        plain = dict(
            sorted((plain | {n: "NA" for n, x in enumerate(lines, 1) if x == '""'}).items())
        )
    texts = [*plain.values()]
    is_one_column = 2 not in wanted and _has_decimal_commas(texts, may_be_typed)
    separator = " " if is_one_column else _separator(texts)
    rows = (
        {n: [x.strip()] for n, x in plain.items()} if is_one_column else split_all(plain, separator)
    )
    shape = _Shape.of([*rows.values()])
    first = next((n for n, row in rows.items() if shape.is_clean(row)), None)
    if first is None:
        raise ValueError("has no row of numbers")
    last = next(n for n, row in reversed(rows.items()) if n == first or shape.is_like_a_row(row))
    above = {n: rows.get(n) or split(comments[n], separator) for n in filled if n < first}
    top = itertools.islice((row for n, row in rows.items() if first <= n <= last), SAMPLE)
    is_counted = last > first and all(row[0] == str(n) for n, row in enumerate(top, 1))
    start, header = _header(above, shape, is_counted, wanted)
    if separator != " " and (line := max(above, default=0)) > start and line in rows:
        _check_is_no_header(line, _trimmed(rows[line]), shape, wanted)
    body = {
        n: row
        for n, row in rows.items()
        if start < n <= last
        and (n >= first or (shape.is_like_a_row(row) and not _is_span(row, shape)))
        and row != above.get(start)
    }
    notes = [line for n, line in filled.items() if n not in body]
    width = len(header) or max(len(_trimmed(row)) for row in body.values() if shape.fits(row))
    return Table(header, body, width, separator, notes)


def _is_span(row: list[str], shape: _Shape) -> bool:
    """The first and last year, above a table with a year to a row."""
    years = _trimmed(row)
    return shape.filled > 12 and len(years) == 2 and all(re.fullmatch(r"\d{4}", x) for x in years)


def _header(
    above: dict[int, list[str]], shape: _Shape, is_counted: bool, wanted: Sequence[Name]
) -> tuple[int, list[str]]:
    """Its line and its names, or 0 and none."""
    known = TIME_NAMES | {loosely(str(name)) for name in wanted}
    best: tuple[int, int, list[str]] = (0, 0, [])
    for line, row in above.items():
        if not (names := _trimmed(row)) or shape.is_like_a_row(row):
            continue
        score = sum(loosely(name) in known for name in names)
        if len(names) == shape.filled - 1 and is_counted and loosely(names[0]) not in TIME_NAMES:
            names = ["", *names]  # R gives the rows' names no column name
        if shape.filled <= len(names) <= shape.cells:
            best = max(best, (score, line, names))
    return best[1:]


def _check_is_no_header(line: int, names: list[str], shape: _Shape, wanted: Sequence[Name]) -> None:
    """Rows of another length than their header have cells that split, as at a decimal comma."""
    known = TIME_NAMES | {loosely(name) for name in wanted if isinstance(name, str)}
    is_other = len(names) > 1 and not shape.filled <= len(names) <= shape.cells
    if is_other and known & {*map(loosely, names)}:
        raise ValueError(
            f"the header in line {line} has {len(names)} names, and the rows have {shape.filled} "
            "cells. Put a number with a comma in quotes"
        )
