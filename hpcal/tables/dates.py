"""Dates, however they are spelt."""

import datetime
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hpcal.arrays import Floats, Integers
from hpcal.tables import names
from hpcal.tables.cells import number_like

_WORD = re.compile(rf"(?<![a-z])(?:{names.MONTH_NAME})(?![a-z])", re.IGNORECASE)
_SPELT = re.compile(
    rf"\d+[-/.]\d+[-/.]\d+.*|\d{{4}}([-/]|m)\d\d?|\d\d?[-/]\d{{4}}|(?=.*\d).*{_WORD.pattern}.*",
    re.IGNORECASE,
)
_CLOCK = r"(?:^|[t\s]+)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*([ap]m)?\s*(?:z|utc|[-+]\d\d:?\d\d)?$"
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
    def of_months(cls, months: Floats | Integers) -> Dates:
        return cls(months.astype(int), np.ones(len(months)))

    @classmethod
    def of_times(cls, times: pd.Series) -> Dates:
        fraction = (times - times.dt.normalize()) / pd.Timedelta(days=1)
        months = 12 * times.dt.year + times.dt.month - 1
        return cls(months.to_numpy(int), (times.dt.day + fraction).to_numpy())

    @cached_property
    def order(self) -> Floats:
        return 32 * self.months + self.days

    @cached_property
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
    number = number_like(cell)
    return int(number) - 1 if number and number in range(1, 13) else None


def has_seasons(cells: Collection[str]) -> bool:
    return bool({word.lower() for word in _WORD.findall(" ".join(cells))} & {*names.SEASONS})


def is_spelt(cell: str) -> bool:
    return bool(_SPELT.fullmatch(cell))


def of_years(times: Floats) -> Dates | None:
    """1950, or months as 1950.01 or 1950.042."""
    years, hundredths = np.divmod((100 * times).round(6), 100)
    if not hundredths.any():
        return Dates.of_months(12 * years)
    if np.isin(hundredths, range(1, 13)).all():
        dates = Dates.of_months(12 * years + hundredths - 1)
    else:
        dates = Dates.of_months(np.floor(12 * times + 0.2))  # a month's start may be rounded down
    return dates if dates.step == 1 else None


def of_digits(cells: dict[int, str]) -> Dates | None:
    """195001, 19500115 or 01.1950."""
    formats = {r"[12]\d{5}": "%Y%m", r"[12]\d{7}": "%Y%m%d", r"\d\d\.(1[6-9]|20)\d\d": "%m.%Y"}
    for pattern, form in formats.items():
        if all(re.fullmatch(pattern, cell) for cell in cells.values()):
            times = _parsed(pd.Series(cells), (form,))
            return None if times.isna().any() else Dates.of_times(times)
    return None


def of_spreadsheet_days(days: Floats) -> Dates:
    return Dates.of_times(pd.to_datetime(pd.Series(days), unit="D", origin=_SPREADSHEET_EPOCH))


def day_fractions(texts: pd.Series) -> Floats:
    """Of the time of day with which each text ends, or 0."""
    clock = texts.str.lower().str.extract(_CLOCK)
    hours, minutes, seconds = clock[[0, 1, 2]].astype(float).fillna(0).to_numpy().T
    hours = np.where(clock[3].isna(), hours, hours % 12 + 12 * (clock[3] == "pm"))
    return (3600 * hours + 60 * minutes + seconds) / 86400


def of_texts(cells: dict[int, str], date_format: str | None) -> Dates:
    given = pd.Series(cells)
    if date_format:
        return _checked(given, _parsed(given, (date_format,)), f"a date like {date_format}")
    if (times := _parsed(given, _PLAIN_FORMATS[:2])).notna().all():
        return Dates.of_times(times)
    texts = given.str.lower()
    texts = texts.str.replace(_CLOCK, "", regex=True)
    texts = texts.str.replace(_WORD, lambda word: f"-{_month_word(word[0])}-", regex=True)
    texts = texts.str.replace(r"(?<=\d)(?:st|nd|rd|th|m(?=\d))|[\s,./]", "-", regex=True)
    texts = texts.str.replace(r"-+", "-", regex=True).str.strip("-")
    plain = _parsed(texts, _PLAIN_FORMATS)
    rest = texts[plain.isna()]
    readings = [plain.fillna(_parsed(rest, forms)) for forms in (_DAY_FIRST, _MONTH_FIRST)]
    if given.str.match(r"\d\d[-/]\d\d[-/]\d\d(?!\d)").all():
        readings.append(_parsed(texts, ("%y-%m-%d",)))
    readings.sort(key=lambda times: times.isna().sum())
    hint = "a date; give its form as observations.date_format, such as '%Y-%m-%d'"
    dates = _checked(given, readings[0], hint)
    others = [
        times for times in readings[1:] if times.notna().all() and (times != readings[0]).any()
    ]
    if others:
        line = (others[0] != readings[0]).idxmax()
        dates = _likelier([dates, *map(Dates.of_times, others)], line, given[line])
    if texts.str.fullmatch(r"[a-z]{3}-\d\d").all() and not _runs_monthly(dates):
        raise ValueError(
            f"line {given.index[0]}: the number in {given.iloc[0]} may be a day or a year; write "
            "the year in full, or give observations.date_format"
        )
    return Dates(dates.months, dates.days + day_fractions(given), has_seasons(cells.values()))


def _runs_monthly(dates: Dates) -> bool:
    return dates.step == 1 and len({*np.sign(np.diff(dates.months))}) == 1


def _month_word(word: str) -> str:
    return names.MONTHS[month_number(word) or 0]


def _parsed(texts: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    times = pd.Series(pd.NaT, texts.index, "datetime64[us]")
    for form in formats:
        if (rest := texts[times.isna()]).empty:
            break
        try:
            found = pd.to_datetime(rest, format=form, errors="coerce", utc=True).dt.tz_localize(
                None
            )
        except re.error:
            raise ValueError(f"{form} is no format for dates") from None
        if "%y" in form:  # observations are of the past
            is_ahead = found.dt.year > datetime.date.today().year
            found = found.mask(is_ahead, found - pd.DateOffset(years=100))
        times = times.fillna(found)
    return times


def _checked(given: pd.Series, times: pd.Series, kind: str) -> Dates:
    for line, cell in given[times.isna()].items():
        raise ValueError(f"line {line}: {cell!r:.40} is not {kind}")
    return Dates.of_times(times)


def _likelier(readings: list[Dates], line: int, cell: str) -> Dates:
    """Nobody observes the first twelve days of each January."""
    monthly = [dates for dates in readings if dates.step == 1]
    if len(monthly) == 1 and len(np.unique(monthly[0].months // 12)) > 1:
        return monthly[0]
    mark = next(letter for letter in cell if not letter.isdigit())
    forms = [f"'{form.replace('-', mark)}'" for form, _ in (_DAY_FIRST, _MONTH_FIRST)]
    raise ValueError(
        f"line {line}: {cell} may have the day or the month first, or the year; "
        f"set observations.date_format to its form, such as {' or '.join(forms)}"
    )
