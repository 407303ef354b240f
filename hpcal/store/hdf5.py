"""Sealed HDF5 files of arrays and plain values."""

import json
from collections.abc import Container, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcal.store.files import replacing
from hpcal.store.seals import Map, seal, verify, verify_ranges


@contextmanager
def creating(path: Path, **options: Any) -> Iterator[h5py.File]:
    # Through a Python file HDF5 takes no lock, which many cluster file systems would refuse, and
    # a full disk gives a plain OSError.
    with path.open("w+b") as stream, h5py.File(stream, "w", **options) as file:
        yield file


def opened(path: Path) -> h5py.File:
    """Unchecked, and without a lock."""
    return h5py.File(path, "r", locking=False)


@contextmanager
def reading(path: Path, spread: Map = map) -> Iterator[h5py.File]:
    """Raises Damaged."""
    verify(path, spread)
    with opened(path) as file:
        yield file


@contextmanager
def reading_some(path: Path, names: Container[str]) -> Iterator[h5py.File]:
    """The bulk of the other datasets is not checked, and must not be read. Raises Damaged."""
    try:
        with opened(path) as file:
            skipped = [each.id for name, each in file.items() if name not in names]
            spans = [(each.get_offset(), each.get_storage_size()) for each in skipped]
    except OSError, KeyError, RuntimeError, AttributeError:
        verify(path)
        raise
    edges = sorted(x for start, length in spans if length for x in (start, start + length))
    verify_ranges(path, zip([0, *edges[1::2]], [*edges[::2], path.stat().st_size], strict=True))
    with opened(path) as file:
        yield file


def reserved() -> dict[str, Any]:
    """Options for a dataset that gets its place at once, so that filling it changes no metadata."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return {"dcpl": properties, "fill_time": "never"}


def save(path: Path, contents: Mapping[str, Any], **facts: Any) -> None:
    """Arrays become datasets, and all else goes into the JSON text `plain`."""
    arrays = {name: value for name, value in contents.items() if isinstance(value, np.ndarray)}
    with replacing(path) as temporary:
        with creating(temporary) as file:
            if plain := {key: value for key, value in contents.items() if key not in arrays}:
                file["plain"] = json.dumps(plain)
            file.update(arrays)
        seal(temporary, facts)


def load(path: Path) -> dict[str, Any]:
    with reading(path) as file:
        contents = {name: dataset[()] for name, dataset in file.items()}
    return json.loads(contents.pop("plain", "{}")) | contents


def read_into(path: Path, arrays: dict[str, Any]) -> dict[str, Any]:
    """For many small files of known shapes: h5py's low level takes a third of the time."""
    verify(path)
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_file_locking(False, True)
    with closing(h5py.h5f.open(bytes(path), h5py.h5f.ACC_RDONLY, access)) as file:
        for name, array in arrays.items():
            h5py.h5d.open(file, name.encode()).read(h5py.h5s.ALL, h5py.h5s.ALL, array)
    return arrays
