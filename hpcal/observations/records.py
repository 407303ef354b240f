"""Monthly records, read from NOAA CPC's tables of Niño indices."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import BadInput, suggestion

LARGEST_FILE = 50_000_000  # bytes
MISSING_BEYOND = 90  # no sea temperature comes near it, and the marks -99.9, -999 and 9999 pass it
_HEADER = re.compile(r"\W*(?:YR|YEAR)\"?([\s,;|]+)\"?MON(?:TH)?\b", re.IGNORECASE)


@dataclass(frozen=True)
class Period:
    start: int  # months since January of the year 0
    months: int


def month_name(month: int) -> str:
    return f"{month // 12}-{month % 12 + 1:02}"


def read_cpc_table(
    path: Path, column: str | None, start: int | None, end: int | None
) -> tuple[Period, Floats]:
    """One column, from `start` to `end`, or else over all the months that have values."""
    if path.stat().st_size > LARGEST_FILE:
        raise BadInput(f"{path} is over the limit of {LARGEST_FILE // 10**6} MB")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    header = next(
        ((n, found) for n, line in enumerate(lines) if (found := _HEADER.match(line))), None
    )
    if header is None:
        raise BadInput(f"{path} is not a monthly table: no line of its text starts with YR and MON")
    separator = header[1][1].strip() or None

    def cells(line: str, width: int = 0) -> list[str]:
        """Spreadsheets add empty cells on the right."""
        found = [cell.strip(' \t"\0') for cell in line.split(separator)]
        while len(found) > width and not found[-1]:
            found.pop()
        return found

    names = cells(lines[header[0]])
    index = _column_index(path, names, column)
    series: dict[int, float] = {}
    for number, line in enumerate(lines[header[0] + 1 :], header[0] + 2):
        if not re.match(r'\s*"?\d', line):
            continue
        month, value = _parse_row(
            cells(line, len(names)), len(names), index, f"{path}, line {number}"
        )
        if month in series:
            raise BadInput(f"{path}, line {number}: {month_name(month)} comes twice")
        series[month] = value
    return _within(path, series, start, end)


def _column_index(path: Path, names: list[str], column: str | None) -> int:
    """A region's name stands for its anomaly, which is the column called ANOM after it."""
    choices: dict[str, int] = {}
    for index, name in enumerate(names[2:], 2):
        if name.upper() == "ANOM" and index > 2:
            region = names[index - 1]
            choices |= {region: index, f"{region} total": index - 1}
        else:
            choices[name] = index

    def key(name: str) -> str:
        return re.sub(r"[\s._-]", "", name.lower().replace("ñ", "n"))

    if column is None and len(choices) == 1:
        return 2
    if column is None:
        raise BadInput(f"observations.column is missing; {path} has {', '.join(choices)}")
    for name, index in choices.items():
        if key(name) == key(column):
            return index
    raise BadInput(f"{path} has no column {column!r}; {suggestion(column, choices)}")


def _parse_row(cells: list[str], width: int, index: int, place: str) -> tuple[int, float]:
    if len(cells) != width:
        raise BadInput(f"{place}: {len(cells)} values under {width} column names")
    try:
        year, month, value = (
            float(cells[i].replace(",", ".").replace("−", "-") or "nan") for i in (0, 1, index)
        )
    except ValueError as error:
        raise BadInput(f"{place}: {error}") from None
    if not year.is_integer() or month not in range(1, 13):
        raise BadInput(f"{place}: {cells[0]} {cells[1]} is not a year and a month")
    return int(12 * year + month - 1), value


def _within(
    path: Path, series: dict[int, float], start: int | None, end: int | None
) -> tuple[Period, Floats]:
    known = {month: value for month, value in series.items() if abs(value) < MISSING_BEYOND}
    if not known:
        raise BadInput(f"{path} has no values in that column")
    start, end = min(known) if start is None else start, max(known) if end is None else end
    months = range(start, max(start, end) + 1)
    if (gap := next((month for month in months if month not in known), None)) is not None:
        raise BadInput(
            f"{path} has no value for {month_name(gap)}; choose a period without gaps within "
            f"{month_name(min(known))}..{month_name(max(known))} by observations.start and end"
        )
    return Period(start, len(months)), np.array([known[month] for month in months])
