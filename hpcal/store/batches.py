"""A calibration's finished batches: writing one, and reading them as a method needs them."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcal.arrays import Floats, Integers
from hpcal.methods import Runs
from hpcal.store import hdf5
from hpcal.store.files import checksum, replacing
from hpcal.store.gathering import Crew, common_layout, fill
from hpcal.store.inventory import RunFolder
from hpcal.store.parts import Part, failures_of
from hpcal.store.seals import Map, glance, seal
from hpcal.store.timeline import busy_workers

KEPT_BYTES = 100_000_000  # of batches in memory
BOOKKEEPING = {"parameters", "sound", "reused", "seconds", "failure", "reasons"}  # no results


def write_batch(
    folder: RunFolder,
    index: int,
    theta: Floats,
    parts: Sequence[Part],
    crew: Crew,
    prior_draws: int = 0,
    **facts: Any,
) -> None:
    """`prior_draws` leading rows are independent draws of the prior."""
    began, reused = time.time(), np.zeros(len(theta), bool)
    for part in parts:
        reused[part.start : part.stop] = part.is_reused
    failures = dict(failures_of(parts))
    sound = np.ones(len(theta), bool)
    sound[list(failures)] = False
    reasons = {reason: number for number, reason in enumerate(dict.fromkeys(failures.values()))}
    layout = common_layout(part.layout for part in parts)
    with replacing(folder.batch_file(index)) as temporary:
        with hdf5.creating(temporary) as file:
            file["parameters"], file["sound"], file["reused"] = theta, sound, reused
            file["failure"] = np.array([reasons[reason] for reason in failures.values()], int)
            file.create_dataset("reasons", data=list(reasons), dtype=h5py.string_dtype())
            for name, (kind, shape) in layout.items():
                file.create_dataset(name, (len(theta), *shape), kind, **hdf5.reserved())
        facts |= {
            "runs": len(theta),
            "layout": layout,
            "failed": len(failures),
            "reused": int(reused.sum()),
            "prior_draws": prior_draws,
            "first_failure": next(iter(reasons), ""),
            "parameters": checksum(theta.tobytes()),
            "writers": fill(temporary, folder.parts_folder(index), parts, crew),
            "simulating": busy_workers([part.span for part in parts if part.span]),
            "storing": [[began, time.time()]],
        }
        seal(temporary, facts, crew.map)
    shutil.rmtree(folder.parts_folder(index), ignore_errors=True)


def failures_in(file: h5py.File, members: Integers) -> dict[int, str]:
    """The reasons of those of a batch's `members` that failed."""
    failed = np.flatnonzero(~file["sound"][()])
    is_wanted = np.isin(failed, members)
    reasons = file["reasons"].asstr()[()][file["failure"][()][is_wanted]]
    return dict(zip(failed[is_wanted].tolist(), reasons, strict=True))


def holds(path: Path, theta: Floats) -> bool:
    return bool(glance(path)["parameters"] == checksum(theta.tobytes()))


class StoredBatches(Sequence[Runs]):
    """The first `count` batches. Only the ones last used stay in memory."""

    def __init__(self, folder: RunFolder, spread: Map, outputs: int, latents: int) -> None:
        self.folder, self.spread, self.count_stored = folder, spread, 0
        self._widths = {"summary": outputs} | ({"latent": latents} if latents else {})
        self._kept: dict[int, Runs] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return self.count_stored

    def __getitem__(self, which: Any) -> Any:
        index = range(len(self))[which]
        if isinstance(index, range):
            return [self[each] for each in index]
        runs = self._kept.pop(index) if index in self._kept else self._read(index)
        self._kept[index] = runs
        return runs

    def _read(self, index: int) -> Runs:
        while self._bytes > KEPT_BYTES:
            self._bytes -= _size(self._kept.pop(next(iter(self._kept))))
        with hdf5.reading(self.folder.batch_file(index), self.spread) as file:
            theta, sound = file["parameters"][()], file["sound"][()]
            arrays = {
                name: file[name][()] if sound.any() else np.full((len(theta), width), np.nan)
                for name, width in self._widths.items()
            }
        runs = Runs(theta, sound=sound, **arrays)
        self._bytes += _size(runs)
        return runs


def _size(runs: Runs) -> int:
    return runs.theta.nbytes + runs.summary.nbytes
