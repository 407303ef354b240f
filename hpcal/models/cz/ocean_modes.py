"""The long-wave ocean of Cane and Patton (1984), reduced exactly to its meridional modes.

Y and D take V to the rows of U and H. With L± = Y ± D, and e, λ the eigenvectors and eigenvalues of
A = YᵀY + DᵀD, the amplitudes p = (L₊e)ᵀ(U + H) and m = (L₋e)ᵀ(H - U) obey p - m = 4 eᵀG. That
leaves one state a mode, x = ((λ - 4) p + (λ + 4) m) / 2λ, which the scheme advances by

    Δt x - (4σ/λ) Δx x = dt ((λ - 4) L₊e - (λ + 4) L₋e)ᵀF / λ - 2σ (1 - 16/λ²) eᵀΔx G

Δt and Δx are the differences over a box of two columns and two times. The fields follow from

    U + H = Σ L₊e x/(λ + 4) + 2 L₊A⁻¹G          H - U = Σ L₋e x/(λ - 4) - 2 L₋A⁻¹G
    V = (σ/dt) Σ e Δx x/λ + A⁻¹ (2 Δt G/dt + 8σ A⁻¹ Δx G/dt - 2 YᵀF)

The gravest mode has λ = 4 and no state. Two more vectors, trapped at the northern and southern
walls, complete H - U. Modes that are even and odd about the equator form two separate halves.
Interpolation from the coarse grid and sampling back to it are folded into the matrices.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from hpcal.arrays import Floats
from hpcal.models.cz import grid

WAVE_SPEED = math.sqrt(0.0981 * 86)  # m/s
BETA = 2.28e-11  # 1/(m s)
RADIUS = math.sqrt(WAVE_SPEED / BETA) / 111_000  # equatorial radius of deformation, degrees
DX = 2 / RADIUS
DY = 0.5 / RADIUS
DT = (1 / 3) / (12 / 365.25 / 86_400 / math.sqrt(WAVE_SPEED * BETA))
COURANT = DT / DX  # σ
STRESS_SCALE = 11.1 * RADIUS / WAVE_SPEED**2
KELVIN_SHIFT = math.floor(COURANT)  # whole columns that a Kelvin wave crosses in a step

EAST = 78  # the column of the eastern wall
LANES = 64  # a half's modes, padded
KELVIN_LANE = 58  # follows the modes, so that one product samples them and the Kelvin wave
HALF_ROWS = grid.ROWS // 2
SAMPLES = 2 * grid.ROWS  # of a coarse column: southern h and then u, alternating with v

_U_LATITUDES = -28.5 + np.arange(115) / 2
_V_LATITUDES = -28.25 + np.arange(114) / 2  # without the walls, where V is zero
_U_LONGITUDES = 124.0 + 2 * np.arange(EAST + 1)
_V_LONGITUDES = 125.0 + 2 * np.arange(EAST)
_SAMPLED_COLUMNS = np.floor((5.625 * np.arange(5, 32) - 19.75) / 2).astype(int) - 1


def _padded(matrix: Floats, rows: int, columns: int) -> Floats:
    return np.pad(matrix, [(0, rows - matrix.shape[0]), (0, columns - matrix.shape[1])])


def _interpolation(fine: Floats, coarse: Floats) -> Floats:
    return np.stack([np.interp(fine, coarse, unit) for unit in np.eye(len(coarse))], axis=1)


def _from_active_columns(longitudes: Floats) -> Floats:
    return _interpolation(longitudes, grid.LONGITUDES)[:, grid.ACTIVE_COLUMNS]


def _from_active_rows(latitudes: Floats) -> Floats:
    """Stress on the active rows to forcing on fine rows, with its taper toward the walls."""
    taper = np.eye(30)[:, grid.ACTIVE_ROWS]
    taper[1:5, 0] = taper[28:24:-1, -1] = 0.2 * np.arange(1, 5)
    return STRESS_SCALE * _interpolation(latitudes, grid.LATITUDES) @ taper


def _parity_basis(size: int, sign: int) -> Floats:
    """Orthonormal columns that span the even (+1) or the odd (-1) vectors."""
    basis = (np.eye(size) + sign * np.eye(size)[::-1])[:, : (size + (sign > 0)) // 2]
    return basis / np.linalg.norm(basis, axis=0)


def _kelvin_structure() -> Floats:
    y = _U_LATITUDES / RADIUS
    structure = np.cumprod(np.r_[1, (2 / DY - y[:-1]) / (2 / DY + y[1:])])
    return structure / math.sqrt(2 * structure @ structure)  # so that Nφ = 2 Σφ² = 1


def _meridional_operators() -> tuple[Floats, Floats, Floats]:
    """Y, D and A."""
    south, north = np.eye(115, 114, -1), np.eye(115, 114)
    coriolis = _U_LATITUDES[:, None] / RADIUS * (south + north)
    difference = 2 / DY * (south - north)
    return coriolis, difference, coriolis.T @ coriolis + difference.T @ difference


def _sampling() -> tuple[Floats, Floats]:
    """Fine rows to coarse: the southern rows of U and H, and all the rows of V."""
    offsets = np.arange(116) - 4 * np.arange(5, 25)[:, None]
    box = ((offsets >= -3) & (offsets <= 1)) / 15  # five rows, of sums over three columns
    return box[:HALF_ROWS, :115], box[:, 1:115]


def half_tables(sign: int) -> dict[str, ArrayLike]:
    """The matrices of the half in which U and H are even (+1) or odd (-1) about the equator."""
    coriolis, difference, operator = _meridional_operators()
    inverse = np.linalg.inv(operator)
    kelvin = _kelvin_structure()

    v_basis, u_basis = _parity_basis(114, -sign), _parity_basis(115, sign)
    values, vectors = np.linalg.eigh(v_basis.T @ operator @ v_basis)
    gravest = int(sign < 0)
    values, vectors = values[gravest:], v_basis @ vectors[:, gravest:]
    plus, minus = (coriolis + difference) @ vectors, (coriolis - difference) @ vectors
    wall = u_basis @ np.linalg.svd(u_basis.T @ minus)[0][:, -1]

    def with_wall(modes: Floats, wall_mode: ArrayLike = 0.0) -> Floats:
        return np.column_stack([modes, np.broadcast_to(wall_mode, len(modes))])

    state_of_sum = with_wall(plus * (values - 4) / (2 * values))
    state_of_difference = with_wall(minus * (values + 4) / (2 * values), wall)
    sum_of_state = with_wall(plus / (values + 4))
    difference_of_state = with_wall(minus / (values - 4), wall)
    u_of_state = (sum_of_state - difference_of_state) / 2
    h_of_state = (sum_of_state + difference_of_state) / 2
    speed = 4 * COURANT / np.r_[values, 4]  # columns a step, westward

    # The kernel folds the stress about the equator: south ± north.
    f = _from_active_rows(_U_LATITUDES) @ _parity_basis(grid.ROWS, sign) / math.sqrt(2)
    g = _from_active_rows(_V_LATITUDES) @ _parity_basis(grid.ROWS, -sign) / math.sqrt(2)
    u_of_g, h_of_g = 2 * coriolis @ inverse @ g, 2 * difference @ inverse @ g

    sample_south, sample_v = _sampling()

    def sampled_h_and_u(h: Floats, u: Floats) -> Floats:
        return np.concatenate([sample_south @ h, sample_south @ u])

    def on_modes(matrix: Floats) -> Floats:
        return _padded(np.atleast_2d(matrix), len(np.atleast_2d(matrix)), LANES)

    samples = np.zeros((KELVIN_LANE + 1, SAMPLES))
    samples[: len(speed), ::2] = sampled_h_and_u(h_of_state, u_of_state).T
    samples[: len(values), 1::2] = (sample_v @ (COURANT / DT * vectors / values)).T
    if sign > 0:
        samples[KELVIN_LANE, ::2] = sampled_h_and_u(kelvin, kelvin)

    state_at_wall = state_of_sum + state_of_difference
    tilt = DY * np.vstack([np.zeros(HALF_ROWS), np.cumsum(g, axis=0)])  # γ
    level_tilt = tilt - kelvin @ tilt / kelvin.sum()
    at_walls = _from_active_columns(_U_LONGITUDES[[0, EAST]])
    curl = with_wall(vectors * -2 * COURANT * (1 - 16 / values**2))
    return {
        "sign": float(sign),
        "carry": on_modes((speed - 1) / (speed + 1)),
        "forcing_x": on_modes(2 * DT * f.T @ (state_of_sum - state_of_difference) / (1 + speed)),
        "forcing_y": on_modes(g.T @ curl / (1 + speed)),
        "east_of_kelvin": on_modes(state_at_wall.sum(axis=0) / kelvin.sum()),
        "east_of_stress": on_modes(at_walls[1, -1] * level_tilt.T @ state_at_wall),
        "west_of_modes": on_modes(-u_of_state.sum(axis=0) / kelvin.sum()),
        "west_of_stress": -at_walls[0, 0] * u_of_g.sum(axis=0) / kelvin.sum(),
        "samples_of_modes": samples,
        "h_and_u_of_stress": sampled_h_and_u(h_of_g, u_of_g),
    }


def _two_terms(matrix: Floats) -> tuple[ArrayLike, Floats]:
    """For rows with at most two neighbouring entries: the first one's column, and the two."""
    first = np.minimum(np.argmax(np.abs(matrix) > 1e-12, axis=1), matrix.shape[1] - 2)
    return first, np.take_along_axis(matrix, first[:, None] + np.arange(2), axis=1)


