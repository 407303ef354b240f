"""Gathering a batch's parts into one file. The workers do it, so no bulk passes through rank 0."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import h5py
import numpy as np

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import Damaged
from hpcal.store.files import sync
from hpcal.store.parts import Layout, Part, read_part

# With less for each, opening the file together costs more than another writer saves.
BYTES_PER_WRITER = 2**24
PARTS_PER_WRITER = 200
BYTES_AT_ONCE = 2**22


class Crew(Protocol):
    @property
    def writers(self) -> int:
        """How many workers can write one file together."""
        ...

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]: ...

    def together(self, function: Callable[[Any, Any], Any], shares: Sequence[Any]) -> list[Any]:
        """`function(share, communicator)`, on a worker for each share. A lone one gets None."""
        ...


def common_layout(layouts: Iterable[Layout]) -> Layout:
    """With room for the longest output."""
    layout: Layout = {}
    for each in layouts:
        for name, entry in each.items():
            layout[name] = max(layout.get(name, entry), entry, key=lambda entry: entry[1])
    return layout


def _bytes_of_a_run(layout: Layout) -> int:
    return sum(np.dtype(kind).itemsize * math.prod(shape) for kind, shape in layout.values())


def fill(path: Path, folder: Path, parts: Sequence[Part], crew: Crew) -> int:
    """Copy the parts into the datasets that `path` has reserved. Returns how many workers wrote.

    Raises Damaged, once the damaged parts are removed.
    """
    layout, parts = common_layout(part.layout for part in parts), sorted(parts)
    wanted = max(2, _bytes_of_a_run(layout) * parts[-1].stop // BYTES_PER_WRITER)
    wanted = max(wanted, len(parts) // PARTS_PER_WRITER)
    # MPI-IO may take what precedes a colon for the name of a file system.
    writers = 1 if ":" in str(path) else min(wanted, crew.writers, len(parts))
    edges = [len(parts) * writer // writers for writer in range(writers + 1)]
    shares = [parts[first:last] for first, last in itertools.pairwise(edges)]
    found = crew.together(partial(_copy, path, folder, layout), shares)
    if damaged := [folder / part.name for share in found for part in share]:
        for part_path in damaged:
            part_path.unlink(missing_ok=True)
        raise Damaged(f"{damaged[0]} is damaged or missing")
    return writers


def _copy(path: Path, folder: Path, layout: Layout, parts: list[Part], team: Any) -> list[Part]:
    """A window of rows at a time, so that writes are large and memory is small."""
    damaged, waiting = [], deque(parts)
    loaded: dict[Part, dict[str, Floats]] = {}
    step = max(1, BYTES_AT_ONCE // _bytes_of_a_run(layout))
    access = {"locking": False} if team is None else {"driver": "mpio", "comm": team}
    with h5py.File(path, "r+", **access) as file:
        datasets = {name: file[name] for name in layout}
        for start in range(parts[0].start, parts[-1].stop, step):
            window = range(start, min(start + step, parts[-1].stop))
            loaded = {part: arrays for part, arrays in loaded.items() if part.stop > start}
            while waiting and waiting[0].start < window.stop:
                stop.check()
                part = waiting.popleft()
                try:
                    loaded[part] = read_part(folder, part)
                except Damaged:
                    damaged.append(part)
            for name, dataset in datasets.items():
                _write_window(dataset, name, window, loaded)
    sync(path)  # on a network file system each client has a cache of its own
    return damaged


def _write_window(
    dataset: h5py.Dataset, name: str, window: range, loaded: dict[Part, dict[str, Floats]]
) -> None:
    rows = np.full((len(window), *dataset.shape[1:]), np.nan, dataset.dtype)
    for part, arrays in loaded.items():
        if name in arrays:
            members = part.members(name)
            inside = slice(*members.searchsorted([window.start, window.stop]))
            place: Any = members[inside] - window.start, *map(slice, arrays[name].shape[1:])
            rows[place] = arrays[name][inside]
    dataset[window.start : window.stop] = rows
