"""Square matrices, read from .npy files and from text."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_ROWS = 5000
LARGEST_TEXT = 150_000_000  # bytes; numpy.savetxt writes 2,000 rows in 104 MB
_LONGEST_LINE = 100 * MOST_ROWS  # characters
_COMMENT = re.compile(r"\s*#(?![A-Z])")  # but not a spreadsheet's #DIV/0! or #N/A
_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2},\d{3}(?![\deE])")


def read_matrix(path: Path) -> NDArray[Any]:
    """Raises ValueError."""
    try:
        return _read_npy(path) if path.suffix.lower() == ".npy" else _read_text(path)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is neither UTF-8 text nor named .npy") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_npy(path: Path) -> NDArray[Any]:
    """Mapped, so that a matrix that is too large is refused unread."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"not an array of numbers as numpy.save writes it ({error})") from None


def _filled_lines(path: Path) -> dict[int, str]:
    """By their numbers, without comments."""
    if path.stat().st_size > LARGEST_TEXT:
        raise ValueError(f"over the limit of {LARGEST_TEXT // 10**6} MB for text; save it as .npy")
    lines = {}
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            filled = line.rstrip("\n\t ,;")  # spreadsheets add empty cells, and rows of them
            if filled.strip() and not _COMMENT.match(filled):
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
    rows = list(lines.values()) if separator == "," else with_decimal_points(lines)
    try:
        table = _table(rows, separator, converters={0: lambda label: 0} if has_labels else None)
    except ValueError as error:
        fault = _first_fault(dict(zip(lines, rows, strict=True)), separator, has_labels)
        raise ValueError(fault or str(error)) from None
    return table[:, has_labels:]


def _table(rows: Sequence[str], separator: str | None, **options: Any) -> NDArray[Any]:
    return np.loadtxt(rows, delimiter=separator, quotechar='"', comments=None, ndmin=2, **options)


def _cells(row: str, separator: str | None) -> list[str]:
    return [cell.strip() for cell in _table([row], separator, dtype=object)[0]]


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _are_labels(cells: Sequence[str]) -> bool:
    """Names, or a count from 0 or 1. Any other numbers may be part of the matrix."""
    counts = [[str(n) for n in range(first, first + len(cells))] for first in (0, 1)]
    return cells in counts or all(_number(cell) is None for cell in cells)


def _are_coordinates(cells: Sequence[str]) -> bool:
    numbers = np.array([_number(cell) for cell in cells], float)
    return len(cells) > 2 and bool((numbers[1:] > numbers[:-1]).all())


def _find_labels(rows: Sequence[str], separator: str | None) -> tuple[bool, bool]:
    """Whether a header, and a column of labels, are what makes the rest square."""
    first, width = _cells(rows[0], separator), len(_cells(rows[-1], separator))
    if len(rows) == width > 1:
        # The corner is empty or a name, as pandas has it, or left out, as R has it.
        corner, header = first[: -(width - 1)], first[-(width - 1) :]
        has_both = (
            len(first) in (width - 1, width)
            and all(_number(cell) is None for cell in corner)
            and (_are_labels(header) or _are_coordinates(header))
        )
        return has_both, has_both
    if len(rows) == width - 1:
        return False, _are_labels([_cells(row, separator)[0] for row in rows])
    return len(rows) == width + 1 and _are_labels(first), False


def with_decimal_points(lines: dict[int, str]) -> list[str]:
    """A comma that does not separate cells is a decimal comma, unless it may group thousands."""
    rows = list(lines.values())
    if not (with_commas := [number for number, row in lines.items() if "," in row]):
        return rows
    if any("." in row for row in rows) or not any("," in _THOUSANDS.sub("", row) for row in rows):
        raise ValueError(
            f"line {with_commas[0]}: a comma may mark decimals or thousands here; "
            "write the numbers with decimal points and without commas"
        )
    return [row.replace(",", ".") for row in rows]


def _first_fault(lines: dict[int, str], separator: str | None, has_labels: bool) -> str | None:
    """By the file's own line numbers, which NumPy's message lacks."""
    width = len(_cells(lines[max(lines)], separator))
    for number, row in lines.items():
        cells = _cells(row, separator)
        for column, cell in enumerate(cells[has_labels:], 1 + has_labels):
            if _number(cell) is None:
                return (
                    f"line {number}, column {column}: {cell!r:.40} is not a number. The file "
                    "should hold a square matrix, with at most a header, row labels and # comments"
                )
        if len(cells) != width:
            return f"line {number} has {len(cells)} entries, and line {max(lines)} has {width}"
    return None
