"""The netCDF file that `simulate` writes."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5netcdf
import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import HpcalError
from hpcal.store import hdf5
from hpcal.store.claims import claiming
from hpcal.store.files import checksum, remove_unfinished, replacing
from hpcal.store.gathering import Crew, common_layout, fill
from hpcal.store.inventory import part_paths
from hpcal.store.netcdf import (
    add_variable,
    creating,
    declare,
    described,
    set_attributes,
    variable_name,
)
from hpcal.store.parts import Layout, Part, failures_of
from hpcal.store.seals import is_intact, seal

if TYPE_CHECKING:
    from hpcal.store.record import Record

_DIMENSIONS = {"summary": "statistic", "series": "observation", "latent": "quantity"}
_OURS: dict[str, Mapping[str, str]] = {
    "seconds": {"long_name": "time that the run took", "units": "s"},
    "summary": {"long_name": "what is compared with the observations, without noise"},
    "series": {"long_name": "the output, treated as the observed series is"},
}


@dataclass(frozen=True)
class Labels:
    """What a model knows of its results."""

    coordinates: Mapping[str, tuple[str, Any]] = field(default_factory=dict)  # dimension, values
    attributes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by variable
    findings: Mapping[str, str] = field(default_factory=dict)  # of the whole file

    def with_units(self, units: Mapping[str, str]) -> Labels:
        """The stated ones, by a parameter's name or as `output`."""
        stated = {n: {**self.attributes.get(n, {}), **described(n, u)} for n, u in units.items()}
        return replace(self, attributes={**self.attributes, **stated})

    def of_run(self, record: Record, findings: Mapping[str, str]) -> Labels:
        """With those of what a calibration stores beside the output."""
        observed, coordinates = record.observed, {**self.coordinates}
        coordinates["statistic"] = "statistic", observed.names
        if latents := record.job.get("latent"):
            coordinates["quantity"] = "quantity", latents
        if observed.first_month is not None and len(observed.series):
            months = observed.first_month + np.arange(len(observed.series))
            coordinates["year"] = "observation", (months + 0.5) / 12
        return replace(self, coordinates=coordinates, findings=findings).with_units(record.units)


def is_replaceable(path: Path) -> bool:
    """Only an earlier result of this kind is: the name may be a slip for an input's."""
    return not path.exists() or (path.is_file() and not path.stat().st_size) or holds_runs(path)


def holds_runs(path: Path) -> bool:
    try:
        with hdf5.opened(path) as file:
            return (
                np.bytes_(file.attrs.get("source", b"")).startswith(b"hpcal") and "output" in file
            )
    except OSError, UnicodeError:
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


def declare_runs(
    file: h5netcdf.File, size: int, parameters: Sequence[str], layout: Layout, labels: Labels
) -> dict[str, str]:
    """All but the values of a file with a row for each run. Returns the parameters' variables."""
    set_attributes(file, Conventions="CF-1.8", **labels.findings)
    add_variable(file, "member", ["member"], np.arange(size), long_name="number of the run")
    for name, (dimension, values) in labels.coordinates.items():
        add_variable(file, name, [dimension], values, **labels.attributes.get(name, {}))
    for name, (kind, shape) in layout.items():
        dimensions = ("member", _DIMENSIONS.get(name, "value"), "lat", "lon")[: 1 + len(shape)]
        options = {"dtype": kind, "fillvalue": np.nan, **hdf5.reserved()}
        variable = declare(file, name, dimensions, [size, *shape], **options)
        set_attributes(variable, **(_OURS | {**labels.attributes}).get(name, {}))
    taken = {*file.variables, *file.dimensions, *_DIMENSIONS, "year"}
    variables = {name: variable_name(name, taken) for name in parameters}
    for name, own in variables.items():
        attributes = {"long_name": name, **labels.attributes.get(name, {})}
        set_attributes(declare(file, own, ["member"], [size], dtype=float), **attributes)
    return variables


def write_simulations(
    path: Path,
    folder: Path,
    parts: Sequence[Part],
    theta: Mapping[str, Floats],
    labels: Labels,
    crew: Crew,
    is_sealed: bool,
) -> None:
    size, layout = sum(map(len, parts)), common_layout(part.layout for part in parts)
    failures = np.full(size, "", object)
    for member, reason in failures_of(parts):
        failures[member] = reason
    with replacing(path, folder) as temporary:
        with creating(temporary) as file:
            for name, variable in declare_runs(file, size, [*theta], layout, labels).items():
                file[variable][:] = theta[name]
            add_variable(file, "failure", ["member"], failures)
        fill(temporary, folder, parts, crew)
        if is_sealed:
            seal(temporary, {"runs": size, "failed": len(failures_of(parts))}, crew.map)
