"""Square matrices, read from .npy files and from text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcal.tables.arrays import is_npy, map_npy
from hpcal.tables.cells import COMMENT, number_like, read_lines, split, with_decimal_points

MOST_ROWS = 5000
LARGEST_TEXT = 150_000_000  # bytes; numpy.savetxt writes 2,000 rows in 104 MB
_LONGEST_LINE = 100 * MOST_ROWS  # characters


def read_matrix(path: Path) -> NDArray[Any]:
    return map_npy(path) if is_npy(path) else _read_text(path)


def _filled_lines(path: Path) -> dict[int, str]:
    """By their numbers, without comments."""
    lines = {}
    for number, line in enumerate(read_lines(path, LARGEST_TEXT), 1):
        filled = line.rstrip("\t ,;")  # spreadsheets add empty cells, and rows of them
        if filled.strip() and not COMMENT.match(filled):
            lines[number] = filled
        if len(lines) > MOST_ROWS + 1 or len(filled) > _LONGEST_LINE:
            raise ValueError(f"over the limit of {MOST_ROWS} rows and columns")
    if not lines:
        raise ValueError("holds no numbers")
    return lines


def _read_text(path: Path) -> NDArray[Any]:
    lines = _filled_lines(path)
    separator = next((mark for mark in ";\t," if mark in lines[max(lines)]), None)
    has_header, has_labels = _find_labels(list(lines.values()), separator)
    if has_header:
        del lines[min(lines)]
    rows = list(lines.values()) if separator == "," else with_decimal_points(lines, separator)
    try:
        table = _table(rows, separator, converters={0: lambda label: 0} if has_labels else None)
    except ValueError as error:
        fault = _first_fault(dict(zip(lines, rows, strict=True)), separator, has_labels)
        raise ValueError(fault or str(error)) from None
    return table[:, has_labels:]


def _table(rows: Sequence[str], separator: str | None, **options: Any) -> NDArray[Any]:
    return np.loadtxt(rows, delimiter=separator, quotechar='"', comments=None, ndmin=2, **options)


def _cells(row: str, separator: str | None) -> list[str]:
    return split(row, separator or " ")


def _are_labels(cells: Sequence[str]) -> bool:
    """Names, or a count from 0 or 1. Any other numbers may be part of the matrix."""
    counts = [[str(n) for n in range(first, first + len(cells))] for first in (0, 1)]
    return cells in counts or all(number_like(cell) is None for cell in cells)


def _are_coordinates(cells: Sequence[str]) -> bool:
    numbers = np.array([number_like(cell) for cell in cells], float)
    return len(cells) > 2 and bool((numbers[1:] > numbers[:-1]).all())


def _find_labels(rows: Sequence[str], separator: str | None) -> tuple[bool, bool]:
    """Whether a header, and a column of labels, are what makes the rest square."""
    first, width = _cells(rows[0], separator), len(_cells(rows[-1], separator))
    if len(rows) == width > 1:
        # The corner is empty or a name, as pandas has it, or left out, as R has it.
        corner, header = first[: -(width - 1)], first[-(width - 1) :]
        has_both = (
            len(first) in (width - 1, width)
            and all(number_like(cell) is None for cell in corner)
            and (_are_labels(header) or _are_coordinates(header))
        )
        return has_both, has_both
    if len(rows) == width - 1:
        return False, _are_labels([_cells(row, separator)[0] for row in rows])
    return len(rows) == width + 1 and _are_labels(first), False


def _first_fault(lines: dict[int, str], separator: str | None, has_labels: bool) -> str | None:
    """By the file's own line numbers, which NumPy's message lacks."""
    width = len(_cells(lines[max(lines)], separator))
    for number, row in lines.items():
        cells = _cells(row, separator)
        for column, cell in enumerate(cells[has_labels:], 1 + has_labels):
            if number_like(cell) is None:
                return (
                    f"line {number}, column {column}: {cell!r:.40} is not a number. The file "
                    "should hold a square matrix, with at most a header, row labels and # comments"
                )
        if len(cells) != width:
            return f"line {number} has {len(cells)} entries, and line {max(lines)} has {width}"
    return None
