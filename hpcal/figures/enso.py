"""The figures of the CZ model."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpcal.analysis.enso import THRESHOLD, EnsoRun, events, running_mean
from hpcal.arrays import Floats
from hpcal.errors import Missing
from hpcal.figures import style
from hpcal.figures.style import BLUE, GREY, RED
from hpcal.models.cz import grid

SEGMENT_YEARS = 25
FEWEST_YEARS = 4
HOVMOLLER_YEARS = 40
EQUATOR = 5  # degrees to either side
LATITUDES, LONGITUDES = grid.LATITUDES[grid.ACTIVE_ROWS], grid.LONGITUDES[grid.ACTIVE_COLUMNS]
NINO_BOX = [191, 236, 236, 191, 191], [-5, -5, 5, 5, -5]
SST_LABEL = "SST anomaly (K)"


def _finished(figure: Figure, run: EnsoRun) -> Figure:
    style.caption(figure.axes[0], run.origin)
    return style.finished(figure, run.verdict)


def nino34(run: EnsoRun) -> Figure:
    """Niño-3.4, with the events: its 5-month mean stays beyond ±0.4 K for more than six months."""
    figure, (axes,) = style.stack(1, 2.2)
    mean, years = running_mean(run.nino, grid.STEPS_PER_MONTH), run.years
    axes.plot(years, run.nino, color=GREY, linewidth=0.5, label="every 10 days")
    axes.plot(years, mean, color="black", linewidth=0.9, label="5-month mean")
    found = events(run.nino, grid.STEPS_PER_MONTH).items()
    for (name, spans), colour, sign in zip(found, (RED, BLUE), (1, -1), strict=True):
        axes.axhline(sign * THRESHOLD, color=GREY, linestyle=":", linewidth=0.7)
        for span in spans:
            shade = {"color": colour, "linewidth": 0, "label": f"{name} ({len(spans)})"}
            axes.fill_between(years[span], sign * THRESHOLD, mean[span], **shade)
    if run.spin_up:
        axes.axvspan(0, years[run.spin_up], color=GREY, alpha=0.12, linewidth=0, label="spin-up")
    axes.set(xlabel="model time (years)", ylabel="Niño-3.4 anomaly (K)", xlim=(0, years[-1]))
    return _finished(figure, run)


def power(values: Floats, per_year: int) -> tuple[Floats, Floats]:
    """Periods in years, and by Welch's method the variance in each unit of their logarithm."""
    from scipy.signal import welch

    length = min(len(values), SEGMENT_YEARS * per_year)
    filled = np.nan_to_num(values - np.nanmean(values)) / np.sqrt(np.mean(~np.isnan(values)))
    frequencies, density = welch(filled, per_year, nperseg=length, nfft=8 * length)
    kept = (frequencies >= per_year / length) & (frequencies <= 2.5)
    return 1 / frequencies[kept], (frequencies * density)[kept]


def spectrum(run: EnsoRun) -> Figure:
    """The spectrum of Niño-3.4. Equal areas hold equal variance."""
    if len(values := run.nino[run.spin_up :]) < FEWEST_YEARS * grid.STEPS_PER_YEAR:
        raise Missing(f"a spectrum needs {FEWEST_YEARS} years")
    figure, (axes,) = style.panels(1)
    periods, own = power(values, grid.STEPS_PER_YEAR)
    axes.plot(periods, own, color=BLUE, label=f"model, peak at {periods[own.argmax()]:.1f} years")
    if len(run.observed) >= FEWEST_YEARS * 12 * run.observed_per_month:
        axes.plot(*power(run.observed, 12 * run.observed_per_month), "k--", label="observed")
    axes.set(xlabel="period (years)", ylabel="frequency × power (K²)", xscale="log", ylim=0)
    marks = [period for period in (0.5, 1, 2, 3, 5, 10, 20) if period <= periods.max()]
    axes.set_xticks(marks, [f"{mark:g}" for mark in marks])
    axes.minorticks_off()
    return _finished(figure, run)


def _sst(run: EnsoRun) -> Floats:
    if run.sst is None:
        raise Missing("the file has no fields: make it with --fields")
    return run.sst


def _shades(values: Floats) -> dict[str, object]:
    limit = float(np.abs(values).max()) or 1
    return {
        "cmap": "RdBu_r",
        "vmin": -limit,
        "vmax": limit,
        "rasterized": True,
        "shading": "gouraud",
    }


def _longitudes(axes: Axes) -> None:
    axes.set_xticks([150, 180, 210, 240, 270], ["150°E", "180°", "150°W", "120°W", "90°W"])
    axes.spines[:].set_visible(True)


def hovmoller(run: EnsoRun) -> Figure:
    """The SST anomaly along the equator, from 5°S to 5°N, as time goes on."""
    steps = slice(run.spin_up, run.spin_up + HOVMOLLER_YEARS * grid.STEPS_PER_YEAR)
    band = _sst(run)[steps, np.abs(LATITUDES) <= EQUATOR].mean(axis=1)
    axes = (figure := style.blank(style.COLUMN + 0.3, 5.2)).subplots()
    mesh = axes.pcolormesh(LONGITUDES, run.years[steps], band, **_shades(band))
    figure.colorbar(mesh, label=f"{SST_LABEL}, 5°S-5°N", aspect=35)
    style.whole_numbers(axes.yaxis, 10)
    axes.set(xlabel="longitude", ylabel="model time (years)")
    _longitudes(axes)
    return _finished(figure, run)


def sst(run: EnsoRun) -> Figure:
    """The SST anomaly at the warmest and at the coldest Niño-3.4, with a contour each kelvin."""
    nino = run.nino[run.spin_up :]
    steps = run.spin_up + np.array([nino.argmax(), nino.argmin()])
    maps = _sst(run)[steps]
    levels = [level for level in range(-20, 21) if level]  # K
    figure, panels = style.stack(2, 1.65, sharex=True)
    for axes, step, values, word in zip(panels, steps, maps, ("Warmest", "Coldest"), strict=True):
        mesh = axes.pcolormesh(LONGITUDES, LATITUDES, values, **_shades(maps))
        axes.contour(LONGITUDES, LATITUDES, values, levels, colors="black", linewidths=0.3)
        axes.plot(*NINO_BOX, color="black", linewidth=0.9, label="Niño-3.4 region")
        axes.set_title(
            f"{word}: year {run.years[step]:.1f}, Niño-3.4 {run.nino[step]:+.1f} K", loc="left"
        )
        axes.set_yticks([-15, 0, 15], ["15°S", "0°", "15°N"])
        axes.set_aspect(1)
        _longitudes(axes)
    figure.colorbar(mesh, ax=panels, label=SST_LABEL, shrink=0.9, pad=0.02)
    return _finished(figure, run)
