"""What `check` found: the truths' ranks, and the coverage."""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import bdtrik

from hpcal.analysis.view import RunView
from hpcal.errors import Missing
from hpcal.figures import style
from hpcal.figures.style import BLUE, GREY, ORANGE
from hpcal.scores.ranks import FEWEST_TRIALS

BAND = 0.01  # the chance that a right posterior leaves it, at one place
_CHANCE = {"color": GREY, "alpha": 0.25, "linewidth": 0, "label": "99% by chance"}


def _trials(view: RunView) -> tuple[int, str]:
    if not (count := len(view.check["marginal"])):
        raise Missing("the check has no trials: run `hpcal check` with --trials")
    return count, f"{count} trials are too few for a verdict" * (count < FEWEST_TRIALS)


def _by_chance(count: int, shares: np.ndarray | float) -> np.ndarray:
    """The binomial's two quantiles."""
    return np.ceil([bdtrik(tail, count, shares) for tail in (BAND / 2, 1 - BAND / 2)])


def ranks(view: RunView) -> Figure:
    """Each truth's rank among its draws: flat is right, a U too narrow, a hump too wide."""
    (count, too_few), (names, note) = (
        _trials(view),
        style.some(view.chosen or view.quantities, style.MOST_PANELS),
    )
    bins = int(np.clip(count // 15, 5, 20))
    figure, panels = style.panels(len(names), 0.62, sharex=True, sharey=True)
    for axes, name in zip(panels, names, strict=True):
        counts, edges = np.histogram(
            view.check["marginal"][:, view.quantities.index(name)], bins, (0, 1)
        )
        axes.axhspan(*_by_chance(count, 1 / bins), **_CHANCE)
        axes.stairs(counts, edges, color=BLUE, linewidth=1.3, baseline=None, label="trials")
        axes.axhline(count / bins, color=GREY, linestyle=":", linewidth=0.8)
        axes.set(
            xlim=(0, 1),
            xticks=[0, 0.5, 1],
            xticklabels=["0", "0.5", "1"],
            title=style.label(name, None),
        )
    panels[0].set_ylim(0)
    style.under_all(panels, "rank of the truth")
    figure.supylabel("trials")
    return style.finished(figure, view.status.verdict, [too_few, note])


def coverage(view: RunView) -> Figure:
    """How often the truth lies in intervals of each level. Below the diagonal is overconfident."""
    (count, too_few), levels = _trials(view), np.linspace(0, 1, 101)
    figure, panels = style.panels(2, 0.85, sharey=True)
    low, high = _by_chance(count, levels[1:-1]) / count
    for axes in panels:
        axes.fill_between(levels, np.r_[0, low, 1], np.r_[0, high, 1], **_CHANCE)
        axes.plot([0, 1], [0, 1], color="black", linestyle=":", linewidth=0.8)
        axes.set(xlabel="credibility level", xlim=(0, 1), ylim=(0, 1.01))

    def held(ranks: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.sort(ranks, axis=None), levels) / ranks.size

    widths = 2 * np.abs(view.check["marginal"] - 0.5)
    for own in widths.T:
        thin = {"linewidth": 1.2 if widths.shape[1] == 1 else 0.6, "label": "each quantity"}
        panels[0].plot(levels, held(own), color=BLUE, **thin)
    panels[0].set(title="central intervals", ylabel="share of the truths inside")
    panels[1].plot(levels, held(view.check["tarp"]), color=style.GREEN, label="TARP")
    panels[1].plot(levels, held(view.check["radial"]), "--", color=ORANGE, label="ellipsoids")
    panels[1].set_title("all quantities together")
    return style.finished(figure, view.status.verdict, [too_few])
