"""Series of values with their dates, from a table, a netCDF file or a .npy file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.tables import arrays
from hpcal.tables.cells import listed, loosely, number_like, read_lines
from hpcal.tables.dates import Dates, month_number, of_years
from hpcal.tables.layout import find_table
from hpcal.tables.names import SEASONS, TIME_NAMES, Name, choose
from hpcal.tables.table import Table
from hpcal.tables.time_columns import TimeColumns, year_column, years_in

LARGEST_TEXT = 50_000_000  # bytes
# A small positive number after "missing values" would be their count.
_MARK = r"(?:-\d+|\d{3,}|9+(?=\.9)|\d(?=[.\d]*e))(?:[.,]\d+)?(?:e[-+]?\d+)?"
_DECLARED_MARK = re.compile(
    r"(?:missing|fill|no.?data)[ _]?(?:values?|data|flag)?"
    rf"(?: is| are)?(?: (?:denoted|marked|indicated|shown|given) (?:by|as|with))?[ :=]+({_MARK})"
    rf"|(?<![\w.])({_MARK}) *(?:=|is|means|denotes|indicates) *missing"
    rf"|^[\s\"]*((?=-|9){_MARK})[\s,;\"]*$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Series:
    values: Floats  # (columns, times, places); numbers that mark missing values are still there
    name: str
    dates: Dates | None = None
    has_times: bool = False  # that are no dates
    lines: list[int] = field(default_factory=list)
    marks: list[float] = field(default_factory=list)  # that the file declares


def read_series(path: Path, columns: Sequence[Name], date_format: str | None) -> Series:
    if arrays.is_netcdf(path):
        return _from_netcdf(path, columns)
    if arrays.is_npy(path):
        values = arrays.read_npy(path, columns, "observations.column")
        return Series(values.reshape(1, -1, 1), "the array")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError('is a spreadsheet: save it as "CSV UTF-8"')
    table = find_table(read_lines(path, LARGEST_TEXT), columns, may_be_typed=True)
    series = _year_to_a_row(table, columns) or _time_to_a_row(table, columns, date_format)
    declared = (match for line in table.notes for match in _DECLARED_MARK.findall(line))
    return replace(series, marks=[float("".join(match).replace(",", ".")) for match in declared])


def _year_to_a_row(table: Table, wanted: Sequence[Name]) -> Series | None:
    """Its one series needs no name, but a month's column may be asked for."""
    if table.width < 13 or (year := year_column(table)) is None:
        return None
    if not (columns := _month_columns(table, year)):
        return None
    header = [*map(loosely, table.header)]
    if any(isinstance(name, int) or loosely(name) in header for name in wanted):
        return None
    last = max(table.rows)
    table = replace(table, rows=table.rows | {last: table.rows[last] + [""] * table.width})
    months = 12 * years_in(table, year)[:, None] + np.arange(12)
    dates = replace(
        Dates.of_months(months.ravel()),
        are_seasons=bool(header) and header[columns[0]] == SEASONS[0],
    )
    lines = np.repeat([*table.rows], 12).tolist()
    return Series(table.numbers(columns).reshape(1, -1, 1), "its one series", dates, lines=lines)


def _month_columns(table: Table, year: int) -> list[int]:
    """From January to December. Further columns may hold the means of seasons, or of the year."""
    for wants_seasons in False, True:
        named = {
            month_number(name): column
            for column, name in enumerate(table.header)
            if (name.lower() in SEASONS) == wants_seasons
        }
        if all(month in named for month in range(12)):
            columns = [named[month] for month in range(12)]
            if np.sum(np.diff(columns) != 1) == 1:
                raise ValueError(
                    "its rows do not begin with January, so each month's year is unclear"
                )
            return columns
    if year or (table.header and not _names_months(table.header)):
        return []
    return [*range(1, 13)] if table.width == 13 or _ends_with_the_year(table) else []


def _ends_with_the_year(table: Table) -> bool:
    if table.width != 14:
        return False
    rows = np.array([[number_like(c) for c in row[1:14]] for row in table.sample], float)
    totals, slack = rows[:, :12].sum(axis=1), rows[:, :12].std(axis=1) / 10
    return any(np.mean(np.abs(totals - n * rows[:, 12]) <= 12 * slack) > 0.7 for n in (1, 12))


def _names_months(header: list[str]) -> bool:
    """In another language, many begin as in English."""
    return sum(month_number(name[:3]) == month for month, name in enumerate(header[1:])) >= 6


