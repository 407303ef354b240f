"""The posterior: its marginals and its pairs."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from scipy.special import ndtr

from hpcal.analysis.view import RunView
from hpcal.arrays import Floats
from hpcal.errors import Missing
from hpcal.figures import style
from hpcal.figures.density import Scale
from hpcal.figures.style import BLUE, GREY, TRUTH
from hpcal.store.netcdf import variable_name
from hpcal.verdicts import DISTRUSTED

USUAL_PAIRS, MOST_PAIRS = 6, 10  # parameters
PAIR_DRAWS = 3000
NEIGHBOURS = 0.04  # of the draws, for the density at each
REGIONS = (
    (1.0, "#C9DFF0", "other draws"),
    (0.9, "#6FB1DC", "densest 90%"),
    (0.5, "#004C7A", "densest 50%"),
)
NEAR_PRIOR = 2.5  # a narrowing below which the whole prior is shown


def scale_of(view: RunView, name: str, others: Sequence[Floats] = ()) -> Scale:
    row, walls = view.summary.table[name], (-np.inf, np.inf)
    if name in view.prior.marginals:
        walls = tuple(view.prior.bounds[:, view.prior.names.index(name)])
    marks = [view.truth(name), row.get("best_fit")]
    samples = [view.summary.draws[name], *others]
    return Scale.around(samples, marks, view.is_logarithmic(name), walls)


def draw_prior(axes: Axes, view: RunView, name: str, scale: Scale) -> None:
    if marginal := view.prior.marginals.get(name):
        shape = marginal.shape
        below = ndtr(shape.to_normal(scale.edges.clip(shape.lower, shape.upper)))
        density = np.diff(below) / np.diff(scale.edges)
    else:
        wide = Scale.around([draws := view.traces["prior"][variable_name(name)]], [], False)
        density = np.interp(scale.centres, wide.centres, wide.density(draws), 0, 0)
    axes.plot(scale.centres, density, color=GREY, linestyle=":", label="prior")


def as_marginal(axes: Axes, view: RunView, name: str, scale: Scale, most_ticks: int) -> None:
    """Once the curves are drawn."""
    if (truth := view.truth(name)) is not None:
        axes.axvline(truth, **TRUTH)
    scale.apply(axes, most_ticks=most_ticks)
    axes.set(yticks=[], ylim=(0, None))
    axes.spines["left"].set_visible(False)


def _marginal(axes: Axes, view: RunView, name: str, scale: Scale, most_ticks: int) -> None:
    summary = view.summary
    row, draws = summary.table[name], summary.draws[name].ravel()
    if not summary.has_posterior:
        own = {
            "color": BLUE,
            "marker": "|",
            "linestyle": "",
            "label": "last ensemble (no posterior)",
        }
        axes.plot(draws, np.full(len(draws), 0.06), transform=axes.get_xaxis_transform(), **own)
        axes.axvline(row["best_fit"], color="black", label="best fit")
    else:
        x, density = scale.centres, scale.density(draws)
        meaning = "least bad values" if summary.verdict == "misfit" else "posterior"
        axes.plot(x, density, color=BLUE, label=meaning)
        if summary.verdict not in DISTRUSTED:
            inside = (row["5%"] <= x) & (x <= row["95%"])
            shade = {"color": BLUE, "alpha": 0.25, "linewidth": 0, "label": "90% interval"}
            axes.fill_between(x, density, where=inside, **shade)
    draw_prior(axes, view, name, scale)
    as_marginal(axes, view, name, scale, most_ticks)


def marginals(view: RunView) -> Figure:
    """Each parameter's posterior beside its prior, and the truth of a twin experiment."""
    table = view.summary.table
    names, note = style.some(view.chosen or view.quantities, style.MOST_PANELS)
    figure, panels = style.panels(len(names), 0.62)
    for axes, name in zip(panels, names, strict=True):
        narrowing = table[name].get("narrowing", np.inf)
        before = [view.traces["prior"][variable_name(name)]] * (narrowing < NEAR_PRIOR)
        _marginal(axes, view, name, scale_of(view, name, before), 4 + (len(names) < 4))
        axes.set_xlabel(style.label(name, view.units, 20 if len(names) > 9 else 30))
        if view.summary.verdict not in DISTRUSTED and 1.05 < narrowing < np.inf:
            ratio = f"{narrowing:.2g}" if narrowing < 10 or narrowing > 1e4 else f"{narrowing:.0f}"
            style.caption(axes, f"{ratio}× narrower")
    figure.supylabel("probability density")
    return style.finished(figure, view.status.verdict, [note])


