"""What the netCDF files that users open have in common."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
from numpy.typing import ArrayLike

from hpcal.store import hdf5

RESERVED = ("chain", "draw", "member", "value", "output", "failure", "seconds")


def check_parameter_name(name: str, kind: str = "parameter") -> None:
    """A parameter becomes a netCDF variable, beside those of the file's own."""
    if name in RESERVED:
        raise ValueError(f"a {kind} cannot be called {name!r}: result files use that name")
    if not re.fullmatch(r"\w[^/\x00-\x1f\x7f]{0,60}(?<! )", name):
        raise ValueError(
            f"a {kind} cannot be called {name!r}: a name starts with a letter, a digit or _, "
            "has no /, and has at most 61 characters"
        )


@contextmanager
def creating(path: Path) -> Iterator[h5netcdf.File]:
    with hdf5.creating(path, track_order=True) as container, h5netcdf.File(container, "w") as file:
        set_attributes(file, source=f"hpcal {version('hpcal')}")
        yield file


def set_attributes(owner: Any, **attributes: Any) -> None:
    for name, value in attributes.items():
        # As characters, which is the only text that Fortran's and older tools' readers take.
        owner.attrs[name] = np.bytes_(value.encode()) if isinstance(value, str) else value


def declare(
    group: h5netcdf.Group,
    name: str,
    dimensions: Sequence[str],
    shape: Sequence[int],
    **options: Any,
) -> h5netcdf.Variable:
    """Also creates the dimensions that the group lacks."""
    for dimension, size in zip(dimensions, shape, strict=True):
        if dimension not in group.dimensions:
            group.dimensions[dimension] = size
    return group.create_variable(name, tuple(dimensions), **options)


def add_variable(
    group: h5netcdf.Group,
    name: str,
    dimensions: Sequence[str],
    values: ArrayLike,
    **attributes: Any,
) -> None:
    array = np.asarray(values)
    if array.dtype.kind in "UO":
        array = array.astype(h5py.string_dtype())
    variable = declare(group, name, dimensions, array.shape, dtype=array.dtype, data=array)
    set_attributes(variable, **attributes)
