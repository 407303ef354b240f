"""The real model's runs at the posterior, against the observations."""

import math
import re
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpcal.analysis.view import RunView
from hpcal.arrays import Floats, Mask
from hpcal.figures import style
from hpcal.figures.style import BLUE, GREY
from hpcal.scores.predictive import replicates
from hpcal.store import hdf5
from hpcal.verdicts import DISTRUSTED

MOST_VALUES = 5_000_000  # that are read of an array
MOST_POINTS = 5000  # along an axis
FEW = 40  # values, which each get a marker
FEWEST_FOR_BANDS = 5
DAYS_A_YEAR = 360


@dataclass(frozen=True)
class Curves:
    x: Floats
    runs: Floats  # (n, values)
    observed: Floats  # of the first values; may be empty
    x_label: str
    y_label: str

    def at(self, places: Mask | slice, y_label: str | None = None) -> Curves:
        observed = np.r_[self.observed, np.full(len(self.x) - len(self.observed), np.nan)]
        own = self.x[places], self.runs[:, places], observed[places]
        return Curves(*own, self.x_label, y_label or self.y_label)


def sound_rows(dataset: h5py.Dataset) -> Floats:
    rows = dataset[: max(MOST_VALUES // dataset.shape[1], FEWEST_FOR_BANDS)]
    return rows[~np.isnan(rows).all(axis=1)]


def _curves(view: RunView, file: h5py.File) -> list[Curves]:
    output, series = file["output"], view.observed.series
    name = output.attrs.get("long_name", b"output").decode()
    y_label = style.label(
        name.replace("sea surface temperature", "SST").replace("Nino", "Niño"),
        view.units.get("output"),
        18,
    )
    x: Any = np.arange(output.shape[1])
    x_label = "place in the output"
    if "x" in file and "coordinates" in output.attrs:
        x, x_label = file["x"][()], "x"
    elif "time" in file and "coordinates" in output.attrs:
        is_dated = "calendar" in file["time"].attrs
        x = file["time"][()] / (DAYS_A_YEAR if is_dated else 1)
        x_label = "model time" + " (years)" * is_dated
    elif "observation" in file and "year" in file and "series" not in file:
        x, x_label = file["year"][0] + x / 12, "year"
    is_changed, is_compared = "series" in file, "summary" in file
    whole = Curves(
        x, sound_rows(output), series[: len(x) * (is_compared and not is_changed)], x_label, y_label
    )
    if "component" in file and "coordinates" in output.attrs:
        components = file["component"].asstr()[()]
        return [whole.at(components == each, each) for each in dict.fromkeys(components)]
    if not (is_changed and len(series)):
        return [whole]
    x, x_label = (
        (file["year"][()], "year") if "year" in file else (np.arange(len(series)), "observation")
    )
    compared = Curves(x, sound_rows(file["series"]), series, x_label, y_label)
    return (
        [compared, whole]
        if len(whole.x) > view.folder.tally().length or view.record.job.get("latent")
        else [compared]
    )


def _bands(axes: Axes, curves: Curves, is_trusted: bool) -> None:
    curves = curves.at(slice(None, None, math.ceil(len(curves.x) / MOST_POINTS)))
    x, runs = curves.x, curves.runs
    if len(x) == 1:  # a band needs a width
        x, runs = x + np.array([-0.2, 0.2]), runs.repeat(2, axis=1)
    if len(runs) < FEWEST_FOR_BANDS or not is_trusted:
        lines = axes.plot(
            x,
            runs[: 20 if len(x) < 500 else 3].T,
            color=BLUE,
            linewidth=1 if len(runs) == 1 else 0.5,
            alpha=0.8,
        )
        lines[0].set_label("the model" if len(runs) == 1 else f"{len(lines)} of the runs")
    else:
        low, lower, middle, upper, high = np.quantile(runs, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
        axes.fill_between(
            x, low, high, color=BLUE, alpha=0.2, linewidth=0, label="90% of runs, before noise"
        )
        axes.fill_between(x, lower, upper, color=BLUE, alpha=0.35, linewidth=0, label="50%")
        axes.plot(x, middle, color=BLUE, linewidth=0.9, label="median")
    if len(seen := np.flatnonzero(~np.isnan(curves.observed))):
        size = 4 if len(seen) <= FEW else 1.3
        dots: dict[str, Any] = {"color": "black", "markersize": size, "markeredgewidth": 0}
        axes.plot(curves.x, curves.observed, "o", label="observed", **dots)
        if len(curves.x) - seen[-1] > max(1, 0.05 * len(x)):
            axes.axvline(x[seen[-1]], color=GREY, linestyle=":", label="end of the observations")
    axes.set(xlabel=curves.x_label, ylabel=curves.y_label)
    axes.margins(x=0.01)
    if len(curves.x) == 1:
        axes.set(xlim=x * 3 - 2 * x.mean(), xticks=[], xlabel="")
    elif x.dtype.kind == "i":
        style.whole_numbers(axes.xaxis, 10)


def _offsets(axes: Axes, view: RunView, summaries: Floats) -> None:
    """In sds, since the statistics may be of any sizes."""
    observed, count = view.observed, len(view.observed.values)
    many = np.resize(summaries, (max(len(summaries), min(1000, MOST_VALUES // count)), count))
    noisy = replicates(observed, many, np.random.default_rng(0))
    middle, sds = np.median(noisy, axis=0), noisy.std(axis=0)
    sds = np.where(sds > 1e-12 * np.abs(middle), sds, np.nan)
    low, high = (np.quantile(noisy, [0.05, 0.95], axis=0) - middle) / sds
    found = [re.fullmatch(r"(output|window|summary)\[(\d+)\]", name) for name in observed.names]
    numbered = [*filter(None, found)] if all(found) else []
    x = np.array([int(each[2]) for each in numbered] or range(count))
    edges = np.add.outer(x, [-0.5, -0.5, 0.5, 0.5]).ravel()
    shade = {
        "color": style.ORANGE,
        "alpha": 0.3,
        "linewidth": 0,
        "label": "90% of runs, with noise",
    }
    axes.fill_between(edges, *(np.outer(y, [0, 1, 1, 0]).ravel() for y in (low, high)), **shade)
    axes.axhline(0, color=GREY, linewidth=0.6)
    dots = {"color": "black", "markersize": 4 if count <= FEW else 1.3, "markeredgewidth": 0}
    axes.plot(x, (observed.values - middle) / sds, "o", label="observed", **dots)
    axes.set(xlim=edges[[0, -1]], ylabel="observed less\npredicted (sds)")
    if count <= FEW and not numbered:
        axes.figure.set_figheight(axes.figure.get_figheight() + 0.8)  # for the names
        axes.set_xticks(
            x,
            [name[:28] for name in observed.names],
            rotation=40,
            ha="right",
            rotation_mode="anchor",
        )
    else:
        axes.set_xlabel(numbered[0][1] if numbered else "statistic")
        style.whole_numbers(axes.xaxis, 10)


def predictive(view: RunView) -> Figure:
    """The real model's runs against the observations; below, each statistic that was fitted."""
    with hdf5.reading_some(
        view.prediction, {"output", "series", "summary", "x", "time", "year", "component"}
    ) as file:
        curves = _curves(view, file)
        summaries = sound_rows(file["summary"]) if "summary" in file else np.empty(0)
    has_spread = len(summaries) >= FEWEST_FOR_BANDS or view.observed.noise.variances.all()
    has_offsets = bool(len(summaries) and has_spread)
    figure, panels = style.stack(len(curves) + has_offsets, 1.9 if len(curves) < 3 else 1.4)
    for axes, own in zip(panels, curves, strict=False):
        _bands(axes, own, view.status.verdict not in DISTRUSTED)
    if has_offsets:
        _offsets(panels[-1], view, summaries)
    style.caption(panels[0], f"prediction {view.prediction.stem}")
    figure.align_ylabels()
    return style.finished(figure, view.status.verdict)
