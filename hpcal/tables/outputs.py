"""The values in the file that a program wrote."""

import re
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np

from hpcal.arrays import Floats
from hpcal.tables import arrays
from hpcal.tables.cells import MOST_CELLS, as_text, lines_of, loosely, read_bytes
from hpcal.tables.layout import find_table
from hpcal.tables.marks import FILL_VALUES, are_among
from hpcal.tables.names import HOUR_NAMES, TIME_NAMES, Name, choose
from hpcal.tables.table import Table

LARGEST_TEXT = 50_000_000  # bytes
FIRST_LINES = 12
_TIMES = TIME_NAMES | HOUR_NAMES | {"step"}
_PLAIN = b"0123456789.+-eEdD \t\r\n"
_D_AS_E = bytes.maketrans(b"dD", b"ee")


def read_output(path: Path, wanted: Sequence[Name], skip: int) -> Floats:
    """Each column or variable in turn, without its first rows. NaN stands for a missing one."""
    if not path.stat().st_size:
        raise ValueError("is empty")
    series: list[Floats]
    if arrays.is_netcdf(path):
        with arrays.opened_netcdf(path) as file:
            variables = arrays.chosen_variables(file, wanted, "model.variable")
            series = [np.atleast_1d(arrays.values_of(variable)) for variable in variables]
    elif arrays.is_npy(path):
        series = [*arrays.read_npy(path, wanted, "model.column")]
    else:
        series = _from_text(read_bytes(path, LARGEST_TEXT), wanted)
    if not len(values := np.concatenate([each[skip:].ravel() for each in series])):
        raise ValueError("holds no numbers" + f" after the first {skip}" * bool(skip))
    values[are_among(values, FILL_VALUES)] = np.nan
    return values


def _from_text(content: bytes, wanted: Sequence[Name]) -> list[Floats]:
    _check_last_number(content)
    if not (wanted or content.translate(None, _PLAIN)):
        cells = content.translate(_D_AS_E).split(None, arrays.MOST_VALUES)
        arrays.check_size(len(cells))
        with suppress(ValueError):
            return [np.fromiter(map(float, cells), float, len(cells))]
    with suppress(ValueError):
        if series := _from_plain_rows(content, wanted):
            return series
    table = find_table(lines_of(as_text(content)), wanted)
    columns = _columns(table, wanted)
    _check_overflow(table, columns)
    return [table.every_number()] if columns is None else [*table.numbers(columns).T]


def _check_last_number(content: bytes) -> None:
    """In a fixed format, it shows if the file ends before that number does."""
    *lines, last = [line.split() for line in content[-2000:].replace(b",", b" ").split(b"\n")]
    above = [line[-1] for line in lines[-9:] if line] if len(lines) > 1 else last[-9:-1]
    if not last or content[-1:].isspace() or len(above := above[1:]) < 2:
        return
    own, *shapes = (re.sub(rb"[\d+-]", b"0", x.lstrip(b"+-")) for x in (last[-1], *above))
    is_fixed = len({*shapes}) == 1 and re.search(rb"\.\d+0(e|$)|[ED]|e\+0", b"\n".join(above), re.M)
    if is_fixed and own != shapes[0] and shapes[0].startswith(own):
        raise ValueError(f"it is cut short, within its last number, {last[-1].decode()}")


def _columns(table: Table, wanted: Sequence[Name]) -> list[int] | None:
    """None stands for every number, in reading order."""
    if wanted:
        return choose(table.choices(wanted), wanted, "model.column")
    if not table.header:
        return None
    choices = table.choices([])
    if len(table.rows) == 1:
        return [*choices.values()]
    others = {name: column for name, column in choices.items() if loosely(str(name)) not in _TIMES}
    return choose(others, [], "model.column")


def _from_plain_rows(content: bytes, wanted: Sequence[Name]) -> list[Floats]:
    """Far quicker, where only numbers follow the header. Its first rows then tell the layout."""
    *top, rest = content.split(b"\n", FIRST_LINES)
    if len(top) < FIRST_LINES or rest.translate(None, _PLAIN + b",") or not rest.strip():
        return []
    table = find_table(lines_of(as_text(b"\n".join(top))), wanted)
    if rest.count(b"\n") * table.width > MOST_CELLS or max(table.rows) < FIRST_LINES:
        return []
    below = BytesIO(content.split(b"\n", min(table.rows) - 1)[-1].translate(_D_AS_E))
    numbers = np.loadtxt(below, delimiter=table.separator.strip(" ") or None, ndmin=2)
    if numbers.shape[1] != table.width:
        return []
    columns = _columns(table, wanted)
    series = [numbers.ravel()] if columns is None else [*numbers.T[columns]]
    arrays.check_size(sum(map(len, series)))
    return series


def _check_overflow(table: Table, columns: list[int] | None) -> None:
    """Stars may also run into the next field, and so change the number of cells."""
    for line, row in table.rows.items():
        cells = row if columns is None or len(row) < table.width else [row[c] for c in columns]
        if any("**" in cell or cell == "*" for cell in cells):
            stars = re.findall(r"\*+", " ".join(cells))[0]
            raise ValueError(f"line {line} has {stars}, Fortran's overflow of a number's format")
