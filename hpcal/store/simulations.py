"""The netCDF file that `simulate` writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import netCDF4
import numpy as np

from hpcal.arrays import Floats
from hpcal.store.netcdf import add_variable, creating
from hpcal.store.parts import Part, gather


@dataclass(frozen=True)
class Labels:
    """What a model knows of its results."""

    coordinates: Mapping[str, tuple[str, Floats]] = field(default_factory=dict)  # dimension, values
    attributes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by variable


def is_replaceable(path: Path) -> bool:
    """Only an earlier result of this kind is: the name may be a slip for an input's."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return True
    try:
        with netCDF4.Dataset(path) as file:
            return getattr(file, "source", "").startswith("hpcal") and "output" in file.variables
    except OSError:
        return False


def write_simulations(
    path: Path, folder: Path, parts: Sequence[Part], theta: Mapping[str, Floats], labels: Labels
) -> list[str]:
    """Returns why each member failed, or ""."""
    size = max(part.stop for part in parts)
    with creating(path) as file:
        add_variable(file, "member", ["member"], np.arange(size))
        for name, values in theta.items():
            add_variable(file, name, ["member"], values)
        for name, (dimension, values) in labels.coordinates.items():
            add_variable(file, name, [dimension], values, **labels.attributes.get(name, {}))

        def create(name: str, like: Floats) -> netCDF4.Variable:
            if like.ndim and "value" not in file.dimensions:
                file.createDimension("value", len(like))
            dimensions = ("member", "value", "lat", "lon")[: 1 + like.ndim]
            variable = file.createVariable(name, like.dtype, dimensions, fill_value=np.nan)
            variable.setncatts(dict(labels.attributes.get(name, {})))
            return variable

        failures = gather(folder, parts, size, create)
        add_variable(file, "failure", ["member"], np.array(failures, object))
    return failures
