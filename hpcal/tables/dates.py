"""The dates of a table's rows, however they are spelt."""

import datetime
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hpcal.arrays import Floats, Integers
from hpcal.tables import names
from hpcal.tables.cells import loosely, to_number
from hpcal.tables.layout import Table

_WORD = re.compile(rf"(?<![a-z])(?:{names.MONTH_NAME})(?![a-z])", re.IGNORECASE)
_SPELT = re.compile(
    rf"\d+[-/.]\d+[-/.]\d+.*|\d{{4}}([-/]|m)\d\d?|\d\d?[-/]\d{{4}}|(?=.*\d).*{_WORD.pattern}.*",
    re.IGNORECASE,
)
_CLOCK = r"[t\s]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*([ap]m)?\s*(?:z|utc|[-+]\d\d:?\d\d)?$"
_PLAIN_FORMATS = (
    *("%Y-%m-%d", "%Y-%m", "%m-%Y", "%b-%Y", "%Y-%b", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d"),
    *("%b-%y", "%d-%b-%y", "%b-%d-%y"),
)
_DAY_FIRST, _MONTH_FIRST = ("%d-%m-%Y", "%d-%m-%y"), ("%m-%d-%Y", "%m-%d-%y")
_SPREADSHEET_EPOCH = "1899-12-30"


@dataclass(frozen=True)
class Dates:
    months: Integers  # since January of the year 0
    days: Floats  # of the month, from 1, with the time of day as the fraction
    are_seasons: bool = False

    @classmethod
    def of_months(cls, months: Floats | Integers) -> "Dates":
        return cls(months.astype(int), np.ones(len(months)))

    @classmethod
    def of_times(cls, times: pd.Series) -> "Dates":
        fraction = (times - times.dt.normalize()) / pd.Timedelta(days=1)
        months = 12 * times.dt.year + times.dt.month - 1
        return cls(months.to_numpy(int), (times.dt.day + fraction).to_numpy())

    @property
    def order(self) -> Floats:
        return 32 * self.months + self.days

    @property
    def step(self) -> int | None:
        """1 for a monthly record and 12 for a yearly one, in which some rows may be absent."""
        steps = np.diff(np.sort(self.months)).astype(int)
        for step in (1, 12) if len(steps) and steps.all() else ():
            if np.mean(steps == step) >= 0.5 and not (steps % step).any():
                return step
        return None


def month_number(cell: str) -> int | None:
    """From 0, of a month's number or name, or of a season."""
    if _WORD.fullmatch(word := cell.lower().rstrip(".")):
        return (names.SEASONS if word in names.SEASONS else names.MONTHS).index(word[:3])
    number = to_number(cell.replace(",", "."))
    return int(number) - 1 if number and number in range(1, 13) else None


def named(table: Table, keys: Collection[str]) -> int | None:
    return next((place for place, name in enumerate(table.header) if loosely(name) in keys), None)


def _first_columns(table: Table) -> range:
    """Where times are looked for by their contents. The first may only number the rows."""
    return range(min(3, table.width - 1))


def year_column(table: Table) -> int | None:
    if (column := named(table, names.YEAR_NAMES)) is not None:
        return column
    for column in _first_columns(table):
        if all(re.fullmatch(r"(1[6-9]|2[01])\d\d([.,]0+)?", row[column]) for row in table.sample):
            return column
    return None


def whole_numbers(table: Table, column: int, kind: str, allowed: range) -> Integers:
    numbers = table.numbers([column])[:, 0]
    for line, number in zip(table.rows, numbers.tolist(), strict=True):
        if not (number.is_integer() and int(number) in allowed):
            raise ValueError(f"line {line}: {table.rows[line][column]!r:.40} is not {kind}")
    return numbers.astype(int)


def find_dates(table: Table, date_format: str | None) -> tuple[Dates | None, list[int]]:
    """Also the columns that hold times, which may be no dates."""
    parts = names.YEAR_NAMES, names.MONTH_NAMES, names.DAY_NAMES, names.HOUR_NAMES
    year, month, day, hour = (named(table, keys) for keys in parts)
    date = named(table, names.DATE_NAMES)
    taken = [column for column in (date, year, month, day, hour) if column is not None]
    for column in range(table.width):
        if 2 * sum(bool(_SPELT.fullmatch(row[column])) for row in table.sample) > len(table.sample):
            return _spelt(table.cells(column), date_format), [column, *taken]
    if date_format:
        return _spelt(table.cells(column := taken[0] if taken else 0), date_format), [column]
    if (guess := year_column(table)) is not None:
        month = _month_column(table, guess) if month is None else month
        if month is not None:
            return _from_parts(table, guess, month, day, hour), [guess, month, *taken]
    for column in taken or _first_columns(table)[:1]:
        if dates := _from_number(table, column, is_named=bool(taken)):
            return dates, [column, *taken]
    if date is not None and loosely(table.header[date]) != "time":
        return _spelt(table.cells(date), None), taken
    return None, taken if len(taken) < table.width else []


def _month_column(table: Table, year: int) -> int | None:
    for column in {year - 1, year + 1} & {*_first_columns(table)}:
        pairs = {(row[year], month_number(row[column])) for row in table.sample}
        years, months = ({*part} for part in zip(*pairs, strict=True))
        if None not in months and len(years) < len(pairs) == len(table.sample):
            return column
    return None


def _from_parts(table: Table, year: int, month: int, day: int | None, hour: int | None) -> Dates:
    months, cells = 12 * whole_numbers(table, year, "a year", range(100_000)), table.cells(month)
    numbers = {cell: month_number(cell) for cell in {*cells.values()}}
    for line, cell in cells.items():
        if numbers[cell] is None:
            raise ValueError(f"line {line}: {cell!r:.40} is not a month")
    months += np.array([*map(numbers.get, cells.values())])
    days = np.ones(len(months))
    if day is not None:
        days = whole_numbers(table, day, "a day", range(1, 32)).astype(float)
        days += 0 if hour is None else whole_numbers(table, hour, "an hour", range(25)) / 24
    return Dates(months, days, _has_seasons(numbers))


def _has_seasons(cells: Collection[str]) -> bool:
    return bool({word.lower() for word in _WORD.findall(" ".join(cells))} & {*names.SEASONS})


def _from_number(table: Table, column: int, is_named: bool) -> Dates | None:
    """195001, 19500115, 1950.042, 1950.01, 01.1950, 1950, or a spreadsheet's count of days."""
    if any(to_number(row[column].replace(",", ".")) is None for row in table.sample):
        return None
    cells, times = table.cells(column), table.numbers([column])[:, 0]
    key = loosely(table.header[column]) if is_named else ""
    if len(np.unique(times)) < len(times) and key not in names.DATE_NAMES - {"time"}:
        return None
    formats = {r"[12]\d{5}": "%Y%m", r"[12]\d{7}": "%Y%m%d", r"\d\d\.(1[6-9]|20)\d\d": "%m.%Y"}
    for pattern, form in formats.items():
        if all(re.fullmatch(pattern, cell) for cell in cells.values()):
            parsed = pd.to_datetime(pd.Series(cells), format=form, errors="coerce")
            return None if parsed.isna().any() else Dates.of_times(parsed)
    is_serial = (times > 0).all() and 3000 < times.max() < 80_000
    if is_serial and (key.startswith("date") or {*np.abs(np.diff(times))} >= {30, 31}):
        return Dates.of_times(pd.to_datetime(pd.Series(times), unit="D", origin=_SPREADSHEET_EPOCH))
    if not (key in names.YEAR_NAMES or ((times >= 1600) & (times < 2200)).all()):
        return None
    years, hundredths = np.divmod((100 * times).round(6), 100)
    if not hundredths.any():
        dates = Dates.of_months(12 * years)
        return dates if is_named or dates.step else None
    if np.isin(hundredths, range(1, 13)).all():
        dates = Dates.of_months(12 * years + hundredths - 1)
    else:
        dates = Dates.of_months(np.floor(12 * times + 0.2))  # a month's start may be rounded down
    return dates if dates.step == 1 else None


def _spelt(cells: dict[int, str], date_format: str | None) -> Dates:
    given = pd.Series(cells)
    if date_format:
        return _checked(given, _parsed(given, (date_format,)), f"a date like {date_format}")
    if (times := _parsed(given, _PLAIN_FORMATS[:2])).notna().all():
        return Dates.of_times(times)
    texts = given.str.lower()
    clock = texts.str.extract(_CLOCK)
    hours, minutes, seconds = clock[[0, 1, 2]].astype(float).fillna(0).to_numpy().T
    hours = np.where(clock[3].isna(), hours, hours % 12 + 12 * (clock[3] == "pm"))
    time_of_day = pd.to_timedelta(3600 * hours + 60 * minutes + seconds, unit="s").to_numpy()
    texts = texts.str.replace(_CLOCK, "", regex=True)
    texts = texts.str.replace(_WORD, lambda word: f"-{_month_word(word[0])}-", regex=True)
    texts = texts.str.replace(r"(?<=\d)(?:st|nd|rd|th|m(?=\d))|[\s,./]", "-", regex=True)
    texts = texts.str.replace(r"-+", "-", regex=True).str.strip("-")
    plain = _parsed(texts, _PLAIN_FORMATS)
    rest = texts[plain.isna()]
    readings = [plain.fillna(_parsed(rest, forms)) for forms in (_DAY_FIRST, _MONTH_FIRST)]
    readings.sort(key=lambda times: times.isna().sum())
    hint = "a date; give its form as observations.date_format, such as '%Y-%m-%d'"
    dates = _checked(given, readings[0] + time_of_day, hint)
    if readings[1].notna().all() and (differs := readings[0] != readings[1]).any():
        both = dates, Dates.of_times(readings[1] + time_of_day)
        dates = _likelier(both, differs.idxmax(), given[differs].iloc[0])
    return replace(dates, are_seasons=_has_seasons(cells.values()))


def _month_word(word: str) -> str:
    return names.MONTHS[month_number(word) or 0]


def _parsed(texts: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    times = pd.Series(pd.NaT, texts.index, "datetime64[us]")
    for form in formats:
        if (rest := texts[times.isna()]).empty:
            break
        found = pd.to_datetime(rest, format=form, errors="coerce", utc=True).dt.tz_localize(None)
        if "%y" in form:  # observations are of the past
            is_ahead = found.dt.year > datetime.date.today().year
            found = found.mask(is_ahead, found - pd.DateOffset(years=100))
        times = times.fillna(found)
    return times


def _checked(given: pd.Series, times: pd.Series, kind: str) -> Dates:
    for line, cell in given[times.isna()].items():
        raise ValueError(f"line {line}: {cell!r:.40} is not {kind}")
    return Dates.of_times(times)


def _likelier(readings: tuple[Dates, Dates], line: int, cell: str) -> Dates:
    """Nobody observes the first twelve days of each January."""
    monthly = [dates for dates in readings if dates.step == 1]
    if len(monthly) == 1 and len(np.unique(monthly[0].months // 12)) > 1:
        return monthly[0]
    mark = next(letter for letter in cell if not letter.isdigit())
    forms = [f"'{form.replace('-', mark)}'" for form, _ in (_DAY_FIRST, _MONTH_FIRST)]
    raise ValueError(
        f"line {line}: {cell} may have the day or the month first; "
        f"set observations.date_format to {' or '.join(forms)}"
    )
