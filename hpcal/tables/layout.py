"""Finding a table in a text: its header and its rows, without title and footer."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpcal.tables.cells import (
    COMMENT,
    loosely,
    split,
    split_all,
    to_number,
)
from hpcal.tables.names import TIME_NAMES, Name
from hpcal.tables.separators import find_separator, has_decimal_commas
from hpcal.tables.table import SAMPLE, STARTS_AS_NUMBER, Table, is_value, sampled, trimmed

_FILLER = re.compile(r'[\s,;|"]*|[\s,;|"]*(?:-[\s,;|"]+)+-[\s,;|"]*|[\s|+:]*[-=_]{3}[-=_\s|+:]*')
_SPOILT_NUMBER = re.compile(r"[-+−–<>]?[.,]?\d\S*|\S?\d*[.,]\d+\S?")
_REMARK = re.compile(r"(?<=\d)\s+# .*")


@dataclass(frozen=True)
class _Shape:
    """What most rows look like."""

    filled: int  # cells, up to the last one that is not empty
    cells: int
    value_columns: list[int]

    @classmethod
    def of(cls, rows: list[list[str]]) -> _Shape:
        votes: Counter[tuple[int, int]] = Counter()
        for row in reversed(sample := sampled(rows)):
            if values := sum(map(is_value, row)):
                votes[len(trimmed(row)), len(row)] += 100 * values // len(trimmed(row)) + values
        if not votes:
            raise ValueError("holds no numbers")
        (filled, cells), _ = votes.most_common(1)[0]
        usual = [row for row in sample if len(trimmed(row)) == filled and any(map(is_value, row))]
        counts = np.array([[*map(is_value, row[:filled])] for row in usual]).sum(axis=0)
        return cls(filled, cells, np.flatnonzero(2 * counts >= counts.max()).tolist())

    def fits(self, row: list[str]) -> bool:
        return len(row) >= self.filled and not any(row[self.cells :])

    def _deciding(self, row: list[str]) -> list[str]:
        return [row[place] for place in self.value_columns if place < len(row) and row[place]]

    def is_clean(self, row: list[str]) -> bool:
        cells = self._deciding(row)
        if _is_a_count(row) or _is_span(row, self):
            return False
        return self.fits(row) and bool(cells) and all(map(is_value, cells))

    def is_like_a_row(self, row: list[str]) -> bool:
        """A faulty row must not pass for a title or a footer."""
        cells, is_labelled = self._deciding(row), 0 not in self.value_columns
        if _is_a_count(row):
            return False
        if is_labelled and self.fits(row) and all(map(STARTS_AS_NUMBER.match, cells)):
            return bool(cells) or not re.search(r"[:\s]", row[0])  # or it is a padded title
        is_prose = 2 * sum(map(is_value, row)) < len(trimmed(row)) and not self.fits(row)
        if not cells or is_prose:
            return False
        if len(cells) == 1 and self.filled > 12:
            return False  # the missing-value mark under a year to a row
        if len(trimmed(row)) == 1 and _SPOILT_NUMBER.fullmatch(row[0]):
            return True
        starts_well = STARTS_AS_NUMBER.match(cells[0]) or is_value(cells[0])
        return bool(starts_well) and 2 * sum(map(is_value, cells)) >= len(cells)


def _is_a_count(row: list[str]) -> bool:
    """The header that pandas gives columns without names, or months."""
    first = len(row) == 13 and row[1] == "1"
    return len(row) > 1 and row == ["", *map(str, range(first, first + len(row) - 1))]


def _names_by_numbers(row: list[str], below: list[str]) -> bool:
    """Whether a labelled row, such as site,2019,2020, is the header of the rows below."""
    if len(names := trimmed(row)[1:]) < 2 or is_value(row[0]) or not all(map(str.isdecimal, names)):
        return False
    numbers = [*map(int, names)]
    are_years = all(1600 <= number < 2200 for number in numbers)
    is_unlike = not any(cell.isdecimal() and len(cell) == 4 for cell in below[1:])
    return numbers == sorted({*numbers}) and are_years and is_unlike


def _is_a_title(first: int, second: int, rows: dict[int, list[str]], shape: _Shape) -> bool:
    """Whether a line such as "Experiment 3" has a header between it and the next row."""
    between = [rows[line] for line in range(first + 1, second) if line in rows]
    has_header = any(
        shape.fits(row) and all(row) and not any(map(is_value, row)) for row in between
    )
    return has_header and not is_value(rows[first][0])


def _filled(lines: Sequence[str]) -> dict[int, str]:
    """By their numbers."""
    filled = {n: line for n, line in enumerate(lines, 1) if not _FILLER.fullmatch(line)}
    if sum('"' in line for line in filled.values()) <= 1:
        empty = {n: "NA" for n, line in enumerate(lines, 1) if line == '""'}  # pandas' lone cell
        return dict(sorted((filled | empty).items()))
    return filled


def _rows(
    lines: dict[int, str], wanted: Sequence[Name], may_be_typed: bool
) -> tuple[dict[int, list[str]], str]:
    """Also their separator."""
    lines = {n: _REMARK.sub("", line) if "#" in line else line for n, line in lines.items()}
    if 2 not in wanted and has_decimal_commas([*lines.values()], wanted, may_be_typed):
        return {n: [line.strip()] for n, line in lines.items()}, " "
    separator = find_separator([*lines.values()])
    return split_all(lines, separator), separator


def find_table(lines: Sequence[str], wanted: Sequence[Name], may_be_typed: bool = False) -> Table:
    """The `wanted` columns help to tell the header from a title or a row of units.

    Only where it `may_be_typed` is 3,14 one number without a header to say so.
    """
    filled = _filled(lines)
    comments = {n: line.lstrip("# \t") for n, line in filled.items() if COMMENT.match(line)}
    plain = {n: line for n, line in filled.items() if n not in comments}
    rows, separator = _rows(plain, wanted, may_be_typed)
    shape = _Shape.of([*rows.values()])
    first = next((n for n, row in rows.items() if shape.is_clean(row)), None)
    if first is None:
        raise ValueError("has no row of numbers")
    second = next((n for n, row in rows.items() if n > first and shape.is_clean(row)), None)
    numbered = first if second and _names_by_numbers(rows[first], rows[second]) else None
    if second and (numbered or _is_a_title(first, second, rows, shape)):
        first = second
    last = next(n for n, row in reversed(rows.items()) if n == first or shape.is_like_a_row(row))
    above = {n: rows.get(n) or split(comments[n], separator) for n in filled if n < first}
    top = itertools.islice((row for n, row in rows.items() if first <= n <= last), SAMPLE)
    is_counted = last > first and all(row[0] == str(n) for n, row in enumerate(top, 1))
    if shape.cells == 1 and any(isinstance(name, str) for name in wanted):  # with spaces, then
        above = {n: [" ".join(row)] for n, row in above.items()}
    start, header = _header(above, shape, is_counted, wanted)
    if numbered and not header:
        start, header = numbered, trimmed(rows[numbered])
    if separator != " " and (line := max(above, default=0)) > start and line in rows:
        _check_is_no_header(line, trimmed(rows[line]), shape, wanted)
    body = {
        n: row
        for n, row in rows.items()
        if start < n <= last
        and (n >= first or _may_be_first(row, shape, bool(header)))
        and row != above.get(start)
    }
    notes = [line for n, line in filled.items() if n not in body]
    width = len(header) or max(len(trimmed(row)) for row in body.values() if shape.fits(row))
    return Table(header, body, width, separator, notes)


def _may_be_first(row: list[str], shape: _Shape, is_under_header: bool) -> bool:
    """A row above the first sound one is faulty, or else a title or units."""
    ends_in_number = is_under_header and to_number(row[-1]) is not None
    return (shape.is_like_a_row(row) or ends_in_number) and not _is_span(row, shape)


def _is_span(row: list[str], shape: _Shape) -> bool:
    """The first and last year, above a table with a year to a row."""
    years = trimmed(row)
    return shape.filled > 12 and len(years) == 2 and all(re.fullmatch(r"\d{4}", x) for x in years)


def _header(
    above: dict[int, list[str]], shape: _Shape, is_counted: bool, wanted: Sequence[Name]
) -> tuple[int, list[str]]:
    """Its line and its names, or 0 and none."""
    known = TIME_NAMES | {loosely(str(name)) for name in wanted}
    best: tuple[int, int, list[str]] = (0, 0, [])
    for line, row in above.items():
        if not (names := trimmed(row)) or shape.is_like_a_row(row):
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
