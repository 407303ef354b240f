"""What stands in a file for a value that is missing."""

import re
from collections.abc import Sequence

import numpy as np

from hpcal.arrays import Floats, Mask

MISSING_TEXT = re.compile(
    r"|n/?a|n\.[ad]\.|nd|[+-]?nan|null|none|miss(ing)?|[-–—.?_*]+|#[a-z/0]+[!?]?", re.IGNORECASE
)
_NETCDF_FILLS = 9.96921e36, -9.96921e36, -32767, -32768, -2147483647, -2147483648
_HUGE = 1e20, 1e30, 1e32, 1e33, 1e34, 1e35, 1e36, 9.99e8, 9.999e20
_NINES = 999.9, 999.99, 999.999, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999
# No model gives one of these by chance.
FILL_VALUES = np.array([-999, *_NETCDF_FILLS, *_HUGE, *np.negative([*_HUGE, *_NINES])], float)
_USUAL_MARKS = np.array([*FILL_VALUES, -99.9, -99.99, -99.999, *_NINES])
_POSSIBLE_MARKS = np.array([-9.9, -9.99, -9.999, 9.99, -99, 99, 99.9, 99.99, 999])
ENOUGH_TO_JUDGE = 12  # other values


def are_among(values: Floats, marks: Floats | Sequence[float]) -> Mask:
    """Also after a passage through single precision."""
    with np.errstate(over="ignore"):
        return np.isin(values, [*marks, *np.array(marks, np.float32).tolist()])


def without_marks(values: Floats, declared: Sequence[float], stated: list[float] | None) -> Floats:
    """With NaN for each mark: those that the file declares or the job states, and the usual ones.

    A number such as -99.9 is a mark if it stands apart from the other values.
    """
    if stated == []:
        return values
    values = np.where(are_among(values, [*declared, *(stated or [])]), np.nan, values)
    is_usual, is_possible = are_among(values, _USUAL_MARKS), are_among(values, _POSSIBLE_MARKS)
    others = values[~(is_usual | is_possible | np.isnan(values))]
    low, high = (others.min(), others.max()) if len(others) else (0, 0)
    beyond = np.maximum(low - values, values - high)
    is_apart = beyond > high - low
    is_mark = is_usual & (beyond > 0) | is_possible & is_apart & (len(others) >= ENOUGH_TO_JUDGE)
    is_unclear = (is_usual | is_possible & is_apart) & ~is_mark
    if is_unclear.any() and stated is None and not declared:
        value = f"{values[is_unclear][0]:g}"
        raise ValueError(
            f"{value} may be a value, or mark a missing one: set observations.missing = {value}, "
            "or missing = [] if every number is a value"
        )
    return np.where(is_mark, np.nan, values)
