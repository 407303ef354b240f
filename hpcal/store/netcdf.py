"""What the netCDF files that users open have in common."""

import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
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
LONGEST_NAME = 61


def variable_name(name: str, taken: Container[str] = ()) -> str:
    """netCDF has no / in a name, and only a letter, a digit or _ at its start."""
    return "_" * (name in taken or not re.match(r"\w", name)) + name.replace("/", "%2F")


def check_parameter_names(names: Collection[str]) -> None:
    """A parameter or latent quantity becomes a netCDF variable, beside the file's own."""
    for name in names:
        if name in RESERVED or (variable_name(name) != name and variable_name(name) in names):
            raise ValueError(f"nothing can be called {name!r}: result files use that name")
        if not (name.isprintable() and name == name.strip() and 0 < len(name) <= LONGEST_NAME):
            raise ValueError(
                f"nothing can be called {name!r}: a name has 1 to {LONGEST_NAME} printable "
                "characters, and no space at either end"
            )


def described(name: str, units: str | None) -> dict[str, str]:
    """A variable's attributes."""
    attributes = {"long_name": name} if variable_name(name) != name else {}
    if units:  # xarray would turn the numbers into durations, for the plural alone
        attributes["units"] = re.sub(r"^(day|hour|minute|\w*second)s$", r"\1", units)
    return attributes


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


def add_sample(group: h5netcdf.Group, sample: Mapping[str, Any]) -> h5netcdf.Group:
    for axis, size in zip(("chain", "draw"), next(iter(sample.values())).shape, strict=True):
        add_variable(group, axis, [axis], np.arange(size))
    for name, values in sample.items():
        add_variable(group, variable_name(name), ["chain", "draw"], values)
    return group