def _time_to_a_row(table: Table, wanted: Sequence[Name], date_format: str | None) -> Series:
    finder = TimeColumns(table, wanted)
    dates, times = finder.dates(date_format), finder.taken
    choices = table.choices(wanted, times)
    if len(table.rows) == 1 and not (wanted or dates):
        columns = [*choices.values()]
    else:
        columns = choose(choices, wanted, "observations.column")
    names = {column: name for name, column in choices.items()}
    name = f"column{'s' * (len(columns) > 1)} {listed([str(names[c]) for c in columns])}"
    _check_first_row(table)
    values = table.numbers(columns)
    if times and not dates:
        values = values[_in_order(table, times)]
    return Series(values.T[:, :, None], name, dates, bool(times), [*table.rows])


def _check_first_row(table: Table) -> None:
    (line, first), others = next(iter(table.rows.items())), table.sample[1:]
    is_count = not table.header and first == [*map(str, range(table.width))]
    if is_count and others and all(re.search(r"[.,]", cell) for row in others for cell in row):
        raise ValueError(f"line {line} may be values, or pandas' header: name the columns")


def _in_order(table: Table, times: list[int]) -> Any:
    """A table with its latest row first is turned over."""
    numbers = [number_like(cell) for cell in table.cells(times[0]).values()]
    return slice(None, None, -1 if (np.diff(np.array(numbers, float)) < 0).all() else 1)


def _from_netcdf(path: Path, wanted: Sequence[Name]) -> Series:
    import xarray

    with arrays.opened_netcdf(path) as file:
        variables = arrays.chosen_variables(file, wanted, "observations.variable")
        name = ", ".join(f"variable {variable.name}" for variable in variables)
        if len({variable.dimensions for variable in variables}) > 1:
            raise ValueError("these variables differ in their dimensions")
        dimensions, group = variables[0].dimensions, variables[0].group()
        values = np.array([arrays.values_of(variable) for variable in variables])
        store = xarray.backends.NetCDF4DataStore(group, autoclose=False)
        dataset = xarray.open_dataset(store, decode_times=False, decode_timedelta=False)
        if not values.size:
            raise ValueError(f"{name} is empty")
        along = {
            str(k): v
            for k, v in dataset.variables.items()
            if v.ndim == 1 and v.dims[0] in dimensions
        }
        for key in sorted(along, key=lambda key: (key not in dimensions, key.lower() != "time")):
            time, dates = along[key], None
            if " since " in str(time.attrs.get("units", "")).lower():
                dates = _netcdf_dates(time, dataset.variables.get(time.attrs.get("bounds")))
            elif key.lower() in TIME_NAMES and _are_years(time.values):
                dates = of_years(time.values.astype(float))
            if dates:
                values = np.moveaxis(values, 1 + dimensions.index(time.dims[0]), 1)
                return Series(values.reshape(*values.shape[:2], -1), name, dates)
        has_times = bool({*map(str.lower, dimensions)} & TIME_NAMES)
        return Series(values.reshape(len(values), -1, 1), name, has_times=has_times)


def _are_years(times: Any) -> bool:
    is_plausible = times.dtype.kind in "fiu" and ((times >= 1600) & (times < 2400)).all()
    return bool(is_plausible) and len(np.unique(times)) == len(times)


def _netcdf_dates(time: Any, bounds: Any) -> Dates:
    """The middle of the bounds, since some models stamp a month's mean with the month's end."""
    import xarray

    numbers = (time if bounds is None else bounds).values.reshape(len(time), -1).mean(axis=1)
    if not np.isfinite(numbers).all():
        raise ValueError("some of its times are missing")
    units, calendar = time.attrs["units"], time.attrs.get("calendar", "standard").lower()
    if since := re.match(r"(month|year)s? since (\d+)-(\d+)", units.lower()):  # CF leaves these out
        elapsed = numbers * (12 if since[1] == "year" else 1)
        return Dates.of_months(12 * int(since[2]) + int(since[3]) - 1 + np.floor(elapsed + 0.2))
    stamps = xarray.Variable("time", numbers, {"units": units, "calendar": calendar})
    try:
        times = xarray.coders.CFDatetimeCoder(use_cftime=True).decode(stamps).values
    except ValueError, OverflowError:
        raise ValueError(f"cannot read times in {units!r} of the calendar {calendar}") from None
    days = [t.day + (3600 * t.hour + 60 * t.minute + t.second) / 86400 for t in times]
    return Dates(np.array([12 * t.year + t.month - 1 for t in times]), np.array(days))
