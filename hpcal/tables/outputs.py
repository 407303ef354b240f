"""The values in the file that a program wrote."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from hpcal.arrays import Floats
from hpcal.tables import arrays
from hpcal.tables.cells import as_text, lines_of, loosely, read_bytes
from hpcal.tables.layout import Table, find_table
from hpcal.tables.marks import FILL_VALUES, are_among
from hpcal.tables.names import HOUR_NAMES, TIME_NAMES, Name, choose

LARGEST_TEXT = 50_000_000  # bytes
_PLAIN = b"0123456789.+-eEdD \t\r\n"
_D_AS_E = bytes.maketrans(b"dD", b"ee")


def read_output(path: Path, wanted: Sequence[Name], skip: int) -> Floats:
    """Each column or variable in turn, without its first values. NaN stands for a missing one."""
    if not path.stat().st_size:
        raise ValueError("is empty")
    series: list[Floats]
    if arrays.is_netcdf(path):
        with arrays.opened_netcdf(path) as file:
            variables = arrays.chosen_variables(file, wanted, "model.variable")
            series = [arrays.values_of(variable).ravel() for variable in variables]
    elif arrays.is_npy(path):
        series = [*arrays.read_npy(path, wanted, "model.column").reshape(len(wanted) or 1, -1)]
    else:
        series = _from_text(read_bytes(path, LARGEST_TEXT), wanted)
    if not len(values := np.concatenate([each[skip:] for each in series])):
        raise ValueError("holds no numbers" + f" after the first {skip}" * bool(skip))
    values[are_among(values, FILL_VALUES)] = np.nan
    return values


def _from_text(content: bytes, wanted: Sequence[Name]) -> list[Floats]:
    if not (wanted or content.translate(None, _PLAIN)):
        cells = content.translate(_D_AS_E).split(None, arrays.MOST_VALUES)
        arrays.check_size(len(cells))
        with suppress(ValueError):
            return [np.fromiter(map(float, cells), float, len(cells))]
    table = find_table(lines_of(as_text(content)), wanted)
    choices = table.choices(wanted)
    if not wanted and table.header:
        times = TIME_NAMES | HOUR_NAMES | {"step"}
        choices = {n: c for n, c in choices.items() if loosely(str(n)) not in times}
    is_whole = not wanted and (len(table.rows) == 1 or not table.header)
    columns = [*choices.values()] if is_whole else choose(choices, wanted, "model.column")
    _check_overflow(table, None if is_whole else columns)
    series = (
        [table.every_number()] if is_whole and not table.header else [*table.numbers(columns).T]
    )
    arrays.check_size(sum(map(len, series)))
    return series


def _check_overflow(table: Table, columns: list[int] | None) -> None:
    """Stars may also run into the next field, and so change the number of cells."""
    for line, row in table.rows.items():
        cells = row if columns is None or len(row) < table.width else [row[c] for c in columns]
        if any("**" in cell or cell == "*" for cell in cells):
            stars = re.findall(r"\*+", " ".join(cells))[0]
            raise ValueError(f"line {line} has {stars}, Fortran's overflow of a number's format")
