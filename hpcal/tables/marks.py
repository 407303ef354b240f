"""What stands in a file for a value that is missing."""

import re
from collections.abc import Sequence

import numpy as np

from hpcal.arrays import Floats, Mask

MISSING_TEXT = re.compile(
    r"|(?-i:M)|n/?a|n\.[ad]\.|nd|[+-]?nan|null|none|miss(ing)?|[-–—.?_*]+|#[a-z/0]+[!?]?",
    re.IGNORECASE,
)
_NETCDF_FILLS = 9.96921e36, -9.96921e36, -32767, -32768, -2147483647, -2147483648
_HUGE = 1e20, 1e30, 1e32, 1e33, 1e34, 1e35, 1e36, 9.99e8, 9.999e20
_NINES = 999.9, 999.99, 999.999, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999
# No model gives one of these by chance.
FILL_VALUES = np.array([-999, *_NETCDF_FILLS, *_HUGE, *np.negative([*_HUGE, *_NINES])], float)
# Runs of nines and the like. The shorter ones are often real values.
_USUAL = re.compile(r"-99\.9+|-?999\.9+|-999|-?9{4,}(\.9+)?|-[78]{4,}|32767|-?1e\+[1-9]\d")
_POSSIBLE = re.compile(r"-9\.9+|9\.99+|-?99|99\.9+|999|-(666|777|888)|8888")
_BEYOND_ALL = 1e19  # no such value stands among small ones
FAR_BELOW = 20  # times the size of any other value
ENOUGH_TO_JUDGE = 12  # other values


def are_among(values: Floats, marks: Floats | Sequence[float]) -> Mask:
    """Also after a passage through single precision."""
    with np.errstate(over="ignore"):
        return np.isin(values, [*marks, *np.array(marks, np.float32).tolist()])


def _spelt_like(values: Floats, *patterns: re.Pattern[str]) -> list[Mask]:
    """Each pattern, to the seven digits of single precision."""
    texts = {x: f"{x:.7g}" for x in np.unique(values).tolist()}
    return [np.isin(values, [x for x in texts if each.fullmatch(texts[x])]) for each in patterns]


def without_marks(values: Floats, declared: Sequence[float], stated: list[float] | None) -> Floats:
    """With NaN for each mark: those that the file declares or the job states, and the usual ones.

    A number such as -99.9 is a mark if it stands far from the other values.
    """
    if stated == []:
        return values
    values = np.where(are_among(values, [*declared, *(stated or [])]), np.nan, values)
    sizes = np.abs(values)
    is_usual, is_possible = _spelt_like(values, _USUAL, _POSSIBLE)
    is_usual |= are_among(values, FILL_VALUES)
    if (sizes[sizes > 0] < 1e12).any() and not ((sizes >= 1e12) & (sizes <= _BEYOND_ALL)).any():
        is_usual |= np.isfinite(values) & (sizes > _BEYOND_ALL)
    others = values[~(is_usual | is_possible | np.isnan(values))]
    low, high = (float(others.min()), float(others.max())) if len(others) else (0, 0)
    beyond, is_lone_negative = np.maximum(low - values, values - high), (values < 0) & (low >= 0)
    is_apart = (beyond > high - low) | is_lone_negative
    is_far = (beyond > max(high - low, min(abs(low), abs(high)) / 2)) | (
        is_lone_negative & (values <= -99)
    )
    is_mark = is_far & (is_usual | is_possible & (len(others) >= ENOUGH_TO_JUDGE))
    is_unclear = (is_usual | is_possible & is_apart) & ~is_mark
    if (
        len(rest := others[others > low]) >= ENOUGH_TO_JUDGE
        and low < -FAR_BELOW * np.abs(rest).max()
    ):
        is_unclear |= values == low  # a publisher's own mark, such as -6999
    if is_unclear.any() and stated is None and not declared:
        value = f"{values[is_unclear][0]:.7g}"
        raise ValueError(
            f"{value} may be a value, or mark a missing one: set observations.missing = {value}, "
            "or missing = [] if every number is a value"
        )
    return np.where(is_mark, np.nan, values)
