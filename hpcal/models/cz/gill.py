"""The steady response of a Gill (1980) atmosphere to heating q.

For each zonal wavenumber κ, on 80 rows 0.2 apart:

    ∂²v + (ικ/2ε - ε² - κ² - y²/4) v = ικ y q/2ε - ∂q
    u = (ε y v/2 + ικ (∂v + q)) / (ε² + κ²)          δ = ικ u + ∂v

The unheated outer rows are eliminated beforehand, and all wavenumbers are solved side by side.
The transforms are matrix products on the parts that are even and odd about the middle column.
"""

import numpy as np
from numpy.typing import ArrayLike

from hpcal.models.cz.grid import COLUMNS, NORTH, ROWS, SOUTH, WIDTH
from hpcal.models.cz.products import multiply
from hpcal.models.cz.records import part
from hpcal.models.cz.simd import Field, Record, Row, half_row, put, put_at, reverse, row

DY = 0.2
PERIOD = 64  # columns
WAVENUMBERS = PERIOD // 2 + 1
LANES = 40  # the wavenumbers, padded
OUTER_ROWS = 29  # on each side of a field's rows
MIDDLE = COLUMNS // 2
HALF = WIDTH // 2
FIRST_Y = -2.1  # of a field's first row

STATE = {
    "even": (ROWS, HALF),
    "odd": (ROWS, HALF),
    "q_real": (ROWS, LANES),
    "q_imaginary": (ROWS, LANES),
    "v_real": (ROWS + 3, LANES),  # the last row stays zero
    "v_imaginary": (ROWS + 3, LANES),
    "wave_real": (ROWS, LANES),
    "wave_imaginary": (ROWS, LANES),
}


def tables() -> dict[str, ArrayLike]:
    angles = 2 * np.pi / PERIOD * np.outer(np.arange(MIDDLE + 1), np.arange(WAVENUMBERS))
    cosine, sine = np.cos(angles), -np.sin(angles)
    sine[:, -1] = 0
    counted = np.r_[1, np.full(WAVENUMBERS - 2, 2), 1] / PERIOD
    once = np.r_[0.5, np.ones(MIDDLE)][:, None]  # folding adds the middle column to itself
    wide, narrow = [(0, 0), (0, LANES - WAVENUMBERS)], [(0, 0), (0, HALF - MIDDLE - 1)]
    return {
        "to_real": np.pad(once * cosine, wide),
        "to_imaginary": np.pad(sine, wide),
        "from_real": np.pad((cosine * counted).T, narrow),
        "from_imaginary": np.pad((sine * counted).T, narrow),
    }


def factors(eps: float) -> dict[str, ArrayLike]:
    """What depends on the friction ε: above all the tridiagonal solve's inverse pivots."""
    kappa = np.pi / 18 * np.arange(LANES)[None]
    y = FIRST_Y + DY * np.arange(-OUTER_ROWS, ROWS + 2)[:, None]
    pivots = DY**2 * (0.5j * kappa / eps - eps**2 - kappa**2 - y**2 / 4) - 2
    for j in range(1, len(y)):
        pivots[j] -= 1 / pivots[j - 1]
    pivots[-1] -= 1 / pivots[OUTER_ROWS - 1]  # the northern outer rows mirror the southern
    inverse = 1 / pivots[OUTER_ROWS:]
    stiffness = eps**2 + kappa**2
    return {
        "pivot_real": inverse.real,
        "pivot_imaginary": inverse.imag,
        "kappa": kappa,
        "forcing_of_yq": DY**2 * kappa / (2 * eps),
        "u_of_yv": eps / 2 / stiffness,
        "u_of_pressure": kappa / stiffness,
    }


@part
def _over_pivot(factors: Record, j: int, real: Row, imaginary: Row) -> tuple[Row, Row]:
    a, b = row(factors.pivot_real, j), row(factors.pivot_imaginary, j)
    return a * real - b * imaginary, a * imaginary + b * real


@part
def _heated_row(q: Field, j: int) -> Row:
    nearest = min(max(j, SOUTH), NORTH)
    return (1.0 if j == nearest else 0.0) * row(q, nearest - SOUTH)


