"""Gathering a batch's parts into one file. The workers do it, so no bulk passes through rank 0."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import h5py
import numpy as np

from hpcal import stop
from hpcal.errors import Damaged, HpcalError
from hpcal.store import hdf5
from hpcal.store.files import sync
from hpcal.store.parts import Layout, Part

BYTES_PER_WRITER = 2**24  # with less, opening the file together costs more than a writer saves


class Crew(Protocol):
    @property
    def writers(self) -> int:
        """How many workers can write one file together."""
        ...

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]: ...

    def together(self, function: Callable[[Any, Any], Any], shares: Sequence[Any]) -> list[Any]:
        """`function(share, communicator)`, on a worker for each share. A lone one gets None."""
        ...


def common_layout(parts: Sequence[Part]) -> Layout:
    layout: Layout = {}
    for part in parts:
        for name, (kind, shape) in part.layout.items():
            if (known := layout.setdefault(name, (kind, shape))[1]) != shape:
                raise HpcalError(
                    f"the model's {name} has {known[0]} values in one run and {shape[0]} in another"
                )
    return layout


def fill(path: Path, folder: Path, parts: Sequence[Part], crew: Crew) -> int:
    """Copy the parts into the datasets that `path` has reserved. Returns how many workers wrote.

    Raises Damaged, once the damaged parts are removed.
    """
    layout = common_layout(parts)
    row = sum(np.dtype(kind).itemsize * math.prod(shape) for kind, shape in layout.values())
    wanted = max(2, row * sum(map(len, parts)) // BYTES_PER_WRITER)
    writers = min(wanted, crew.writers, len(parts))
    shares = [sorted(parts)[first::writers] for first in range(writers)]
    found = crew.together(partial(_copy, path, folder, sorted(layout)), shares)
    if damaged := [folder / part.name for share in found for part in share]:
        for part_path in damaged:
            part_path.unlink(missing_ok=True)
        raise Damaged(f"{damaged[0]} is damaged or missing")
    return writers


def _copy(path: Path, folder: Path, names: list[str], parts: list[Part], team: Any) -> list[Part]:
    damaged = []
    access = {"locking": False} if team is None else {"driver": "mpio", "comm": team}
    with h5py.File(path, "r+", **access) as file:
        datasets = {name: file[name] for name in names}
        for part in parts:
            stop.check()
            try:
                _copy_part(folder, part, datasets)
            except Damaged:
                damaged.append(part)
    sync(path)  # on a network file system each client has a cache of its own
    return damaged


def _copy_part(folder: Path, part: Part, datasets: dict[str, h5py.Dataset]) -> None:
    with hdf5.reading(folder / part.name) as source:
        for name, dataset in datasets.items():
            if name in part.layout:
                dataset[part.start : part.stop] = source[name][()]
            else:  # every run of the part failed
                for member in range(part.start, part.stop):
                    dataset[member] = np.full(dataset.shape[1:], np.nan)
