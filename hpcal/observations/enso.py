"""Statistics of a monthly ENSO index that do not depend on when its events fell."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hpcal.arrays import Floats, Integers, Mask

SEASONS = ("djf", "mam", "jja", "son")
LAGS = (3, 6, 12, 18, 24, 36)  # months
BANDS = ((1, 2), (2, 3), (3, 5), (5, 8))  # periods in years, from over the first up to the second
FEWEST_MONTHS = 120


def places_of(present: Mask | None, count: int) -> Integers:
    """Where the values that are present stand in their series. Without gaps there are `count`."""
    return np.arange(count) if present is None else np.flatnonzero(present)


def without_monthly_means(series: Floats, calendar: Integers) -> Floats:
    return series - (np.bincount(calendar, series) / np.bincount(calendar).clip(1))[calendar]


def anomalies(series: Floats, months: Integers) -> Floats:
    """The residual of one joint fit of twelve monthly means and a linear trend."""
    time = without_monthly_means(months.astype(float), months % 12)
    series = without_monthly_means(series, months % 12)
    return series - (time @ series) / (time @ time) * time


@dataclass(frozen=True)
class EnsoStatistics:
    first_month: int  # 0 for January
    present: Mask | None = None  # the months that have a value, if there are gaps

    names: ClassVar = (
        *(f"variance_{season}" for season in SEASONS),
        "skewness",
        *(f"autocorrelation_{lag}_months" for lag in LAGS),
        *(f"power_{short}_to_{long}_years" for short, long in BANDS),
    )

    def __call__(self, series: Floats) -> Floats:
        """Power is the band's share of the variance, in the periodogram."""
        count = len(series)
        places = places_of(self.present, count)
        x = anomalies(series, months := self.first_month + places)
        season, squares = (months + 1) % 12 // 3, x * x
        with np.errstate(invalid="ignore", divide="ignore"):
            variances = np.bincount(season, squares, 4) / np.bincount(season, minlength=4)
            x = x / np.sqrt(squares.mean())
        filled = np.bincount(places, x)  # with 0 in the gaps
        power = 2 * np.abs(np.fft.rfft(filled)[1:]) ** 2 / (count * len(filled))
        years = len(filled) / 12 / np.arange(1, len(power) + 1)
        return np.array(
            [
                *variances,
                np.mean(x * x * x),
                *(filled[lag:] @ filled[:-lag] / count for lag in LAGS),
                *(power[(short < years) & (years <= long)].sum() for short, long in BANDS),
            ]
        )
