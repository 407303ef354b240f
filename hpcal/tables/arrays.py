"""Arrays in .npy and netCDF files."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hpcal.tables.cells import OverLimit
from hpcal.tables.names import Name, choose

if TYPE_CHECKING:
    import netCDF4

MOST_VALUES = 5_000_000  # of a record, or of a run's output
LARGEST_NPY = 500_000_000  # bytes
LARGEST_MAPPED = 500_000_000


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def is_netcdf(path: Path) -> bool:
    return path.suffix.lower() in (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")


def check_size(count: int) -> None:
    if count > MOST_VALUES:
        raise OverLimit(f"its values are over the limit of {MOST_VALUES}")


def map_npy(path: Path) -> NDArray[Any]:
    """Mapped, so that an array that is too large is refused unread."""
    if path.stat().st_size > LARGEST_NPY:
        raise OverLimit(f"over the limit of {LARGEST_NPY // 10**6} MB")
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        cause = "it is cut short" if "mmap" in str(error) else error
        raise ValueError(f"not an array of numbers as numpy.save writes it ({cause})") from None


def read_npy(path: Path, columns: Sequence[Name], key: str) -> NDArray[np.float64]:
    """Those columns, or else the whole array as the only one."""
    array = map_npy(path)
    if array.dtype.kind not in "fiub":
        raise ValueError(f"holds {array.dtype}, not real numbers")
    if columns:
        array = array.reshape(len(array), -1) if array.ndim else array.reshape(1, 1)
        array = array.T[choose({n + 1: n for n in range(array.shape[1])}, columns, key)]
    check_size(array.size)
    return np.array(array if columns else np.atleast_1d(array)[None], float)


@contextmanager
def opened_netcdf(path: Path) -> Iterator[netCDF4.Dataset]:
    """From memory, since the library would read zeros past the end of a classic file."""
    import netCDF4

    content, size = None, path.stat().st_size
    with path.open("rb") as raw:
        if raw.read(3) == b"CDF" and size < LARGEST_MAPPED:
            content = mmap.mmap(raw.fileno(), 0, prot=mmap.PROT_READ)
    try:
        with netCDF4.Dataset(path, memory=content) as file:
            yield file
    except OSError, RuntimeError:
        raise ValueError("is cut short, or is no netCDF file") from None


def _variables(group: netCDF4.Dataset) -> Iterator[netCDF4.Variable]:
    yield from group.variables.values()
    for child in group.groups.values():
        yield from _variables(child)


def chosen_variables(
    file: netCDF4.Dataset, wanted: Sequence[Name], key: str
) -> list[netCDF4.Variable]:
    """Coordinates, and their bounds, count only where they are asked for."""
    numeric = [each for each in _variables(file) if getattr(each.dtype, "kind", "") in tuple("fiu")]
    helpers = {name for each in numeric for name in each.dimensions}
    for attribute in "coordinates", "bounds", "grid_mapping":
        helpers.update(*(str(getattr(each, attribute, "")).split() for each in numeric))
    choices: dict[Name, netCDF4.Variable] = {
        f"{each.group().path}/{each.name}".lstrip("/"): each
        for each in numeric
        if each.name not in helpers or each.name in wanted
    }
    variables = choose(choices, [*map(str, wanted)], key)
    check_size(sum(variable.size for variable in variables))
    return variables


def values_of(variable: netCDF4.Variable) -> NDArray[np.float64]:
    """Unpacked, with NaN for what is unwritten, marked as missing or out of its valid range."""
    return np.ma.filled(np.ma.asarray(variable[...]).astype(float), np.nan)
