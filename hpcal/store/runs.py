"""Reading the stored runs of a folder, which may be live or interrupted. Nothing is changed."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcal.arrays import Floats, Integers
from hpcal.errors import Damaged
from hpcal.methods import Runs
from hpcal.store import hdf5
from hpcal.store.batches import BOOKKEEPING, failures_in
from hpcal.store.gathering import common_layout
from hpcal.store.inventory import RunFolder, part_paths
from hpcal.store.parts import Layout, Part, read_part, usable_parts
from hpcal.store.seals import glance

BYTES_AT_ONCE = 2**23


@dataclass(frozen=True)
class Rows:
    """Consecutive runs of a batch. A failed one has NaN for its results."""

    batch: int
    members: Integers
    theta: Floats
    failures: dict[int, str]  # by member
    arrays: dict[str, Floats]  # `seconds`, and any results


class StoredRuns:
    """As they are when this is made: the finished batches, and the parts of any other."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.count, self._parts = folder, 0, dict[int, list[Part]]()
        self._theta = dict[int, Floats]()
        for index in folder.under_way():
            with suppress(Damaged):
                self._add_parts(index)
        self.batches, layouts = folder.gathered(), []
        for index in self.batches:
            self._parts.pop(index, None)
            self.count += (facts := glance(folder.batch_file(index)))["runs"]
            layouts.append(facts["layout"])
        parts = [part for own in self._parts.values() for part in own]
        self.count += sum(map(len, parts))
        self.layout: Layout = common_layout([*layouts, *(part.layout for part in parts)])

    def _add_parts(self, index: int) -> None:
        with hdf5.reading(self.folder.checkpoint_file(index)) as file:
            theta = self._theta[index] = file["proposal"][()]
        self._parts[index] = usable_parts(part_paths(self.folder.parts_folder(index)), theta)

    @property
    def indices(self) -> list[int]:
        return sorted([*self.batches, *(index for index, own in self._parts.items() if own)])

    def rows(self, names: set[str]) -> Iterator[Rows]:
        """With those arrays, a few megabytes at a time."""
        for index in self.indices:
            yield from (self._of_parts if index in self._parts else self._of_batch)(index, names)

    def _of_batch(self, index: int, names: set[str], stride: int = 1) -> Iterator[Rows]:
        with hdf5.reading_some(self.folder.batch_file(index), names | BOOKKEEPING) as file:
            datasets = {name: file[name] for name in names & file.keys()}
            size = len(theta := file["parameters"])
            row_bytes = sum(each.nbytes for each in (theta, *datasets.values())) / size
            step = stride * math.ceil(BYTES_AT_ONCE / row_bytes)
            for start in range(0, size, step):
                rows = slice(start, min(start + step, size), stride)
                members = np.arange(rows.start, rows.stop, stride)
                arrays = {name: dataset[rows] for name, dataset in datasets.items()}
                yield Rows(index, members, theta[rows], failures_in(file, members), arrays)

    def _of_parts(self, index: int, names: set[str], stride: int = 1) -> Iterator[Rows]:
        for part in self._parts[index][::stride]:
            stored, arrays = read_part(self.folder.parts_folder(index), part), {}
            for name in names & stored.keys():
                arrays[name] = np.full((len(part), *stored[name].shape[1:]), np.nan)
                arrays[name][part.members(name) - part.start] = stored[name]
            members = np.arange(part.start, part.stop)
            yield Rows(index, members, self._theta[index][members], dict(part.failures), arrays)

    def sample(self, index: int, most: int, outputs: int) -> Runs:
        """About that many runs, from all over a batch."""
        if is_under_way := index in self._parts:
            size = sum(map(len, self._parts[index]))
        else:
            size = glance(self.folder.batch_file(index))["runs"]
        read: Any = self._of_parts if is_under_way else self._of_batch
        pieces = []  # at odd strides, since members may come in opposite pairs
        for rows in read(index, {"summary"}, math.ceil(size / most) | 1):
            summary = rows.arrays.get("summary", np.full((len(rows.theta), outputs), np.nan))
            pieces.append(Runs(rows.theta, summary, ~np.isin(rows.members, [*rows.failures])))
        runs = Runs.joined(pieces)
        return runs[:: math.ceil(len(runs) / most) | 1]
