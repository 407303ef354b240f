"""What the figures share: the width of a journal's page, and colours that all eyes tell apart."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

import matplotlib.style
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

# Okabe and Ito's.
BLUE, GREEN, ORANGE, PINK, _, RED = COLOURS = (
    *("#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#D55E00"),
)
GREY = "#777777"
TRUTH: dict[str, Any] = {"color": RED, "linestyle": "--", "linewidth": 1.1, "label": "truth"}
PAGE, COLUMN = 7.0, 3.6  # inches
LOWEST_ROW = 1.3
MOST_PANELS = 36
FORMATS = "png", "pdf", "svg"

_SETTINGS = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.labelsize": 8.5,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "figure.titlesize": 8.5,
    "figure.labelsize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse type 3
    "text.parse_math": False,  # a name with $ in it is no formula
}
_POWER = re.compile(r"(?<=[a-zA-Z)])-?\d\b")  # as CF writes it
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_WARNINGS = {
    "misfit": "MISFIT: the model does not fit the observations",
    "unreliable": "UNRELIABLE: do not trust this result",
    None: "Unfinished run",
}


def styled() -> AbstractContextManager[None]:
    return matplotlib.style.context(["default", _SETTINGS])


def save(figure: Figure, file: Path | IO[bytes], kind: str, dpi: int = 300) -> None:
    with styled():
        figure.savefig(file, format=kind, dpi=dpi)


def blank(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def panels(count: int, aspect: float = 0.75, **options: Any) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3 if count in (5, 6, 9) else 4 if count <= 16 else 5)
    rows, width = math.ceil(count / columns), COLUMN if count == 1 else PAGE
    figure = blank(width, rows * max(aspect * width / columns + 0.1, LOWEST_ROW) + 0.7)
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel().tolist()
    for place in range(count, len(axes)):
        axes[place].remove()
        axes[place - columns].tick_params(labelbottom=True)
    return figure, axes[:count]


def stack(count: int, height: float = 2.0, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = blank(PAGE, count * height + 0.45)
    return figure, figure.subplots(count, squeeze=False, **options).ravel().tolist()


def under_all(panels: Sequence[Axes], text: str) -> None:
    """For an axis that they share."""
    for axes in panels:
        if axes.xaxis.get_major_ticks()[0].label1.get_visible():
            axes.set_xlabel(text)


def label(name: str, units: Mapping[str, str] | str | None, width: int = 20) -> str:
    """On several lines if it is long. A name breaks after _ or a full stop, and units never."""
    words = re.findall(rf".{{1,{width}}}?(?:[_. ]+|$)|.{{{width}}}", name)
    if own := units.get(name) if isinstance(units, Mapping) else units:
        words.append(f" ({_POWER.sub(lambda power: power[0].translate(_RAISED), own)})")
    lines = [""]
    for word in words:
        lines[-1:] = [lines[-1] + word] if len(lines[-1] + word) <= width else [lines[-1], word]
    return "\n".join(filter(None, map(str.strip, lines)))


def _in_full(value: float, _: int) -> str:
    """matplotlib would set a common power of ten apart, where it runs into the label."""
    mantissa, exponent = f"{value:.12e}".split("e")
    return f"{float(mantissa):.13g}e{int(exponent)}".replace("-", "−") if value else "0"


def ticks(axis: Axis, is_logarithmic: bool = False, most: int = 4) -> None:
    """Call it once the data are drawn."""
    if is_logarithmic:
        getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
        axis.set_minor_formatter(ticker.NullFormatter())
    low, high = getattr(axis.axes, f"get_{axis.axis_name}lim")()
    size = max(abs(low), abs(high))
    is_plain = size < 1e5 and (low if is_logarithmic else size) > 1e-3
    if is_logarithmic and high > 10 * low:
        steps = (1, 3) if high < (300 if most > 3 else 30) * low else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=most + 2))
        axis.set_major_formatter("{x:g}" if is_plain else _in_full)
        return
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(ticker.ScalarFormatter(useOffset=False) if is_plain else _in_full)
    digits = math.log10((max(size, 1) if is_plain else 30 * size) / (high - low))
    fewer = min(int(max(digits, 0) / 1.5), most - 2) * (axis.axis_name == "x")  # for long labels
    axis.set_major_locator(ticker.MaxNLocator(most - fewer, steps=[1, 2, 5, 10]))


def caption(axes: Axes, text: str) -> None:
    axes.set_title(text, loc="right", color=GREY, size=7, pad=2)


def whole_numbers(axis: Axis, most: int = 6) -> None:
    axis.set_major_locator(ticker.MaxNLocator(most, integer=True, min_n_ticks=1))


def finished(figure: Figure, verdict: str | None = "ok", notes: Sequence[str] = ()) -> Figure:
    """With one legend, and above it all a verdict that warns: a figure travels without its run."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, texts = axes.get_legend_handles_labels()
        entries |= dict(zip(texts, handles, strict=True))
    is_narrow = figure.get_figwidth() < 5
    if entries:
        longest = max(map(len, entries))
        columns = max(1, min(len(entries), int(figure.get_figwidth() * 15 / (longest + 8))))
        columns = math.ceil(len(entries) / math.ceil(len(entries) / columns))
        figure.legend(entries.values(), [*entries], loc="outside lower center", ncols=columns)
    if lines := [*filter(None, [_WARNINGS.get(verdict), *notes])]:
        title = "\n".join(textwrap.fill(line, 55 if is_narrow else 110) for line in lines)
        figure.suptitle(title, color=RED if verdict and verdict in _WARNINGS else "black")
        figure.set_figheight(figure.get_figheight() + 0.15 * (1 + title.count("\n")))
    return figure


def some(names: Sequence[str], most: int, which: str = "first") -> tuple[list[str], str]:
    """As many as fit, and a note if that is not all."""
    note = f"The {which} {most} of {len(names)} parameters"
    return [*names[:most]], note * (len(names) > most)