@part
def solve(state: Record, tables: Record, factors: Record, heating: Field) -> None:
    """Leave the spectra of q and v in the state."""
    for j in range(ROWS):
        east = half_row(heating, SOUTH + j, MIDDLE)
        west = reverse(half_row(heating, SOUTH + j, MIDDLE + 1 - HALF))
        put(state.even, j, east + west)
        put(state.odd, j, east - west)
    q_real, q_imaginary = state.q_real, state.q_imaginary
    multiply(q_real, state.even, tables.to_real)
    multiply(q_imaginary, state.odd, tables.to_imaginary)

    v_real, v_imaginary = state.v_real, state.v_imaginary
    for j in range(ROWS + 2):
        turn = (FIRST_Y + DY * j) * row(factors.forcing_of_yq, 0)
        drop_real = _heated_row(q_real, j - 1) - _heated_row(q_real, j + 1)
        drop_imaginary = _heated_row(q_imaginary, j - 1) - _heated_row(q_imaginary, j + 1)
        put(v_real, j, DY / 2 * drop_real - turn * _heated_row(q_imaginary, j))
        put(v_imaginary, j, DY / 2 * drop_imaginary + turn * _heated_row(q_real, j))
    for j in range(ROWS + 1):
        real, imaginary = _over_pivot(factors, j, row(v_real, j), row(v_imaginary, j))
        put(v_real, j + 1, row(v_real, j + 1) - real)
        put(v_imaginary, j + 1, row(v_imaginary, j + 1) - imaginary)
    for j in range(ROWS + 1, -1, -1):
        real = row(v_real, j) - row(v_real, j + 1)
        imaginary = row(v_imaginary, j) - row(v_imaginary, j + 1)
        real, imaginary = _over_pivot(factors, j, real, imaginary)
        put(v_real, j, real)
        put(v_imaginary, j, imaginary)


@part
def _slope(v: Field, j: int) -> Row:
    return 0.5 / DY * (row(v, j + 1) - row(v, j - 1))


@part
def _u_spectrum(state: Record, factors: Record, j: int) -> tuple[Row, Row]:
    of_v, of_pressure = (FIRST_Y + DY * j) * row(factors.u_of_yv, 0), row(factors.u_of_pressure, 0)
    pressure_real = _slope(state.v_real, j) + row(state.q_real, j - SOUTH)
    pressure_imaginary = _slope(state.v_imaginary, j) + row(state.q_imaginary, j - SOUTH)
    return (
        of_v * row(state.v_real, j) - of_pressure * pressure_imaginary,
        of_v * row(state.v_imaginary, j) + of_pressure * pressure_real,
    )


@part
def _transform_back(state: Record, tables: Record, field: Field) -> None:
    multiply(state.even, state.wave_real, tables.from_real)
    multiply(state.odd, state.wave_imaginary, tables.from_imaginary)
    for j in range(ROWS):
        even, odd = row(state.even, j), row(state.odd, j)
        put_at(field, SOUTH + j, MIDDLE + 1 - HALF, reverse(even - odd))
        put_at(field, SOUTH + j, MIDDLE, even + odd)


@part
def divergence(state: Record, tables: Record, factors: Record, field: Field) -> None:
    """δ of the last solve."""
    kappa = row(factors.kappa, 0)
    for j in range(SOUTH, NORTH + 1):
        real, imaginary = _u_spectrum(state, factors, j)
        put(state.wave_real, j - SOUTH, _slope(state.v_real, j) - kappa * imaginary)
        put(state.wave_imaginary, j - SOUTH, _slope(state.v_imaginary, j) + kappa * real)
    _transform_back(state, tables, field)


@part
def winds(state: Record, tables: Record, factors: Record, u: Field, v: Field) -> None:
    """u and v of the last solve."""
    for j in range(SOUTH, NORTH + 1):
        real, imaginary = _u_spectrum(state, factors, j)
        put(state.wave_real, j - SOUTH, real)
        put(state.wave_imaginary, j - SOUTH, imaginary)
    _transform_back(state, tables, u)
    for j in range(SOUTH, NORTH + 1):
        put(state.wave_real, j - SOUTH, row(state.v_real, j))
        put(state.wave_imaginary, j - SOUTH, row(state.v_imaginary, j))
    _transform_back(state, tables, v)
