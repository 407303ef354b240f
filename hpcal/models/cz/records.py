"""Aligned records for the kernel."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

CACHE_LINE = 64  # bytes

type Shapes = Mapping[str, tuple[int, ...]]


def _allocate(
    formats: Mapping[str, tuple[DTypeLike, tuple[int, ...]]], count: int
) -> NDArray[np.void]:
    sizes = [-(-np.dtype(form).itemsize // CACHE_LINE) * CACHE_LINE for form in formats.values()]
    offsets = np.cumsum([0, *sizes]).tolist()
    layout = np.dtype(
        {
            "names": list(formats),
            "formats": list(formats.values()),
            "offsets": offsets[:-1],
            "itemsize": offsets[-1],
        },
        align=True,
    )
    memory = np.zeros(count * layout.itemsize + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + count * layout.itemsize].view(layout)


def zero_records(shapes: Shapes, real: DTypeLike, count: int = 1) -> NDArray[np.void]:
    """Records of zeros, with each field on a cache line of its own."""
    return _allocate({name: (real, shape) for name, shape in shapes.items()}, count)


def records_of(real: DTypeLike, *contents: Mapping[str, ArrayLike]) -> NDArray[np.void]:
    """A record for each mapping. Integers stay integers."""
    first = {name: np.asarray(value) for name, value in contents[0].items()}
    formats = {
        name: (value.dtype if value.dtype.kind == "i" else real, value.shape)
        for name, value in first.items()
    }
    records = _allocate(formats, len(contents))
    for name in formats:
        records[name] = [content[name] for content in contents]
    return records
