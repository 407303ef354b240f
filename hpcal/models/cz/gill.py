"""The steady response of a Gill (1980) atmosphere to heating q.

For each zonal wavenumber κ, on 80 rows 0.2 apart:

    ∂²v + (ικ/2ε - ε² - κ² - y²/4) v = ικ y q/2ε - ∂q
    u = (ε y v/2 + ικ (∂v + q)) / (ε² + κ²)          δ = ικ u + ∂v

The unheated outer rows are eliminated beforehand, and all wavenumbers are solved side by side.
The transforms are matrix products on the parts that are even and odd about the middle column.
Waves k and k - 32 differ only in their sign on every other column, so they lie in neighbouring
lanes and share one sum over the even columns and one over the odd.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from hpcal.compiled.simd import (
    Field,
    Record,
    Row,
    butterfly,
    half_row,
    part,
    put,
    put_at,
    reverse,
    row,
)
from hpcal.models.cz.grid import COLUMNS, NORTH, ROWS, SOUTH, WIDTH
from hpcal.models.cz.products import multiply_pairs

DY = 0.2
PERIOD = 64  # columns
PAIRS = PERIOD // 4 + 1  # of wavenumbers: (0, -32), (1, -31), ..., (16, -16)
LANES = 40  # the wavenumbers, padded
OUTER_ROWS = 29  # on each side of a field's rows
MIDDLE = COLUMNS // 2
HALF = WIDTH // 2
FIRST_Y = -2.1  # of a field's first row

STATE = {
    "even": (ROWS, HALF),
    "odd": (ROWS, HALF),
    "q_real": (ROWS + 2, LANES),  # the last two rows stay zero
    "q_imaginary": (ROWS + 2, LANES),
    "v_real": (ROWS + 2, LANES),  # in units of DY/2
    "v_imaginary": (ROWS + 2, LANES),
    "wave_real": (ROWS, LANES),
    "wave_imaginary": (ROWS, LANES),
}


def tables() -> dict[str, ArrayLike]:
    k, n = np.arange(LANES // 2), np.arange(HALF)
    waves = np.exp(-2j * np.pi / PERIOD * np.outer(k, n)) * np.outer(k < PAIRS, n <= MIDDLE)
    once = np.where(n == 0, 0.5, 1)  # folding adds the middle column to itself
    forward = (once * waves).reshape(len(k), -1, 2).swapaxes(0, 1).reshape(-1, LANES)
    back = np.r_[1, np.full(PAIRS - 2, 2), 1][:, None] / PERIOD * waves[:PAIRS]
    return {
        "to_real": forward.real[: MIDDLE // 2 + 1],
        "to_imaginary": forward.imag[: MIDDLE // 2 + 1],
        "from_real": back.real,
        "from_imaginary": back.imag,
    }


@lru_cache(maxsize=1)
def factors(eps: float) -> dict[str, ArrayLike]:
    """What depends on the friction ε: above all the tridiagonal solve's inverse pivots."""
    lanes = np.arange(LANES)[None]
    kappa = np.pi / 18 * (lanes // 2 - PERIOD // 2 * (lanes % 2))
    y = FIRST_Y + DY * np.arange(-OUTER_ROWS, ROWS + 2)[:, None]
    pivots = DY**2 * (0.5j * kappa / eps - eps**2 - kappa**2 - y**2 / 4) - 2
    for j in range(1, len(y)):
        pivots[j] -= 1 / pivots[j - 1]
    pivots[-1] -= 1 / pivots[OUTER_ROWS - 1]  # the northern outer rows mirror the southern
    inverse = 1 / pivots[OUTER_ROWS:]
    # u and δ/ι both have the form a y v + ι (b ∂v + c q).
    of_yv, of_q = eps / 2 / (eps**2 + kappa**2), kappa / (eps**2 + kappa**2)
    units = np.array([[DY / 2], [1 / 4], [1]])  # of the stored v, of its difference, and of q
    return {
        "pivot_real": inverse.real,
        "pivot_imaginary": inverse.imag,
        "forcing_of_yq": DY * kappa / eps,
        "u_weights": units * np.vstack([of_yv, of_q, of_q]),
        "divergence_weights": units * np.vstack([kappa * of_yv, kappa * of_q - 1, kappa * of_q]),
    }


@part
def _over_pivot(factors: Record, j: int, real: Row, imaginary: Row) -> tuple[Row, Row]:
    a, b = row(factors.pivot_real, j), row(factors.pivot_imaginary, j)
    return a * real - b * imaginary, a * imaginary + b * real


@part
def _separate_waves(q: Field, j: int) -> Row:
    waves = butterfly(row(q, j))
    put(q, j, waves)
    return waves


@part
def solve(state: Record, tables: Record, factors: Record, heating: Field) -> None:
    """Leave the spectra of q and v in the state."""
    for j in range(ROWS):
        east = half_row(heating, SOUTH + j, MIDDLE)
        west = reverse(half_row(heating, SOUTH + j, MIDDLE + 1 - HALF))
        put(state.even, j, east + west)
        put(state.odd, j, east - west)
    q_real, q_imaginary = state.q_real, state.q_imaginary
    multiply_pairs(q_real, state.even, tables.to_real)
    multiply_pairs(q_imaginary, state.odd, tables.to_imaginary)

    # Eliminate northward. What a row hands on is its own q, for ∂q, less its own result.
    v_real, v_imaginary = state.v_real, state.v_imaginary
    real, imaginary = _separate_waves(q_real, 0), _separate_waves(q_imaginary, 0)
    real, imaginary = _over_pivot(factors, 0, real, imaginary)
    put(v_real, 0, 0 - real)
    put(v_imaginary, 0, 0 - imaginary)
    for j in range(1, ROWS + 2):
        turn = (FIRST_Y + DY * j) * row(factors.forcing_of_yq, 0)
        here_real, here_imaginary = row(q_real, j - 1), row(q_imaginary, j - 1)
        real = real - _separate_waves(q_real, j) - turn * here_imaginary
        imaginary = imaginary - _separate_waves(q_imaginary, j) + turn * here_real
        real, imaginary = _over_pivot(factors, j, real, imaginary)
        put(v_real, j, real)
        put(v_imaginary, j, imaginary)
        real, imaginary = here_real - real, here_imaginary - imaginary
    real, imaginary = row(v_real, ROWS + 1), row(v_imaginary, ROWS + 1)
    for j in range(ROWS, -1, -1):
        real, imaginary = _over_pivot(factors, j, real, imaginary)
        real, imaginary = row(v_real, j) - real, row(v_imaginary, j) - imaginary
        put(v_real, j, real)
        put(v_imaginary, j, imaginary)


@part
def _spectrum(state: Record, weights: Field, j: int) -> tuple[Row, Row]:
    """a y v + ι (b ∂v + c q), where a, b and c are the rows of `weights`."""
    ay, b, c = (FIRST_Y + DY * j) * row(weights, 0), row(weights, 1), row(weights, 2)
    real, imaginary = state.v_real, state.v_imaginary
    slope_real = row(real, j + 1) - row(real, j - 1)
    slope_imaginary = row(imaginary, j + 1) - row(imaginary, j - 1)
    return (
        ay * row(real, j) - b * slope_imaginary - c * row(state.q_imaginary, j - SOUTH),
        ay * row(imaginary, j) + b * slope_real + c * row(state.q_real, j - SOUTH),
    )


@part
def _put_wave(state: Record, j: int, real: Row, imaginary: Row) -> None:
    put(state.wave_real, j - SOUTH, butterfly(real))
    put(state.wave_imaginary, j - SOUTH, butterfly(imaginary))


@part
def _transform_back(state: Record, tables: Record, field: Field) -> None:
    multiply_pairs(state.even, state.wave_real, tables.from_real)
    multiply_pairs(state.odd, state.wave_imaginary, tables.from_imaginary)
    for j in range(ROWS):
        even, odd = row(state.even, j), row(state.odd, j)
        put_at(field, SOUTH + j, MIDDLE + 1 - HALF, reverse(even - odd))
        put_at(field, SOUTH + j, MIDDLE, even + odd)


@part
def divergence(state: Record, tables: Record, factors: Record, field: Field) -> None:
    """δ of the last solve."""
    for j in range(SOUTH, NORTH + 1):
        real, imaginary = _spectrum(state, factors.divergence_weights, j)
        _put_wave(state, j, -1 * imaginary, real)
    _transform_back(state, tables, field)


@part
def winds(state: Record, tables: Record, factors: Record, u: Field, v: Field) -> None:
    """u and v of the last solve."""
    for j in range(SOUTH, NORTH + 1):
        real, imaginary = _spectrum(state, factors.u_weights, j)
        _put_wave(state, j, real, imaginary)
    _transform_back(state, tables, u)
    for j in range(SOUTH, NORTH + 1):
        _put_wave(state, j, DY / 2 * row(state.v_real, j), DY / 2 * row(state.v_imaginary, j))
    _transform_back(state, tables, v)
