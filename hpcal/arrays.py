"""Names for the array types in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]
type Singles = NDArray[np.float32]


def evenly(size: int, most: int) -> Integers:
    """Indices from the first to the last."""
    return np.unique(np.linspace(0, size - 1, most).round().astype(int))
