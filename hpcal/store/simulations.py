"""The netCDF file that `simulate` writes."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import HpcalError
from hpcal.store import hdf5
from hpcal.store.claims import claiming
from hpcal.store.files import checksum, remove_unfinished, replacing
from hpcal.store.gathering import Crew, common_layout, fill
from hpcal.store.inventory import part_paths
from hpcal.store.netcdf import add_variable, creating, declare, set_attributes
from hpcal.store.parts import Part, failures_of
from hpcal.store.seals import is_intact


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
        with h5py.File(path, locking=False) as file:
            return (
                np.bytes_(file.attrs.get("source", b"")).startswith(b"hpcal") and "output" in file
            )
    except (OSError, UnicodeError):
        return False


@contextmanager
def parts_folder(path: Path, request: str, may_stall: bool) -> Iterator[Path]:
    """Where the runs for `path` wait. It outlives an early end, for the same `request`."""
    scratch = path.with_name(f"{path.name}.parts")
    with claiming(scratch, may_stall):
        folder = scratch / f"request-{checksum(request.encode())[-16:]}"
        remove_unfinished(scratch)
        try:
            yield folder
        except HpcalError:
            if all(failed == stop - start for start, stop, failed in part_paths(folder).values()):
                _remove(scratch, folder)  # there is nothing to keep, and the fault may pass
            raise
        _remove(scratch, *scratch.glob("request-*"))


def settled(folder: Path, theta: Mapping[str, Floats]) -> dict[str, Floats]:
    """The parameters as the first attempt drew them: another processor may round differently."""
    path = folder / "parameters.h5"
    if not is_intact(path):
        folder.mkdir(exist_ok=True)
        hdf5.save(path, {"theta": np.array(list(theta.values()))})
    return dict(zip(theta, hdf5.load(path)["theta"], strict=True))


def _remove(scratch: Path, *requests: Path) -> None:
    for request in requests:
        shutil.rmtree(request, ignore_errors=True)
    if all(path.name.startswith("claim-") for path in scratch.iterdir()):
        shutil.rmtree(scratch, ignore_errors=True)


def write_simulations(
    path: Path,
    folder: Path,
    parts: Sequence[Part],
    theta: Mapping[str, Floats],
    labels: Labels,
    crew: Crew,
) -> None:
    size = sum(map(len, parts))
    failures = np.full(size, "", object)
    for member, reason in failures_of(parts):
        failures[member] = reason
    with replacing(path, folder) as temporary:
        with creating(temporary) as file:
            add_variable(file, "member", ["member"], np.arange(size))
            for name, values in theta.items():
                add_variable(file, name, ["member"], values)
            for name, (dimension, values) in labels.coordinates.items():
                add_variable(file, name, [dimension], values, **labels.attributes.get(name, {}))
            for name, (kind, shape) in common_layout(parts).items():
                dimensions = ("member", "value", "lat", "lon")[: 1 + len(shape)]
                options = {"dtype": kind, "fillvalue": np.nan, **hdf5.reserved()}
                variable = declare(file, name, dimensions, [size, *shape], **options)
                set_attributes(variable, **labels.attributes.get(name, {}))
            add_variable(file, "failure", ["member"], failures)
        fill(temporary, folder, parts, crew)
