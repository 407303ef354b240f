"""How the runs went, batch by batch. These need no posterior."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpcal.analysis.view import RunView
from hpcal.arrays import Floats
from hpcal.errors import Missing
from hpcal.figures import style
from hpcal.figures.style import BLUE, GREEN, GREY, ORANGE, PINK, RED, TRUTH
from hpcal.methods import DesignPlan, KalmanPlan
from hpcal.store.timeline import STAGES

PARTICLES = 20
DOTS = 600  # in a panel
LONGEST_PAUSE = 0.1  # of the time at work
_STAGE_STYLES = {
    "storing": (GREY, "storing"),
    "updating": (ORANGE, "the method, between batches"),
    "concluding": (GREEN, "last training and sampling"),
}


def _step_name(view: RunView) -> str:
    return "iteration" if isinstance(view.record.plan, KalmanPlan) else "batch"


def _parameters(view: RunView) -> tuple[list[str], str]:
    own = [name for name in view.chosen if name in view.prior.marginals]
    return style.some(own or view.prior.names, style.MOST_PANELS)


def _shuffled(values: Floats) -> Floats:
    """Alike for batches of one size. Their own order may have a pattern."""
    return np.random.default_rng(0).permutation(values)


def _dots(axes: Axes, numbers: list[int], values: list[Floats], meaning: str) -> None:
    shown = [_shuffled(each)[: 1 + DOTS // len(values)] for each in values]
    x = np.repeat(numbers, [*map(len, shown)])
    x = x + np.random.default_rng(0).uniform(-0.15, 0.15, len(x))
    dots = {"color": BLUE, "markersize": 2, "markeredgewidth": 0, "alpha": 0.6, "label": meaning}
    axes.plot(x, np.concatenate(shown), "o", **dots)


def _spread(axes: Axes, numbers: list[int], values: list[Floats]) -> None:
    low, middle, high = np.transpose([np.quantile(each, [0.05, 0.5, 0.95]) for each in values])
    if len(numbers) > 1:
        axes.fill_between(numbers, low, high, color=BLUE, alpha=0.15, linewidth=0, label="5-95%")
    axes.plot(numbers, middle, ".-", color="black", markersize=3, linewidth=1, label="median")
    axes.set_xlim(numbers[0] - 0.5, numbers[-1] + 0.5)


def _as_parameter_axis(axes: Axes, view: RunView, name: str) -> None:
    if (truth := view.truth(name)) is not None:
        axes.axhline(truth, **TRUTH)
    if len(axes.figure.axes) > 3:  # where a label at the side would take the panel's width
        axes.set_title(style.label(name, view.units, 22))
    else:
        axes.set_ylabel(style.label(name, view.units))
    style.ticks(axes.yaxis, view.is_logarithmic(name))
    style.whole_numbers(axes.xaxis, 5)


def paths(view: RunView) -> Figure:
    """The parameters at which the model was run, from the first batch to the last."""
    (names, note), numbers = _parameters(view), [batch.number for batch in view.batches]
    figure, panels = style.panels(len(names), sharex=True)
    is_ensemble = isinstance(view.record.plan, KalmanPlan) and len(numbers) > 1
    for axes, name in zip(panels, names, strict=True):
        values = [batch.theta[:, view.prior.names.index(name)] for batch in view.batches]
        if is_ensemble:
            members = np.full((len(values), PARTICLES), np.nan)
            for row, own in zip(members, values, strict=True):
                row[: len(own)] = _shuffled(own)[:PARTICLES]
            lines = axes.plot(numbers, members, color=BLUE, linewidth=0.4, alpha=0.5)
            lines[0].set_label("members")
        else:
            _dots(axes, numbers, values, "runs")
        _spread(axes, numbers, values)
        _as_parameter_axis(axes, view, name)
    style.under_all(panels, _step_name(view))
    return style.finished(figure, view.status.verdict, [note])


def misfit(view: RunView) -> Figure:
    """How far each batch's runs are from the observations. At 1, only noise sets them apart."""
    if not (batches := [batch for batch in view.batches if np.any(batch.misfits > 0)]):
        raise Missing("no run that has succeeded differs from the observations")
    numbers, values = [b.number for b in batches], [b.misfits[b.misfits > 0] for b in batches]
    figure, (axes,) = style.panels(1)
    _dots(axes, numbers, values, "runs")
    _spread(axes, numbers, values)
    if has_noise := view.observed.noise.variances.all():
        axes.axhline(1, color=GREY, linestyle=":", label="noise alone")
    unit = "sds of the noise" if has_noise else "sds of the first runs"
    axes.set(xlabel=_step_name(view), ylabel=f"RMS misfit ({unit})")
    style.ticks(axes.yaxis, True, 6)
    style.whole_numbers(axes.xaxis)
    return style.finished(figure, view.status.verdict)


