"""A covariance matrix in a job: its rows, an array, or the name of a file."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from hpcal.arrays import Floats, Mask
from hpcal.job.section import existing_file
from hpcal.store.files import checksum
from hpcal.tables.cells import reading
from hpcal.tables.matrices import MOST_ROWS, read_matrix

# The error of a correlation between numbers that were saved with six digits.
ROUNDING = 1e-5


def _square(given: Any) -> Floats:
    try:
        matrix = np.asarray(given)
    except ValueError:
        raise ValueError("its rows differ in length") from None
    if matrix.dtype.kind not in "fiu" or matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"should be rows of real numbers, or a file of them, and is {given!r:.60}")
    rows, columns = matrix.shape
    if rows > MOST_ROWS:
        raise ValueError(f"{rows} rows are over the limit of {MOST_ROWS}")
    if rows != columns:
        raise ValueError(f"is not square: it has {rows} rows of {columns} numbers")
    return np.array(matrix, float, order="C")


def _place(marked: Floats | Mask) -> str:
    row, column = np.unravel_index(marked.argmax(), marked.shape)
    return f"row {row + 1}, column {column + 1}"


def _check_covariance(matrix: Floats) -> None:
    if not np.isfinite(matrix).all():
        raise ValueError(f"{_place(~np.isfinite(matrix))} is not a finite number")
    variances = np.diagonal(matrix)
    if variances.min() < 0:
        raise ValueError(
            f"is not a covariance: row {variances.argmin() + 1} has a negative variance"
        )
    sd = np.sqrt(variances.clip(np.finfo(float).tiny))
    with np.errstate(over="ignore"):
        correlation = (matrix / sd / sd[:, None]).clip(-2, 2)
    if (asymmetry := np.abs(correlation - correlation.T)).max() > ROUNDING:
        raise ValueError(f"is not symmetric, at {_place(asymmetry)}")
    # Rounding moves an eigenvalue by about √n times as much as an entry.
    np.fill_diagonal(correlation, (variances > 0) + ROUNDING * np.sqrt(len(matrix)))
    try:
        np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError:
        raise ValueError(
            "is not a covariance: it has a negative eigenvalue. If it is singular and was rounded, "
            "give more digits"
        ) from None


def _covariance(given: Any, info: ValidationInfo) -> Floats:
    if isinstance(given, str | Path):
        with reading(path := existing_file(given, info), ValueError):
            given = read_matrix(path)
    matrix = _square(given)
    _check_covariance(matrix)
    return matrix / 2 + matrix.T / 2


# A stored job knows a matrix by the checksum of its numbers, wherever they were written.
CovarianceMatrix = Annotated[
    Floats, PlainValidator(_covariance), PlainSerializer(lambda matrix: checksum(matrix.tobytes()))
]