def _three_diagonals(matrix: Floats) -> Floats:
    """(3, 32): what each coarse column takes from its western neighbour, itself and its eastern."""
    wide = np.pad(matrix, [(0, 0), (1, 1)])
    return _padded(np.stack([np.diagonal(wide, offset) for offset in range(3)]), 3, grid.WIDTH)


def zonal_tables() -> dict[str, ArrayLike]:
    """Interpolation and sampling along the equator, and the forcing of V and the Kelvin wave."""
    coriolis, _, operator = _meridional_operators()
    inverse = np.linalg.inv(operator)
    f, g = _from_active_rows(_U_LATITUDES), _from_active_rows(_V_LATITUDES)
    v_of_forcing = _sampling()[1] @ inverse

    at_u, at_v = _from_active_columns(_U_LONGITUDES), _from_active_columns(_V_LONGITUDES)
    across = at_u[1:] - at_u[:-1]
    x_column, x_weights = _two_terms(at_v)
    # Over the 28 steps between coarse columns, a difference across a fine cell has two terms.
    steps = np.clip((_U_LONGITUDES[:, None] - grid.LONGITUDES[4:32]) / 5.625, 0, 1)
    y_column, y_weights = _two_terms(np.diff(steps, axis=0))

    window = (np.abs(np.arange(EAST) - _SAMPLED_COLUMNS[:, None]) <= 1).astype(float)
    window_starting_at = np.full(EAST, -1)
    window_starting_at[_SAMPLED_COLUMNS - 1] = np.arange(grid.COLUMNS)

    upstream = np.arange(EAST + 1)[:, None] - np.arange(EAST)
    path = DX * (upstream > 0) * np.clip(COURANT + 1 - upstream, 0, 1)
    return {
        "x_column": x_column,
        "x_weights": x_weights,
        "y_column": y_column,
        "y_weights": y_weights,
        "window_starting_at": window_starting_at,
        "window_start": _SAMPLED_COLUMNS - 1,
        "window_at_u": _three_diagonals(window @ at_u[:-1]),
        "window_at_v": _three_diagonals(window @ at_v),
        "window_of_sums": _three_diagonals(window @ (at_u[1:] + at_u[:-1])),
        "window_of_differences": _three_diagonals(window @ across),
        "v_of_x": v_of_forcing @ (-2 * coriolis.T @ f),
        "v_of_y_sums": v_of_forcing @ (2 / DT * g),
        "v_of_y_differences": v_of_forcing @ (8 * COURANT / DT * inverse @ g),
        "kelvin_of_rows": np.pad(_kelvin_structure() @ f, 1)[None],
        "kelvin_path": _padded((path @ at_v).T, grid.COLUMNS, EAST + 2),
    }
