"""What the netCDF files that users open have in common."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import ArrayLike

from hpcal.store.files import replacing

RESERVED = ("chain", "draw", "member", "value", "output", "failure", "seconds")


def check_parameter_name(name: str) -> None:
    """A parameter becomes a netCDF variable, beside those of the file's own."""
    if name in RESERVED:
        raise ValueError(f"a parameter cannot be called {name!r}: result files use that name")
    if not re.fullmatch(r"\w[^/\x00-\x1f\x7f]{0,60}(?<! )", name):
        raise ValueError(
            f"a parameter cannot be called {name!r}: a name starts with a letter, a digit or _, "
            "has no /, and has at most 61 characters"
        )


@contextmanager
def creating(path: Path) -> Iterator[netCDF4.Dataset]:
    with replacing(path) as temporary, netCDF4.Dataset(temporary, "w") as file:
        file.source = f"hpcal {version('hpcal')}"
        yield file


def add_variable(
    group: netCDF4.Dataset,
    name: str,
    dimensions: Sequence[str],
    values: ArrayLike,
    **attributes: Any,
) -> None:
    """Also creates the dimensions that the group lacks."""
    array = np.asarray(values)
    for dimension, size in zip(dimensions, array.shape, strict=True):
        if dimension not in group.dimensions:
            group.createDimension(dimension, size)
    is_text = array.dtype.kind in "UO"
    variable = group.createVariable(name, str if is_text else array.dtype, tuple(dimensions))
    variable.setncatts(attributes)
    variable[:] = array.astype(object) if is_text else array
