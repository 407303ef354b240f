"""A calibration's folder: its job, its batches and its checkpoint."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import BadInput
from hpcal.store import hdf5
from hpcal.store.files import UNFINISHED
from hpcal.store.ownership import is_status_file
from hpcal.store.parts import Part, gather, list_parts


@dataclass(frozen=True)
class Tally:
    simulations: int = 0
    failed: int = 0
    first_failure: str = ""


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.record = self.path / "run.h5"
        self.checkpoint = self.path / "checkpoint.h5"
        self.status = self.path / "status.json"
        self.posterior = self.path / "posterior.nc"
        self.batches = self.path / "batches"

    def require(self) -> "RunFolder":
        if not is_status_file(self.status):
            raise BadInput(
                f"{self.path} is not a run folder: hpcal has no {self.status.name} there"
            )
        return self

    def check_usable(self) -> None:
        """Refuse a place that holds something else, since starting a run tidies it."""
        if is_status_file(self.status) or not self.path.exists():
            return
        if self.path.is_file() or any(path.suffix != UNFINISHED for path in self.path.iterdir()):
            raise BadInput(f"{self.path} exists and is not a run folder; choose another with --out")

    def batch_file(self, index: int) -> Path:
        return self.batches / f"{index:05}.h5"

    def parts_folder(self, index: int) -> Path:
        return self.batches / f"{index:05}.parts"

    def tidy(self) -> None:
        """Remove what a killed process left half written, or had already gathered."""
        for path in self.path.rglob(f".*{UNFINISHED}"):
            path.unlink(missing_ok=True)
        for folder in self.batches.glob("*.parts"):
            if folder.with_suffix(".h5").exists():
                shutil.rmtree(folder)

    def clear(self) -> None:
        for path in self.record, self.checkpoint:
            path.unlink(missing_ok=True)
        shutil.rmtree(self.batches, ignore_errors=True)

    def gather_batch(self, index: int, theta: Floats, parts: Sequence[Part]) -> None:
        with hdf5.creating(self.batch_file(index)) as file:

            def create(name: str, like: Floats) -> h5py.Dataset:
                shape = (len(theta), *like.shape)
                return file.create_dataset(name, shape, like.dtype, fillvalue=np.nan)

            failures = gather(self.parts_folder(index), parts, len(theta), create)
            file["parameters"] = theta
            file["sound"] = np.array([not failure for failure in failures])
            file.create_dataset("failure", data=failures, dtype=h5py.string_dtype())
        shutil.rmtree(self.parts_folder(index), ignore_errors=True)

    def read_batch(self, index: int, *names: str) -> list[Any]:
        with hdf5.reading(self.batch_file(index)) as file:
            return [file[name][()] for name in names]

    def tally(self) -> Tally:
        """Counted from the files, so it is right after a kill and while a run is live."""
        # Parts are listed first: a batch that is gathered meanwhile is then still seen.
        pending = {folder.stem: list_parts(folder) for folder in self.batches.glob("*.parts")}
        simulations, failed, first_failure = 0, 0, ""
        for path in sorted(self.batches.glob("*.h5")):
            pending.pop(path.stem, None)
            with hdf5.reading(path) as file:
                sound = file["sound"][()]
                if not first_failure and not sound.all():
                    first_failure = file["failure"].asstr()[sound.argmin()]
            simulations, failed = simulations + len(sound), failed + int(np.sum(~sound))
        parts = [part for parts in pending.values() for part in parts]
        failed += sum(part.failed for part in parts)
        return Tally(simulations + sum(map(len, parts)), failed, first_failure)
