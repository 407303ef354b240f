"""The observations in a file: which values, over which period, and with which gaps."""

from dataclasses import dataclass

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.job.observations import ObservationSettings
from hpcal.observations.period import Period, day_of, month_name, month_of
from hpcal.tables.arrays import check_size
from hpcal.tables.cells import reading
from hpcal.tables.dates import Dates
from hpcal.tables.marks import without_marks
from hpcal.tables.series import Series, read_series


@dataclass(frozen=True)
class Observations:
    values: Floats  # NaN in the gaps
    name: str  # of the column or variable
    period: Period | None = None  # only where there is one value for each month
    span: str = ""  # the first and last date, in words
    are_seasons: bool = False  # each value is the mean of three months

    def __str__(self) -> str:
        gaps = np.isnan(self.values).sum()
        parts = f"{len(self.values)} values of {self.name}", self.span, gaps and f"{gaps} missing"
        return ", ".join(filter(None, parts))


def read_observations(settings: ObservationSettings) -> Observations:
    assert settings.file
    with reading(settings.file):
        series = read_series(settings.file, settings.columns, settings.date_format)
        values = np.array(
            [without_marks(row, series.marks, settings.missing) for row in series.values]
        )
        if np.isinf(values).any():
            raise ValueError(f"{series.name} holds an infinite value")
        if np.isnan(values).all():
            raise ValueError(f"every value of {series.name} is missing")
        if series.dates:
            return _within_period(series, series.dates, values, settings)
        if series.has_times and (settings.start or settings.end):
            raise ValueError("its times are no dates, so observations.start and end cannot choose")
        return Observations(values.ravel(), series.name)


def _within_period(
    series: Series, dates: Dates, values: Floats, settings: ObservationSettings
) -> Observations:
    """`values` is (columns, times, places)."""
    order = np.argsort(dates.order, kind="stable")
    for row in order[1:][np.diff(dates.order[order]) == 0]:
        line = f"line {series.lines[row]}: " if series.lines else ""
        raise ValueError(f"{line}{_date(dates, row, int(dates.days.max()) > 1)} comes twice")
    is_chosen = _chosen(dates, np.isfinite(values).sum(axis=(0, 2)) > 0, settings)
    rows = order[is_chosen[order]]
    if not (step := dates.step):
        span = f"{_date(dates, rows[0], True)}..{_date(dates, rows[-1], True)}"
        return Observations(values[:, rows].ravel(), series.name, None, span)
    first, last = dates.months[rows[[0, -1]]].tolist()
    if step == 1:  # the period may begin or end with months that have no row
        first = month_of(settings.start) if settings.start else first
        last = month_of(settings.end) if settings.end else last
    shape = len(values), (last - first) // step + 1, values.shape[2]
    check_size(int(np.prod(shape)))
    regular = np.full(shape, np.nan)
    regular[:, (dates.months[rows] - first) // step] = values[:, rows]
    period = Period(first, last - first + 1)
    if step == 1 and regular.size == period.months:
        return Observations(regular.ravel(), series.name, period, str(period), dates.are_seasons)
    span = str(period) if step == 1 else f"{first // 12}..{last // 12}"
    return Observations(regular.ravel(), series.name, None, span)


def _chosen(dates: Dates, has_value: Mask, settings: ObservationSettings) -> Mask:
    """Unless the job says otherwise, a monthly or yearly record runs from value to value."""
    months, step, valid = dates.months, dates.step, dates.months[has_value]
    span = f"{month_name(int(valid.min()))}..{month_name(int(valid.max()))}"
    is_chosen = np.ones(len(months), bool)
    for key, given, sign, last_day in (
        ("start", settings.start, 1, 1),
        ("end", settings.end, -1, 31),
    ):
        if not given:
            is_chosen &= (sign * months >= (sign * valid).min()) | (not step)
            continue
        if not months.min() // 12 <= month_of(given) // 12 <= months.max() // 12:
            raise ValueError(f"observations.{key} is {given}, and its values cover {span}")
        if step:
            is_chosen &= sign * (months // step - month_of(given) // step) >= 0
        else:
            day = 32 * month_of(given) + day_of(given, last_day)
            is_chosen &= sign * (np.floor(dates.order) - day) >= 0
    if not (is_chosen & has_value).any():
        raise ValueError(f"has no value in that period; its values cover {span}")
    return is_chosen


def _date(dates: Dates, row: int, with_day: bool) -> str:
    return month_name(dates.months[row]) + f"-{int(dates.days[row]):02}" * bool(with_day)
