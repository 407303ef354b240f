"""Which columns of a table hold its times, and the dates in them."""

import datetime
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hpcal.arrays import Floats, Integers
from hpcal.tables import dates as spelling
from hpcal.tables import names
from hpcal.tables.cells import loosely, number_like
from hpcal.tables.dates import Dates, month_number
from hpcal.tables.names import Name
from hpcal.tables.table import Table

FULLNESS = 0.75  # of the months in its span, for a column to be taken for months by its contents


def _named(table: Table, keys: Collection[str]) -> int | None:
    return next((place for place, name in enumerate(table.header) if loosely(name) in keys), None)


def _first_columns(table: Table) -> range:
    """Where times are looked for by their contents. The first may only number the rows."""
    return range(min(3, table.width - 1))


def _matches(table: Table, column: int, pattern: str) -> bool:
    return all(re.fullmatch(pattern, row[column], re.IGNORECASE) for row in table.sample)


def year_column(table: Table) -> int | None:
    if (column := _named(table, names.YEAR_NAMES)) is not None:
        return column
    year = r"(1[6-9]|2[01])\d\d([.,]0+)?"
    return next((column for column in _first_columns(table) if _matches(table, column, year)), None)


def whole_numbers(table: Table, column: int, kind: str, allowed: range) -> Integers:
    numbers = table.numbers([column])[:, 0]
    for line, number in zip(table.rows, numbers.tolist(), strict=True):
        if not (number.is_integer() and int(number) in allowed):
            raise ValueError(f"line {line}: {table.rows[line][column]!r:.40} is not {kind}")
    return numbers.astype(int)


def years_in(table: Table, column: int) -> Integers:
    years = whole_numbers(table, column, "a year", range(100_000))
    if table.header and loosely(table.header[column]) == "yy" and years.max() < 100:
        today = datetime.date.today().year
        return today - (today - years) % 100
    return years


@dataclass
class TimeColumns:
    table: Table
    wanted: Sequence[Name]  # which hold values, whatever they are called

    def __post_init__(self) -> None:
        self.taken: list[int] = []  # that hold times, which may be no dates

    def _take(self, keys: set[str]) -> int | None:
        column = _named(self.table, keys - {loosely(str(name)) for name in self.wanted})
        self.taken += [] if column is None else [column]
        return column

    def dates(self, date_format: str | None) -> Dates | None:
        dates = self._days(date_format)
        if dates and not (dates.days % 1).any() and dates.step is None:
            return replace(dates, days=dates.days + self._time_of_day())
        return dates

    def _days(self, date_format: str | None) -> Dates | None:
        """Columns that are named for times come before any other that holds dates."""
        table = self.table
        date, year = self._take(names.DATE_NAMES), self._take(names.YEAR_NAMES)
        month = self._take(names.MONTH_NAMES - ({"mm"} if year is None else set()))
        day = self._take(names.DAY_NAMES if month is not None else {"day"})
        named, spelt = [*self.taken], [c for c in range(table.width) if self._is_spelt(c)]
        if date_format or {*named} & {*spelt}:
            return self._of_texts(
                [*(c for c in named if c in spelt), *named, *spelt, 0][0], date_format
            )
        if year is not None and month is not None:
            return self._of_parts(year, month, day)
        for column in named:
            if dates := self._of_numbers(column):
                return dates
        if spelt:
            return self._of_texts(spelt[0], None)
        if (year := year_column(table)) is not None and (
            guessed := self._guessed(year, month, day)
        ):
            return guessed
        if not named and _first_columns(table) and (dates := self._of_numbers(0)):
            return dates
        if date is not None and loosely(table.header[date]) != "time":
            return self._of_texts(date, None)
        if len(self.taken) == table.width:
            self.taken.clear()
        return None

    def _is_spelt(self, column: int) -> bool:
        sample = self.table.sample
        return 2 * sum(spelling.is_spelt(row[column]) for row in sample) > len(sample)

    def _of_texts(self, column: int, date_format: str | None) -> Dates:
        self.taken.append(column)
        return spelling.of_texts(self.table.cells(column), date_format)

    def _guessed(self, year: int, month: int | None, day: int | None) -> Dates | None:
        """A month's column, and then a day's, by their place and their contents."""
        table = self.table
        if month is not None:
            return self._of_parts(year, month, day)
        for month in sorted({year - 1, year + 1} & {*_first_columns(table)}, reverse=True):
            if table.header and not re.match(r"m(?!em|od)|$", loosely(table.header[month])):
                continue
            if any(month_number(row[month]) is None for row in table.sample):
                continue
            before, dates = [*self.taken], self._of_parts(year, month, day)
            months = np.unique(dates.months)
            if len(months) < len(dates.months) / 2 and self._may_hold_days(
                after := max(year, month) + 1
            ):
                dates = self._of_parts(year, month, after)
            is_full = len(months) >= FULLNESS * (np.ptp(months) + 1)
            if is_full and len(np.unique(dates.order)) > len(dates.months) / 2:
                return dates
            self.taken = before
        return None

    def _may_hold_days(self, column: int) -> bool:
        table = self.table
        return column < table.width - 1 and _matches(table, column, r"0?[1-9]|[12]\d|3[01]")

    def _of_parts(self, year: int, month: int, day: int | None) -> Dates:
        table, cells = self.table, self.table.cells(month)
        self.taken += [year, month] + ([] if day is None else [day])
        numbers = {cell: month_number(cell) for cell in {*cells.values()}}
        for line, cell in cells.items():
            if numbers[cell] is None:
                raise ValueError(f"line {line}: {cell!r:.40} is not a month")
        months = 12 * years_in(table, year) + np.array([*map(numbers.get, cells.values())])
        days = (
            np.ones(len(months))
            if day is None
            else whole_numbers(table, day, "a day", range(1, 32))
        )
        return Dates(months, days.astype(float), spelling.has_seasons(numbers))

    def _of_numbers(self, column: int) -> Dates | None:
        table = self.table
        if any(number_like(row[column]) is None for row in table.sample):
            return None
        times, is_named = table.numbers([column])[:, 0], column in self.taken
        key = loosely(table.header[column]) if is_named else ""
        if len(np.unique(times)) < len(times) and key not in names.DATE_NAMES - {"time"}:
            return None
        dates = spelling.of_digits(table.cells(column))
        is_serial = (times > 0).all() and 10_000 <= times.max() < 80_000
        if is_serial and (key.startswith("date") or {*np.abs(np.diff(times))} >= {30, 31}):
            dates = dates or spelling.of_spreadsheet_days(times)
        elif not dates and (key in names.YEAR_NAMES or ((times >= 1600) & (times < 2200)).all()):
            dates = spelling.of_years(times) if np.isfinite(times).all() else None
            dates = dates if dates and (is_named or dates.step) else None
        self.taken += [column] * bool(dates)
        return dates

    def _time_of_day(self) -> Floats | float:
        table = self.table
        for column in range(table.width):
            if _matches(table, column, r"\d\d?:\d\d(:[\d.]+)?\s*([ap]m|z)?"):
                self.taken.append(column)
                return spelling.day_fractions(pd.Series(table.cells(column)))
        if (hour := self._take(names.HOUR_NAMES)) is None:
            return 0
        hours = whole_numbers(table, hour, "an hour", range(25))
        if (minute := self._take(names.MINUTE_NAMES)) is None:
            return hours / 24
        return (hours + whole_numbers(table, minute, "a minute", range(60)) / 60) / 24
