"""Tables of runs, as CSV: the parameters of each, and its outputs once it has been made."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcal.arrays import Floats, Integers
from hpcal.job.plans import MOST_DESIGNED
from hpcal.store.files import replacing
from hpcal.tables.cells import (
    COMMENT,
    LABELS,
    listed,
    read_lines,
    reading,
    split,
    split_all,
    to_number,
    with_decimal_points,
)
from hpcal.tables.marks import FILL_VALUES, MISSING_TEXT, are_among

LARGEST_TEXT = 150_000_000  # bytes
MOST_TITLE_LINES = 50
_EMPTY = {"", "na"}  # R writes an empty cell as NA
_FAILED = re.compile(r"fail(ed|ure)?|[+-]?(nan|inf(inity)?)|\*+|#[a-z/0]+[!?]?")
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Columns:
    """What a job expects of a table."""

    parameters: list[str]
    outputs: list[str]  # empty if only a run can tell how many
    are_named: bool  # by the job, so that their order is no guide
    fixed: dict[str, float] = field(default_factory=dict)
    gaps: frozenset[int] = frozenset()  # the outputs that a run may lack


@dataclass(frozen=True)
class Table:
    """The rows that have a result."""

    path: Path
    lines: Integers
    theta: Floats  # (n, p)
    outputs: Floats  # (n, values); all NaN for a failed run
    remarks: list[str]


def as_cell(text: str) -> str:
    """A spreadsheet would take some texts for formulas."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA) else text


def write_table(path: Path, columns: Columns, numbers: Sequence[int], theta: Floats) -> None:
    """With empty cells for the outputs."""
    label = next(name for name in ("run", "member") if name not in map(key_of, columns.parameters))
    header = [label, *columns.parameters, *columns.outputs]
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(as_cell, header))
        for number, row in zip(numbers, theta.tolist(), strict=True):
            writer.writerow([number, *row, *[""] * len(columns.outputs)])


def read_table(path: Path, columns: Columns) -> Table:
    with reading(path):
        return _parsed(path, read_lines(path, LARGEST_TEXT), columns)


def columns_called(lines: list[str], names: list[str], most: int) -> Floats:
    """(rows, names), from a table that may have any others. Raises ValueError."""
    separator, header, rows = _cells(lines, names, most)
    return _numbers(rows, header, [place_of(name, header) for name in names], len(names), separator)


def _cells(
    lines: list[str], names: list[str], most: int
) -> tuple[str, list[str], dict[int, list[str]]]:
    """The separator, the header, and the rows by their lines."""
    start, separator, header = _header(lines, names)
    filled = {
        number: line
        for number, line in enumerate(lines[start:], start + 1)
        if line.strip(' \t,;"') and not COMMENT.match(line)
    }
    if len(filled) > most:
        raise ValueError(f"over the limit of {most} runs")
    rows = {line: row for line, row in split_all(filled, separator).items() if row != header}
    header = [""] * _has_row_names(header, [*rows.values()]) + header
    for line, row in rows.items():
        if any(row[len(header) :]):
            raise ValueError(f"line {line} has {len(row)} cells, and the header {len(header)}")
        row += [""] * (len(header) - len(row))
    return separator, header, rows


def _parsed(path: Path, lines: list[str], columns: Columns) -> Table:
    separator, header, rows = _cells(lines, columns.parameters, MOST_DESIGNED)
    (places, remarks), count = _places(header, columns), len(columns.parameters)
    made = {n: row for n, row in rows.items() if {row[i].lower() for i in places[count:]} - _EMPTY}
    fixed = {key_of(name): value for name, value in columns.fixed.items()}
    held = [i for i, name in enumerate(header) if key_of(name) in fixed and i not in places]
    for row in made.values():
        for place in (places[count + gap] for gap in columns.gaps):
            row[place] = f"{FILL_VALUES[0]:g}" if MISSING_TEXT.fullmatch(row[place]) else row[place]
    numbers = _numbers(made, header, held + places, len(held) + count, separator)
    values, theta, outputs = np.split(numbers, [len(held), len(held) + count], axis=1)
    for line, row in zip(made, values, strict=True):
        for name, value in zip((header[place] for place in held), row, strict=True):
            if not np.isclose(value, fixed[key_of(name)], 1e-5, 0):
                raise ValueError(
                    f"line {line}: {name} is {value:g}, "
                    f"and the job holds it at {fixed[key_of(name)]:g}"
                )
    outputs[are_among(outputs, FILL_VALUES)] = np.nan
    outputs[np.isnan(np.delete(outputs, [*columns.gaps], axis=1)).any(axis=1)] = np.nan
    return Table(path, np.array([*made], int), theta, outputs, remarks)


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """As R writes them, with no name for their column. Any other extra cell would shift the row."""
    is_counted = len(rows) > 1 and all(row[0] == str(count) for count, row in enumerate(rows, 1))
    is_wider = all(len(row) == len(header) + 1 for row in rows)
    return is_counted and is_wider and key_of(header[0]) not in LABELS


