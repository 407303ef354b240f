"""A sample of parameters that another tool drew: a table, a NumPy array or a netCDF file."""

import bz2
import gzip
import re
from pathlib import Path
from typing import Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.store.netcdf import variable_name
from hpcal.tables.arrays import is_netcdf, is_npy, map_npy, opened_netcdf, values_of
from hpcal.tables.cells import (
    LABELS,
    MOST_LINES,
    OverLimit,
    as_text,
    lines_of,
    listed,
    number_like,
    read_lines,
    reading,
    split,
)
from hpcal.tables.runs import LARGEST_TEXT, MOST_TITLE_LINES, columns_called, key_of, place_of

FEWEST_DRAWS = 50
MOST_VALUES = 50_000_000
_UNITS = re.compile(r"\s*(\(.*\)|\[.*\])$")
_WEIGHTS = re.compile(r"(log_?)?(w|wt|weights?)", re.IGNORECASE)
_PACKED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}


def read_sample(path: Path, names: list[str], order: list[str] | None = None) -> tuple[Floats, str]:
    """(draws, names), and a remark if its columns had to be taken for those of `order`."""
    order = order or names
    with reading(path):
        if is_npy(path):
            sample, remark = _in_array(path, order), "its columns"
        elif is_netcdf(path):
            sample, remark = _in_netcdf(path, names), ""
        else:
            sample, remark = _in_table(_lines(path), names, order)
        if remark:
            if not {*names} <= {*order}:
                raise ValueError(f"no header names {listed(names)}")
            sample = sample[:, [*map(order.index, names)]]
        if len(sample) < FEWEST_DRAWS:
            raise ValueError(f"a sample needs {FEWEST_DRAWS} draws, and this has {len(sample)}")
        if not np.isfinite(sample).all():
            raise ValueError("a draw is missing, or is not finite")
    return sample, f"{path.name}: {remark} were taken for {listed(order)}." * bool(remark)


def _check_size(size: int) -> None:
    if size > MOST_VALUES:
        raise OverLimit(f"over the limit of {MOST_VALUES} values")


def _in_array(path: Path, names: list[str]) -> Floats:
    _check_size((array := map_npy(path)).size)
    if (array.shape[-1] if array.ndim > 1 else 1) != len(names):
        raise ValueError(f"its shape is {array.shape}, and should be (draws, {len(names)})")
    return np.asarray(array, float).reshape(-1, len(names))


def _in_netcdf(path: Path, names: list[str]) -> Floats:
    with opened_netcdf(path) as file:
        known = file.groups.get("posterior", file).variables
        if missing := [name for name in names if not known.keys() & {name, variable_name(name)}]:
            raise ValueError(f"it has no variable for {listed(missing)}")
        variables = [known[name if name in known else variable_name(name)] for name in names]
        _check_size(sum(each.size for each in variables))
        if len({each.shape for each in variables}) > 1:
            raise ValueError("its parameters differ in shape")
        return np.transpose([values_of(each).ravel() for each in variables])


def _lines(path: Path) -> list[str]:
    if not (unpack := _PACKED.get(path.suffix.lower())):
        return read_lines(path, LARGEST_TEXT)
    try:
        with unpack(path) as file:
            content = file.read(LARGEST_TEXT + 1)
    except EOFError:
        raise ValueError("it is cut short") from None
    if len(content) > LARGEST_TEXT:
        raise OverLimit(f"over the limit of {LARGEST_TEXT // 10**6} MB")
    return lines_of(as_text(content))


def _in_table(lines: list[str], names: list[str], order: list[str]) -> tuple[Floats, str]:
    """By name. A table that names no parameter at all may have them in `order`."""
    if not (last := next((line for line in reversed(lines) if line.strip(' \t,;"')), "")):
        raise ValueError("it is empty")
    separator = next((mark for mark in ";\t," if mark in last), " ")
    head, width = (
        [split(line, separator) for line in lines[:MOST_TITLE_LINES]],
        len(split(last, separator)),
    )
    is_row = [
        len(row) == width and any(number_like(cell) is not None for cell in row[-2:])
        for row in head
    ]
    if not any(is_row):
        return columns_called(lines, names, MOST_LINES), ""
    first, counts = is_row.index(True), [*map(str, range(width + 1))]
    first += head[first] in (counts[:-1], counts[1:], ["", *counts[:-2]])  # columns' numbers
    headers = [
        [""] * (width - len(cells)) + cells  # R names no column for its rows' names
        for line in reversed(lines[:first])
        for mark in (separator, ",", " ")
        if len(cells := split(line.strip(" ").removeprefix("#"), mark)) in (width, width - 1)
    ]
    known = {*map(key_of, [*names, *order])}
    named = [
        [cell if key_of(cell) in known else _UNITS.sub("", cell) for cell in each]
        for each in headers
    ]
    header = max(named, key=lambda cells: len(known & {*map(key_of, cells)}), default=[])
    for cell in (cell for cell in header if key_of(cell) not in known and _WEIGHTS.fullmatch(cell)):
        raise ValueError(f"its draws have weights, in {cell}: resample them to equal ones")
    if known & {*map(key_of, header)}:
        if lacking := [name for name in names if key_of(name) not in map(key_of, header)]:
            raise ValueError(f"its header lacks {listed(lacking)}")
        places, remark = [place_of(name, header) for name in names], ""
    else:
        header = header or [f"column {place + 1}" for place in range(width)]
        places = [place for place, cell in enumerate(header) if cell.lower() not in LABELS]
        if len(places) != len(order):
            raise ValueError(
                f"it has {len(places)} columns for {len(order)} parameters, and no header that "
                f"names them: {listed(order)}"
            )
        remark = listed([header[place] for place in places])
    keys = [f"column_{place + 1}" for place in range(width)]
    renamed = [""] * (first - 1) + [separator.join(keys), *lines[first:]]
    return columns_called(renamed, [keys[place] for place in places], MOST_LINES), remark
