"""Names for the array types in signatures."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Singles: TypeAlias = NDArray[np.float32]


def evenly(size: int, most: int) -> Integers:
    """Indices from the first to the last."""
    return np.unique(np.linspace(0, size - 1, most).round().astype(int))