def key_of(name: str) -> str:
    return name.strip().removeprefix("'").casefold()


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[+-]?[\d.,]+([ed][+-]?\d+)?", cell.lower()))


def _header(lines: list[str], parameters: list[str]) -> tuple[int, str, list[str]]:
    """The last line above the numbers that names every parameter: a title may do so too."""
    wanted, found, nearest = {*map(key_of, parameters)}, None, set[str]()
    for number, line in enumerate(lines[:MOST_TITLE_LINES], 1):
        text = re.sub(r"^\s*#\s*(?=[^\s,;])", "", line)
        if found and text != line and found[1] != " ":
            continue  # a comment below the header
        splits = {separator: split(text, separator) for separator in " ,\t;"}
        shared = {separator: wanted & {*map(key_of, cells)} for separator, cells in splits.items()}
        nearest = max(nearest, *shared.values(), key=len)
        if fitting := [separator for separator in splits if shared[separator] == wanted]:
            found = number, fitting[-1], splits[fitting[-1]]
        elif found and text == line and sum(map(_is_number, splits[found[1]])) >= len(wanted):
            break
    if not found:
        missing = ", ".join(name for name in parameters if key_of(name) not in nearest)
        raise ValueError(f"no header has a column for each parameter; it lacks {missing}")
    return found


def place_of(name: str, header: list[str]) -> int:
    """In any letter case, unless several columns differ only in that."""
    if len(places := [i for i, cell in enumerate(header) if key_of(cell) == key_of(name)]) == 1:
        return places[0]
    if header.count(name) != 1:
        raise ValueError(f"{len(places)} columns are called {name}")
    return header.index(name)


def _places(header: list[str], columns: Columns) -> tuple[list[int], list[str]]:
    """Of the parameters and then the outputs, and what the user should know of that choice."""
    keys = Counter(map(key_of, header))
    first = {key_of(name): place for place, name in reversed([*enumerate(header)])}

    def own_place(name: str) -> int:
        return first[key_of(name)] if keys[key_of(name)] == 1 else place_of(name, header)

    places = [*map(own_place, columns.parameters)]
    skipped = LABELS | {*map(key_of, columns.fixed)}
    others = [i for i, name in enumerate(header) if i not in places and key_of(name) not in skipped]
    missing = [name for name in columns.outputs if key_of(name) not in keys]
    if columns.outputs and not missing:
        places += map(own_place, columns.outputs)
        if len({*places}) < len(places):
            raise ValueError("an output and a parameter differ only in case, and share a column")
        unused = [header[place] for place in sorted({*others} - {*places})]
        return places, [f"these columns were not read: {listed(unused)}"] * bool(unused)
    if columns.are_named:
        raise ValueError(f"there is no column for {listed(missing)}")
    found = [header[place] for place in others]
    if not found or len(found) != len(columns.outputs or found):
        raise ValueError(
            f"a run has {len(columns.outputs) or 'some'} outputs, and there are {len(found)} "
            f"columns beside the parameters: {listed(found) or 'none'}"
        )
    due = {key_of(name): place for place, name in enumerate(columns.outputs)}
    for place, name in enumerate(found):
        if due.get(key_of(name), place) != place:
            raise ValueError(f"{name} is out of order, and there is no column {listed(missing)}")
    return places + others, [f"the outputs were read in this order: {listed(found)}"]


def _numbers(
    rows: dict[int, list[str]],
    header: list[str],
    places: list[int],
    parameters: int,
    separator: str,
) -> Floats:
    """At those places, of which the first are parameters and the others outputs."""
    names = [header[place] for place in places]
    texts = {line: "\n".join(row[place] for place in places).lower() for line, row in rows.items()}
    joined = with_decimal_points(texts, separator)
    numbers = np.full((len(rows), len(names)), np.nan)
    for values, line, text in zip(numbers, rows, joined, strict=True):
        cells = text.split("\n")
        has_failed = any(map(_FAILED.fullmatch, cells[parameters:]))
        for place, cell in enumerate(cells[: parameters if has_failed else None]):
            values[place] = to_number(cell)
            if not np.isfinite(values[place]):
                hint = "; write `failed` for a run that failed" * (place >= parameters)
                found = "is empty" if cell in _EMPTY else f"holds {cell!r:.40}, which is no number"
                raise ValueError(f"line {line}: {names[place]} {found}{hint}")
    return numbers
