"""What separates a table's cells."""

import re
from collections.abc import Sequence

import numpy as np

from hpcal.tables.cells import (
    loosely,
    split,
    to_number,
)
from hpcal.tables.names import TIME_NAMES, Name
from hpcal.tables.table import SAMPLE, is_value, sampled

_ONE_COMMA = re.compile(r"\s*([-+−–]?\d+)(,\d+(?:e[-+]?\d+)?)?\s*", re.IGNORECASE)
_TWO_NUMBERS = re.compile(r"\d\s+[-+−–]?[\d.,]+([ed][-+]?\d+)?$", re.IGNORECASE)


def has_decimal_commas(lines: list[str], wanted: Sequence[Name], may_be_typed: bool) -> bool:
    """Whether lines such as 3,14 are one column, and not two of whole numbers."""
    first = next((n for n, line in enumerate(lines) if _ONE_COMMA.fullmatch(line)), len(lines))
    rows = [row for line in sampled(lines[first:]) if (row := _ONE_COMMA.fullmatch(line))]
    if 2 * len(rows) <= len(sampled(lines[first:])) or not any(row[2] for row in rows):
        return False
    above = lines[first - 1] if first else ""
    if re.fullmatch(r"[^,]*,[^,\s][^,]*", above) or loosely(above.split(",")[0]) in TIME_NAMES:
        return False  # a header of two names
    if "," in above and not may_be_typed:
        return False
    if "," not in above and loosely(above) in {loosely(str(name)) for name in wanted}:
        return True
    if not all(row[2] for row in rows) or any(
        row[1] == "-0" or (len(row[2]) > 2 and row[2][1] == "0") for row in rows
    ):
        return may_be_typed or bool(above)
    steps = {*np.diff([int(to_number(row[1]) or 0) for row in rows]).tolist()}
    is_counted = len(rows) > 2 and len(steps) == 1 and steps != {0}
    if not (above or (may_be_typed and len(rows) > 1)) or (
        is_counted and (not above or "," in above)
    ):
        return False
    if is_counted or "," in above:
        raise ValueError(
            f"the comma in {rows[0][0].strip()} may mark decimals, or part two columns: use "
            "decimal points, or a header like year,value"
        )
    return True


def find_separator(lines: list[str]) -> str:
    """The one that gives most lines the most numbers. Commas may also be decimal ones."""
    sample = [line for line in sampled(lines) if re.search(r"[\d*]", line)]
    numeric = [line for line in sample if len(re.findall(r"[^\W\d]{3}", line)) < len(line) / 6]
    numeric, top = numeric or sample, lines[:SAMPLE]
    for separator in ";|\t,":
        rows = [row for line in numeric if len(row := split(line, separator)) > 1]
        rows = [row for row in rows if any(map(is_value, row))]
        if not rows or 2 * len(rows) < len(numeric):
            continue
        has_names = any(
            len(row := split(line, separator)) == len(rows[-1]) and not any(map(is_value, row))
            for line in top
        )
        is_spaced = 2 * sum(any(map(_TWO_NUMBERS.search, row)) for row in rows) > len(rows)
        if has_names or not is_spaced:
            return separator
    return " "
