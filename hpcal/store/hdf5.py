"""Flat HDF5 files of arrays and plain values, which carry the store's format version."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcal.errors import HpcalError
from hpcal.store.files import replacing

FORMAT_VERSION = 1


@contextmanager
def creating(path: Path) -> Iterator[h5py.File]:
    # No file is edited once it has its name, so locks, which many cluster file systems refuse,
    # would guard nothing.
    with replacing(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        yield file


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise HpcalError(f"{path} is missing or damaged: {error}") from None
    with file:
        if (version := file.attrs.get("format_version")) != FORMAT_VERSION:
            raise HpcalError(f"{path} has format {version}; this hpcal reads {FORMAT_VERSION}")
        yield file


def save(path: Path, contents: Mapping[str, Any]) -> None:
    """Arrays become datasets, and all else goes into the JSON text `plain`."""
    arrays = {name: value for name, value in contents.items() if isinstance(value, np.ndarray)}
    with creating(path) as file:
        file["plain"] = json.dumps({k: v for k, v in contents.items() if k not in arrays})
        file.update(arrays)


def load(path: Path) -> dict[str, Any]:
    with reading(path) as file:
        contents = {name: dataset[()] for name, dataset in file.items()}
    return json.loads(contents.pop("plain")) | contents
