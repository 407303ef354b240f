"""The monthly mean state that the model's anomalies ride on: its files and its seasons."""

from collections.abc import Mapping
from pathlib import Path

import netCDF4
import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import BadInput
from hpcal.models.cz import grid
from hpcal.models.cz.parameters import MONTHS
from hpcal.store.files import replacing

type MeanState = dict[str, Floats]  # each (12 months, 30 latitudes northward, 34 longitudes)

SHIPPED = Path(__file__).parent / "data" / "mean_state.nc"

# Meaning, units, and a range that any ocean keeps to in those units.
VARIABLES = {
    "sst": ("sea surface temperature", "degC", (-5, 45)),
    "wind_u": ("eastward wind", "m s-1", (-50, 50)),
    "wind_v": ("northward wind", "m s-1", (-50, 50)),
    "divergence": ("wind divergence", "1e-6 s-1", (-100, 100)),
    "upwelling": ("upwelling", "1e-3 cm s-1", (-100, 100)),
    "current_u": ("eastward surface current", "10 cm s-1", (-50, 50)),
    "current_v": ("northward surface current", "10 cm s-1", (-50, 50)),
}
CLASSIC_FILES = {
    "rcsstmn.data": ("sst",),
    "rcwindmn.data": ("wind_u", "wind_v"),
    "rcdivmn.data": ("divergence",),
    "wem.zeb": ("upwelling",),
    "uv.zeb": ("current_u", "current_v"),
}
_AXES = {"month": np.arange(1, 13), "lat": grid.LATITUDES, "lon": grid.LONGITUDES}
_AXIS_UNITS = {"month": "1", "lat": "degrees_north", "lon": "degrees_east"}


def source_files(path: Path) -> list[Path]:
    return [path / name for name in CLASSIC_FILES] if path.is_dir() else [path]


def read(path: Path) -> MeanState:
    """A netCDF file, or a folder of the classic Fortran files."""
    try:
        state = _read_classic(path) if path.is_dir() else _read_netcdf(path)
    except OSError as error:
        raise BadInput(f"cannot read the climatology {error.filename}: {error.strerror}") from None
    for name, (_, units, (low, high)) in VARIABLES.items():
        used = state[name][:, grid.FIELD_ROWS, grid.ACTIVE_COLUMNS]
        if not np.isfinite(used).all():
            raise BadInput(f"{path}: {name} has missing values within 21°S-21°N, 129°E-84°W")
        if used.min() < low or used.max() > high:
            span = f"from {used.min():g} to {used.max():g}"
            raise BadInput(f"{path}: {name} runs {span}, so it is not in {units}")
    return state


def _read_classic(folder: Path) -> MeanState:
    state: MeanState = {}
    for file, names in CLASSIC_FILES.items():
        values = np.dtype((">f4", (len(names), 34, 30)))
        record = np.dtype([("head", ">i4"), ("values", values), ("tail", ">i4")])
        months = np.fromfile(folder / file, record)
        if len(months) != 12 or (months["head"] != values.itemsize).any():
            raise BadInput(
                f"{folder / file} is not 12 big-endian Fortran records of {values.itemsize} bytes"
            )
        northward = months["values"].astype(float).transpose(1, 0, 3, 2)[:, :, ::-1]
        state |= dict(zip(names, northward, strict=True))
    return state


def _read_netcdf(path: Path) -> MeanState:
    # From disk, the library would read the lost end of a truncated netCDF-3 file as zeros.
    content = path.read_bytes()
    try:
        with netCDF4.Dataset(path.name, memory=content) as file:
            variables = {name.lower(): variable for name, variable in file.variables.items()}
            if missing := [name for name in VARIABLES if name not in variables]:
                raise BadInput(f"{path} lacks the mean state's {', '.join(missing)}")
            return {name: _on_model_grid(path, file, variables[name]) for name in VARIABLES}
    except OSError, RuntimeError:
        raise BadInput(f"the climatology {path} is damaged or is not netCDF") from None


def _on_model_grid(path: Path, file: netCDF4.Dataset, variable: netCDF4.Variable) -> Floats:
    """The three axes differ in length, which tells them apart whatever their names and order."""
    shape = [len(axis) for axis in _AXES.values()]
    if sorted(variable.shape) != shape:
        raise BadInput(
            f"{path}: {variable.name} has shape {variable.shape}, "
            "not 12 months, 30 latitudes and 34 longitudes"
        )
    order = [variable.shape.index(length) for length in shape]
    values = np.ma.filled(variable[:].astype(float), np.nan).transpose(order)
    for axis, expected in (1, grid.LATITUDES), (2, grid.LONGITUDES):
        name = variable.dimensions[order[axis]]
        if name not in file.variables:
            raise BadInput(f"{path} has no coordinate values for {name}")
        degrees = (np.asarray(file[name][:], float) + 45) % 360 - 45  # cut outside both axes
        same_length = degrees.shape == expected.shape
        if not (same_length and np.allclose(np.sort(degrees), expected, atol=0.01)):
            raise BadInput(
                f"{path}: {name} must run from {expected[0]:g} to {expected[-1]:g} "
                f"in steps of {expected[1] - expected[0]:g}"
            )
        values = values.take(np.argsort(degrees), axis)
    return values


def write(path: Path, state: MeanState, attributes: Mapping[str, str]) -> None:
    with replacing(path) as temporary, netCDF4.Dataset(temporary, "w") as file:
        file.setncatts(dict(attributes))
        for name, values in _AXES.items():
            file.createDimension(name, len(values))
            file.createVariable(name, values.dtype, (name,))[:] = values
            file[name].units = _AXIS_UNITS[name]
        for name, (meaning, units, _) in VARIABLES.items():
            variable = file.createVariable(name, "f4", tuple(_AXES), compression="zlib")
            variable.setncatts({"long_name": meaning, "units": units})
            variable[:] = state[name]


def phases(state: MeanState, season: str) -> MeanState:
    """The mean state that step n sees is phase n modulo the number of phases."""
    if season == "annual":
        return {name: months.mean(axis=0, keepdims=True) for name, months in state.items()}
    if season != "cycle":
        return {name: months[[MONTHS.index(season)]] for name, months in state.items()}
    fraction, whole = np.modf(grid.months_at(np.arange(float(grid.STEPS_PER_YEAR))) - 0.499)
    month, fraction = whole.astype(int), fraction[:, None, None]
    return {
        name: (1 - fraction) * months[month] + fraction * months[(month + 1) % 12]
        for name, months in state.items()
    }
