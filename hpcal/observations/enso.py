"""Statistics of a monthly ENSO index that do not depend on when its events fell."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hpcal.arrays import Floats, Integers

SEASONS = ("djf", "mam", "jja", "son")
LAGS = (3, 6, 12, 18, 24, 36)  # months
BANDS = ((1, 2), (2, 3), (3, 5), (5, 8))  # periods in years, from over the first up to the second
FEWEST_MONTHS = 120


def anomalies(series: Floats, calendar: Integers) -> Floats:
    """The residual of one joint fit of twelve monthly means and a linear trend."""

    def without_monthly_means(x: Floats) -> Floats:
        return x - (np.bincount(calendar, x) / np.bincount(calendar))[calendar]

    time = without_monthly_means(np.arange(float(len(series))))
    series = without_monthly_means(series)
    return series - (time @ series) / (time @ time) * time


@dataclass(frozen=True)
class EnsoStatistics:
    first_month: int  # 0 for January

    names: ClassVar = (
        *(f"variance_{season}" for season in SEASONS),
        "skewness",
        *(f"autocorrelation_{lag}_months" for lag in LAGS),
        *(f"power_{short}_to_{long}_years" for short, long in BANDS),
    )

    def __call__(self, series: Floats) -> Floats:
        """Power is the band's share of the variance, in the periodogram."""
        count = len(series)
        calendar = (self.first_month + np.arange(count)) % 12
        x = anomalies(series, calendar)
        season, squares = (calendar + 1) % 12 // 3, x * x
        variances = np.bincount(season, squares) / np.bincount(season)
        with np.errstate(invalid="ignore", divide="ignore"):
            x = x / np.sqrt(squares.mean())
        power = 2 * np.abs(np.fft.rfft(x)[1:] / count) ** 2
        years = count / 12 / np.arange(1, len(power) + 1)
        return np.array(
            [
                *variances,
                np.mean(x * x * x),
                *(x[lag:] @ x[:-lag] / count for lag in LAGS),
                *(power[(short < years) & (years <= long)].sum() for short, long in BANDS),
            ]
        )
