"""How well the emulator or the network has learned."""

import numpy as np
from matplotlib.figure import Figure

from hpcal.analysis.view import RunView
from hpcal.arrays import evenly
from hpcal.errors import Missing
from hpcal.figures import style
from hpcal.figures.style import BLUE, GREY, ORANGE
from hpcal.job.method import NEURAL

SHOWN_OUTPUTS = 5
SHOWN_ROUNDS = 12
FARTHEST = 5.0  # sds


def emulator(view: RunView) -> Figure:
    """The emulator's prediction of each run from all the others, from best output to worst."""
    if view.status.method not in ("ces", "boed"):
        raise Missing("only ces and boed have an emulator", is_beside_the_point=True)
    held_out = view.finished.traces["emulator"]
    simulated, predicted, sds = (held_out[key] for key in ("simulated", "predicted", "sd"))
    spread, errors = simulated.std(axis=0), simulated - predicted
    if not len(varying := np.flatnonzero(spread > 1e-12 * np.abs(simulated).max(axis=0))):
        raise Missing("no output varies among the emulator's runs")
    skill = 1 - np.mean(errors[:, varying] ** 2, axis=0) / spread[varying] ** 2
    places = evenly(len(varying), SHOWN_OUTPUTS)
    shown = np.argsort(-skill)[places]
    figure, panels = style.panels(len(shown) + 1, 0.9)
    units = view.output_units
    for axes, column, score in zip(panels, varying[shown], skill[shown], strict=False):
        x, y, dots = (
            simulated[:, column],
            predicted[:, column],
            {"markersize": 2 if len(simulated) > 100 else 4, "markeredgewidth": 0},
        )
        axes.axline((x.mean(), x.mean()), slope=1, color=GREY, linewidth=0.8, label="exact")
        axes.plot(x, y, "o", color=BLUE, alpha=0.7, label="held-out run", **dots)
        name = view.observed.names[held_out["output"][column]]
        axes.set_title(f"{style.label(name, None, 28)}\nR² = {score:.3f}", loc="right")
        axes.set(xlabel=style.label("model", units), ylabel=style.label("emulator", units))
        ends = axes.get_xlim() + axes.get_ylim()
        axes.set(xlim=(min(ends), max(ends)), ylim=(min(ends), max(ends)))
        style.ticks(axes.xaxis)
        style.ticks(axes.yaxis)
    scores = (errors[:, varying] / sds[:, varying].clip(1e-300)).clip(-FARTHEST, FARTHEST)
    x = np.linspace(-FARTHEST, FARTHEST, 200)
    panels[-1].hist(scores.ravel(), x[::6], density=True, color=BLUE, alpha=0.5)
    panels[-1].plot(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), color="black", label="normal")
    panels[-1].set(xlabel="error (emulator's sds)", ylabel="density")
    panels[-1].set_title(f"{len(varying)} output{'s' * (len(varying) > 1)}", loc="right")
    return style.finished(figure, view.status.verdict)


def training(view: RunView) -> Figure:
    """The network's loss in each round, on the runs that it learns from and on held-out ones."""
    if view.status.method not in NEURAL:
        raise Missing("only the neural methods train a network", is_beside_the_point=True)
    if not (curve := view.traces.get("training")):
        raise Missing("no training is stored yet")
    rounds = np.unique(curve["round"])[-SHOWN_ROUNDS:]
    figure, panels = style.panels(len(rounds), 0.75 + 0.2 * (len(rounds) > 2))
    for axes, number in zip(panels, rounds, strict=True):
        steps, own, held_out = (
            curve[k][curve["round"] == number] for k in ("step", "loss", "held_out_loss")
        )
        axes.plot(steps, own, ".--", color=ORANGE, markersize=3, label="training runs")
        axes.plot(steps, held_out, ".-", color=BLUE, markersize=3, label="held-out runs")
        best = {"color": "black", "fillstyle": "none", "label": "lowest"}
        axes.plot(steps[held_out.argmin()], held_out.min(), "o", **best)
        axes.set(xlabel="step", title=f"round {number:.0f}" * bool(rounds[-1] > 1))
        style.ticks(axes.xaxis)
    figure.supylabel("loss (nats)")
    return style.finished(figure, view.status.verdict)
