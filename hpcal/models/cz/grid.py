"""The model's coarse grid and calendar, and how the kernel lays a field out in memory."""

import numpy as np

from hpcal.arrays import Floats

LATITUDES = -29.0 + 2.0 * np.arange(30)  # °N
LONGITUDES = 101.25 + 5.625 * np.arange(34)  # °E
ACTIVE_ROWS = slice(5, 25)
ACTIVE_COLUMNS = slice(5, 32)
FIELD_ROWS = slice(4, 26)

STEPS_PER_MONTH = 3
STEPS_PER_YEAR = 36

# A kernel field holds the active rows with one more on each side. The active columns come first
# in a row, and the rest is zero, so that a row fills whole cache lines and can be read shifted.
ROWS = 20
COLUMNS = 27
WIDTH = 32
SOUTH = 1
NORTH = 20
FIELD = (ROWS + 2, WIDTH)
ACTIVE = (slice(SOUTH, NORTH + 1), slice(0, COLUMNS))

# Niño-3, Niño-3.4 and the patch that is kicked share these rows of a field.
EQUATORIAL_SOUTH = 8
EQUATORIAL_NORTH = 13


def to_field(coarse: Floats) -> Floats:
    """(..., 30, 34) on the coarse grid to (..., 22, 32)."""
    field = np.zeros(coarse.shape[:-2] + FIELD)
    field[..., :COLUMNS] = coarse[..., FIELD_ROWS, ACTIVE_COLUMNS]
    return field


def band(first: int, last: int) -> Floats:
    """A field's row that is 1 on the coarse columns first..last."""
    columns = np.arange(WIDTH) + ACTIVE_COLUMNS.start
    return ((first <= columns) & (columns <= last)).astype(float)


def months_at(steps: Floats) -> Floats:
    """Months since 1 January of the first year. A run starts in the middle of that January."""
    return 0.5 + steps / STEPS_PER_MONTH
