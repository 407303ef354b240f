"""Tables, durations and sizes."""

import math
from collections.abc import Sequence

type Rows = list[list[str]]  # the first is the header


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths, strict=True)]).rstrip()
        for name, *cells in rows
    ]


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{rounded(seconds / size)} {unit}"


def size_text(count: float) -> str:
    count = float(f"{count:.3g}")
    power = min(int(math.log10(max(count, 1))) // 3, 5)
    return f"{count / 1000**power:.3g} {['bytes', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.2g}'):f}".rstrip("0").rstrip(".")
