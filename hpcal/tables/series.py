"""Series of values with their dates, from a table, a netCDF file or a .npy file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.tables import arrays
from hpcal.tables.cells import loosely, read_lines, to_number
from hpcal.tables.dates import Dates, find_dates, month_number, whole_numbers, year_column
from hpcal.tables.layout import Table, find_table
from hpcal.tables.names import SEASONS, Name, choose

LARGEST_TEXT = 50_000_000  # bytes
_NUMBER = r"[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?"
_DECLARED_MARK = re.compile(
    rf"(?:missing|fill|no.?data)[ _]?(?:values?|data|flag)?(?: is| are)?[ :=]+"
    rf"(?=-|9|1\S*e)({_NUMBER})"
    rf"|^[\s\"]*((?=-|9){_NUMBER})[\s,;\"]*$",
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
        return Series(values[None, :, None], "the array")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError('is a spreadsheet: save it as "CSV UTF-8"')
    table = find_table(read_lines(path, LARGEST_TEXT), columns)
    series = _year_to_a_row(table, columns) or _time_to_a_row(table, columns, date_format)
    declared = (match for line in table.notes for match in _DECLARED_MARK.findall(line))
    return replace(series, marks=[float("".join(match).replace(",", ".")) for match in declared])


def _year_to_a_row(table: Table, wanted: Sequence[Name]) -> Series | None:
    """Its one series needs no name, but a month's column may be asked for."""
    if table.width < 13 or (year := year_column(table)) is None:
        return None
    named = {month_number(name): column for column, name in enumerate(table.header)}
    if all(month in named for month in range(12)):
        columns = [named[month] for month in range(12)]
    elif table.width == 13 and not year and (not table.header or _names_months(table.header)):
        columns = [*range(1, 13)]
    else:
        return None
    header = [*map(loosely, table.header)]
    if any(isinstance(name, int) or loosely(name) in header for name in wanted):
        return None
    last = max(table.rows)
    table = replace(table, rows=table.rows | {last: table.rows[last] + [""] * table.width})
    months = 12 * whole_numbers(table, year, "a year", range(100_000))[:, None] + np.arange(12)
    dates = replace(Dates.of_months(months.ravel()), are_seasons=SEASONS[0] in header)
    lines = np.repeat([*table.rows], 12).tolist()
    return Series(table.numbers(columns).reshape(1, -1, 1), "its one series", dates, lines=lines)


def _names_months(header: list[str]) -> bool:
    """In another language, many begin as in English."""
    return sum(month_number(name[:3]) == month for month, name in enumerate(header[1:])) >= 6


def _time_to_a_row(table: Table, wanted: Sequence[Name], date_format: str | None) -> Series:
    dates, times = find_dates(table, date_format)
    asked = {loosely(str(name)) for name in wanted}
    times = [c for c in times if not (table.header and loosely(table.header[c]) in asked)]
    choices = table.choices(wanted, times)
    if len(table.rows) == 1 and not (wanted or dates):
        columns = [*choices.values()]
    else:
        columns = choose(choices, wanted, "observations.column")
    names = {column: name for name, column in choices.items()}
    name = ", ".join(f"column {names[column]}" for column in columns)
    values = table.numbers(columns)
    if times and not dates:
        values = values[_in_order(table, times)]
    return Series(values.T[:, :, None], name, dates, bool(times), [*table.rows])


def _in_order(table: Table, times: list[int]) -> Any:
    """A table with its latest row first is turned over."""
    numbers = [to_number(cell.replace(",", ".")) for cell in table.cells(times[0]).values()]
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
        for time in dataset.variables.values():
            is_time = " since " in str(time.attrs.get("units", "")).lower()
            if is_time and time.ndim == 1 and time.dims[0] in dimensions:
                values = np.moveaxis(values, 1 + dimensions.index(time.dims[0]), 1)
                dates = _netcdf_dates(time, dataset.variables.get(time.attrs.get("bounds")))
                return Series(values.reshape(*values.shape[:2], -1), name, dates)
        return Series(values.reshape(len(values), -1, 1), name, has_times="time" in dimensions)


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
    except (ValueError, OverflowError):
        raise ValueError(f"cannot read times in {units!r} of the calendar {calendar}") from None
    days = [t.day + (3600 * t.hour + 60 * t.minute + t.second) / 86400 for t in times]
    return Dates(np.array([12 * t.year + t.month - 1 for t in times]), np.array(days))