def designs(view: RunView) -> Figure:
    """Where each of boed's rounds ran the model, and the information expected of it."""
    if not isinstance(view.record.plan, DesignPlan):
        raise Missing("only boed chooses designs", is_beside_the_point=True)
    (names, note), batches = _parameters(view), view.batches
    numbers = np.repeat([batch.number for batch in batches], [len(b.theta) for b in batches])
    theta, sound = (
        np.concatenate([getattr(b, key) for b in batches]) for key in ("theta", "sound")
    )
    figure, panels = style.panels(len(names) + 1, 0.85, sharex=True)
    gains = view.traces.get("design", {"round": [], "information_gain": []})
    panels[0].bar(gains["round"], gains["information_gain"], color=GREEN)
    panels[0].set(**{"title" if len(panels) > 3 else "ylabel": "expected gain (nats)"})
    for axes, name in zip(panels[1:], names, strict=True):
        values = theta[:, view.prior.names.index(name)]
        dots = {"markersize": 3.5 if len(theta) < 100 else 2, "markeredgewidth": 0, "alpha": 0.8}
        axes.plot(numbers[sound], values[sound], "o", color=BLUE, label="run", **dots)
        if not sound.all():
            axes.plot(numbers[~sound], values[~sound], "x", color=PINK, label="failed run")
        _as_parameter_axis(axes, view, name)
    style.under_all(panels, "round")
    return style.finished(figure, view.status.verdict, [note])


def workers(view: RunView) -> Figure:
    """How many workers ran the model at each time, and what rank 0 did while they waited."""
    timeline = view.folder.timeline(view.folder.tally())
    if not len(pieces := timeline.of("simulating")):
        raise Missing("hpcal has made no run itself")
    spans = np.concatenate([timeline.of(stage)[:, :2] for stage in STAGES])
    starts, ends = spans[np.argsort(spans[:, 0])].T
    ends = np.maximum.accumulate(ends)
    # A job may wait days for its next turn, so long pauses are cut out.
    gaps = starts[1:] - ends[:-1]
    is_cut = gaps > max(LONGEST_PAUSE * sum(timeline.seconds.values()), 1)
    cuts, skipped = starts[1:][is_cut], np.r_[0, np.cumsum(gaps[is_cut])]
    total = ends[-1] - starts[0] - skipped[-1]
    unit, size = ("h", 3600) if total > 18_000 else ("min", 60) if total > 300 else ("s", 1)

    def clock(times: Floats) -> Floats:
        return (times - starts[0] - skipped[np.searchsorted(cuts, times, "right")]) / size

    figure, (axes,) = style.stack(1)
    most = max(timeline.workers, np.ceil(pieces[:, 2].max() - 1e-6))

    def blocks(spans: Floats, heights: Floats | float, **options: object) -> None:
        levels = np.outer(np.broadcast_to(heights, len(spans)), [0, 1, 1, 0]).ravel()
        axes.fill_between(clock(spans[:, :2]).repeat(2), levels, linewidth=0, **options)

    pieces = pieces[np.argsort(pieces[:, 0])]
    blocks(pieces, pieces[:, 2], color=BLUE, label="running the model")
    for stage, (colour, meaning) in _STAGE_STYLES.items():
        if len(own := timeline.of(stage)):
            blocks(own, most, color=colour, alpha=0.35, label=meaning)
    for cut in clock(cuts):
        axes.axvline(cut, color=RED, linestyle="--", linewidth=0.8, label="a pause, cut out")
    axes.set(
        xlabel=f"time ({unit})",
        ylabel="busy workers",
        ylim=(0, 1.05 * most),
        xlim=(0, total / size),
    )
    style.whole_numbers(axes.yaxis)
    share = timeline.worker_seconds / (most * total)
    axes.set_title(f"The workers were busy for {share:.0%} of the time", loc="left")
    return style.finished(figure, view.status.verdict)