def _most_correlated(view: RunView, count: int) -> list[str]:
    draws = np.array([view.summary.draws[name].ravel()[:PAIR_DRAWS] for name in view.quantities])
    with np.errstate(invalid="ignore", divide="ignore"):
        strength = np.triu(np.nan_to_num(np.abs(np.corrcoef(draws))), 1)
    pairs = np.transpose(np.unravel_index(np.argsort(-strength, axis=None), strength.shape))
    return [view.quantities[i] for i in sorted([*dict.fromkeys(pairs.ravel().tolist())][:count])]


def _density_ranks(points: Floats) -> Floats:
    """The share of the points that lie more densely. Unlike a grid, this keeps a ridge thin."""
    centred = points - points.mean(axis=0)
    white = np.linalg.svd(centred / centred.std(axis=0).clip(1e-300), full_matrices=False).U
    count = min(max(int(NEIGHBOURS * len(points)), 10), len(points))
    radii = KDTree(white).query(white, count)[0].mean(axis=1)
    return np.argsort(np.argsort(radii)) / len(radii)


def pairs(view: RunView) -> Figure:
    """The posterior of each pair of parameters, which shows their trade-offs and any modes."""
    summary, (names, note) = view.summary, style.some(view.chosen or view.quantities, MOST_PAIRS)
    if len(names) < 2:
        raise Missing("a pair plot needs two parameters")
    if not view.chosen and len(view.quantities) > USUAL_PAIRS + 2:
        names = _most_correlated(view, USUAL_PAIRS)
        note = style.some(view.quantities, USUAL_PAIRS, "most correlated")[1]
    size, count = summary.draws[names[0]].size, len(names)
    rows = np.random.default_rng(0).permutation(size)[:PAIR_DRAWS]
    draws, scales = (
        [summary.draws[n].ravel()[rows] for n in names],
        [scale_of(view, n) for n in names],
    )
    side = min(1.6 * count + 0.5, style.PAGE)
    figure, most_ticks = style.blank(side, side + 0.3), 3 + (count < 5)
    grid = figure.add_gridspec(count, count)
    has_regions = summary.has_posterior and summary.verdict not in DISTRUSTED
    for row, column in zip(*np.tril_indices(count), strict=True):
        axes = figure.add_subplot(grid[row, column])
        if row == column:
            _marginal(axes, view, names[row], scales[row], most_ticks)
        else:
            x, y = draws[column], draws[row]
            ranks = _density_ranks(np.c_[scales[column].scaled(x), scales[row].scaled(y)])
            for share, colour, meaning in REGIONS if has_regions else [(1, BLUE, None)]:
                dots = {
                    "color": colour,
                    "markeredgewidth": 0,
                    "markersize": 2.2,
                    "rasterized": True,
                }
                axes.plot(x[ranks < share], y[ranks < share], "o", **dots)
                axes.plot([], [], "o", color=colour, markersize=4, label=meaning)
            if (truth := view.truth(names[row])) is not None:
                cross = {"markeredgecolor": "white", "markeredgewidth": 0.6, "markersize": 7}
                axes.plot(view.truth(names[column]), truth, "P", color=style.RED, **cross)
            scales[column].apply(axes, "x", most_ticks)
            scales[row].apply(axes, "y", most_ticks)
        axes.tick_params(labelbottom=row == count - 1, labelleft=not column)
        if row == count - 1:
            axes.set_xlabel(style.label(names[column], view.units, 20 - count), size=8)
            texts = axes.xaxis.get_major_formatter().format_ticks(axes.get_xticks())
            axes.tick_params("x", labelrotation=90 * (count > 3 or max(map(len, texts)) > 5))
        if row and not column:
            axes.set_ylabel(style.label(names[row], view.units, 20 - count), size=8)
    figure.align_labels()
    return style.finished(figure, view.status.verdict, [note])
