"""Months and days, as a job names them."""

import datetime
import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Period:
    start: int  # months since January of the year 0
    months: int

    def __str__(self) -> str:
        return f"{month_name(self.start)}..{month_name(self.start + self.months - 1)}"


def month_name(month: int) -> str:
    return f"{month // 12:04}-{month % 12 + 1:02}"


def moment(given: Any, is_end: bool) -> str:
    """A year, a month or a day, as "1950-01" or "1950-01-15"."""
    text = given.isoformat()[:10] if isinstance(given, datetime.date) else str(given)
    found = re.fullmatch(r"(\d{4})(?:[-/](0?[1-9]|1[0-2])(?:[-/](0?[1-9]|[12]\d|3[01]))?)?", text)
    if not found:
        raise ValueError(f'should be a month like "1950-01", a year or a day, and is {given!r:.60}')
    year, month, day = found.groups()
    return f"{year}-{int(month or (12 if is_end else 1)):02}" + (f"-{int(day):02}" if day else "")


def month_of(moment: str) -> int:
    return 12 * int(moment[:4]) + int(moment[5:7]) - 1


def day_of(moment: str, default: int) -> int:
    return int(moment[8:] or default)


def between(start: str | None, end: str | None) -> Period | None:
    return Period(month_of(start), month_of(end) - month_of(start) + 1) if start and end else None
