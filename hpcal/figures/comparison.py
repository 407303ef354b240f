"""The figures of `compare`: posteriors overlaid, and a study's curves."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpcal.analysis.studies import Range, Setting, StudyResult
from hpcal.analysis.view import RunView
from hpcal.arrays import Floats
from hpcal.figures import style
from hpcal.figures.posterior import as_marginal, draw_prior, scale_of
from hpcal.verdicts import DISTRUSTED

REFERENCE = "reference"
PARAMETERS_WITH_CURVES = 3
_DASHES = "-", "--", "-.", (0, (3, 1, 1, 1, 1, 1)), (0, (6, 2))


def _looks() -> Iterator[dict[str, Any]]:
    for colour, dashes in zip(itertools.cycle(style.COLOURS), itertools.cycle(_DASHES)):
        yield {"color": colour, "linestyle": dashes}


def _in_legend(text: str) -> str:
    """It would leave out a label that begins with _."""
    return " " * text.startswith("_") + text


def overlay(
    first: RunView, names: list[str], samples: dict[str, Floats], verdicts: dict[str, str | None]
) -> Figure:
    shown, note = style.some(names, style.MOST_PANELS)
    figure, panels = style.panels(len(shown), 0.62)
    for column, (axes, name) in enumerate(zip(panels, shown, strict=True)):
        scale = scale_of(first, name, [sample[:, column] for sample in samples.values()])
        for (label, sample), look in zip(samples.items(), _looks(), strict=False):
            verdict, curve = verdicts.get(label), (scale.centres, scale.density(sample[:, column]))
            text = _in_legend(label) + f" ({verdict})".upper() * (verdict in DISTRUSTED)
            if label == REFERENCE:
                axes.fill_between(*curve, color=style.GREY, alpha=0.25, linewidth=0, label=text)
            else:
                axes.plot(*curve, label=text, **look)
        draw_prior(axes, first, name, scale)
        as_marginal(axes, first, name, scale, 4 + (len(shown) < 4))
        axes.set_xlabel(style.label(name, first.units))
    figure.supylabel("probability density")
    return style.finished(figure, notes=[note])


def _against_runs(axes: Axes, study: StudyResult, of: Callable[[Setting], Range | None]) -> None:
    curves = itertools.groupby(study.settings, lambda setting: setting.curve)
    for (curve, settings), look, marker in zip(curves, _looks(), itertools.cycle("os^vD<>")):
        points = [
            [each.figures["runs"]["mean"], *own.values()] for each in settings if (own := of(each))
        ]
        if points:
            runs, mean, least, most = np.transpose(sorted(points))
            axes.plot(runs, mean, marker=marker, markersize=3.5, label=_in_legend(curve), **look)
            axes.vlines(runs, least, most, color=look["color"], linewidth=2.5, alpha=0.3)
    axes.set_xlabel("model runs")
    style.ticks(axes.xaxis, True, 3)


def curves(study: StudyResult) -> Figure:
    """Each point is the mean over the seeds, and each bar their range."""
    known = {key for setting in study.settings for key in setting.figures}
    titles = {"js": "JS distance", "overlap": "overlap", "seconds": "time (s)"}
    if any(setting.figures.get("modes", {}).get("most", 1) > 1 for setting in study.settings):
        titles["modes"] = "modes found"
    plots: list[tuple[str, str, str]] = [
        ("", key, title) for key, title in titles.items() if key in known
    ]
    names = [*dict.fromkeys(name for setting in study.settings for name in setting.parameters)]
    names, note = (
        ([], "") if "js" in known and len(names) > 1 else style.some(names, PARAMETERS_WITH_CURVES)
    )
    for name in reversed(names):
        plots[:0] = [
            (name, key, style.label(f"{word} {name}", study.units.get(name)))
            for key, word in (("map", "MAP of"), ("sd", "sd of"))
        ]
    figure, panels = style.panels(len(plots), 0.9)
    for axes, (name, key, title) in zip(panels, plots, strict=True):

        def of(setting: Setting, name: str = name, key: str = key) -> Range | None:
            return (setting.parameters.get(name, {}) if name else setting.figures).get(key)

        _against_runs(axes, study, of)
        if key == "map" and name in study.truths:
            axes.axhline(
                study.truths[name], color="black", linestyle=":", linewidth=0.9, label="truth"
            )
        axes.set_ylabel(title)
        style.ticks(axes.yaxis, key in ("js", "sd", "seconds") and axes.dataLim.ymin > 0, 5)
    return style.finished(figure, "ok" if study.status.state == "finished" else None, [note])
