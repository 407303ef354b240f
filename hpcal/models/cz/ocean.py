"""One step of the ocean, on the modes and with the matrices of `ocean_modes`."""

from hpcal.models.cz.grid import COLUMNS, FIELD, NORTH, SOUTH, WIDTH
from hpcal.models.cz.ocean_modes import (
    COURANT,
    EAST,
    HALF_ROWS,
    KELVIN_LANE,
    KELVIN_SHIFT,
    LANES,
    SAMPLES,
)
from hpcal.models.cz.products import add_transposed_product, multiply, multiply_transposed
from hpcal.models.cz.records import part
from hpcal.models.cz.simd import Field, Record, Row, column, put, row, shifted, total, zeros

STATE = {
    "thermocline": FIELD,  # h, m
    "ocean_u": FIELD,  # u₁
    "ocean_v": FIELD,  # v₁
    "earlier_stress_y": FIELD,
    "kelvin": (EAST + 1,),  # a, before friction
    "kelvin_stress": (1, WIDTH),
    "kelvin_forcing": (1, EAST + 2),
    # The rest is scratch space, which the halves use in turn.
    "folded_x": (HALF_ROWS, WIDTH),
    "folded_y_steps": (HALF_ROWS, WIDTH),
    "windowed_for_h_and_u": (HALF_ROWS, WIDTH),
    "windowed_for_v": (3 * HALF_ROWS, WIDTH),
    "forcing_x": (COLUMNS, LANES),
    "forcing_y": (COLUMNS + 1, LANES),
    "window_sums": (COLUMNS, LANES),
    "window_differences": (COLUMNS, LANES),
    "v_of_modes": (COLUMNS, SAMPLES),
    "sampled_v": (COLUMNS, SAMPLES),
}
HALF_STATE = {
    "modes": (EAST + 1, LANES),  # x, before friction
    "earlier_v_of_modes": (COLUMNS, SAMPLES),
    "sampled_h_and_u": (COLUMNS, SAMPLES),
}


@part
def _folded(field: Field, j: int, sign: float, shift: int) -> Row:
    return shifted(field, SOUTH + j, shift) + sign * shifted(field, NORTH - j, shift)


@part
def _windowed(weights: Field, west: Row, here: Row, east: Row) -> Row:
    return row(weights, 0) * west + row(weights, 1) * here + row(weights, 2) * east


@part
def _fold_stress(state: Record, zonal: Record, sign: float, friction: float) -> None:
    """The part of the stress that forces one half, and its sums over the sampling windows."""
    x, y, earlier = state.stress_x, state.stress_y, state.earlier_stress_y
    for j in range(HALF_ROWS):
        west, here, east = _folded(x, j, sign, -1), _folded(x, j, sign, 0), _folded(x, j, sign, 1)
        put(state.folded_x, j, here)
        put(state.windowed_for_v, j, _windowed(zonal.window_at_v, west, here, east))

        west, here = _folded(y, j, -sign, -1), _folded(y, j, -sign, 0)
        east = _folded(y, j, -sign, 1)
        put(state.windowed_for_h_and_u, j, _windowed(zonal.window_at_u, west, here, east))
        west_before = friction * _folded(earlier, j, -sign, -1)
        before = friction * _folded(earlier, j, -sign, 0)
        east_before = friction * _folded(earlier, j, -sign, 1)
        change = _windowed(
            zonal.window_of_sums, west - west_before, here - before, east - east_before
        )
        put(state.windowed_for_v, HALF_ROWS + j, change)
        west, here, east = west + west_before, here + before, east + east_before
        slope = _windowed(zonal.window_of_differences, west, here, east)
        put(state.windowed_for_v, 2 * HALF_ROWS + j, slope)
        put(state.folded_y_steps, j, here - west)


@part
def _sweep_westward(
    state: Record, half: Record, zonal: Record, tables: Record, friction: float
) -> None:
    """x[c] = x'[c+1] + carry (x[c+1] - x'[c]) + forcing, where x' is the last step's, damped."""
    modes = half.modes
    east = state.kelvin[EAST] * row(tables.east_of_kelvin, 0)
    for j in range(HALF_ROWS):
        south, north = (
            state.stress_y[SOUTH + j, COLUMNS - 1],
            state.stress_y[NORTH - j, COLUMNS - 1],
        )
        east = east + (south - tables.sign * north) * row(tables.east_of_stress, j)
    east_before = friction * row(modes, EAST)
    put(modes, EAST, east)
    for c in range(EAST - 1, -1, -1):
        i, k = zonal.x_column[c], zonal.y_column[c]
        forced = (
            east_before
            + zonal.x_weights[c, 0] * row(state.forcing_x, i)
            + zonal.x_weights[c, 1] * row(state.forcing_x, i + 1)
            + zonal.y_weights[c, 0] * row(state.forcing_y, k)
            + zonal.y_weights[c, 1] * row(state.forcing_y, k + 1)
        )
        east_before = friction * row(modes, c)
        east = forced + row(tables.carry, 0) * (east - east_before)
        put(modes, c, east)
        window = zonal.window_starting_at[c]
        if window >= 0:
            put(state.window_sums, window, east + row(modes, c + 1) + row(modes, c + 2))
            put(state.window_differences, window, row(modes, c + 3) - east)


@part
def _carry_kelvin_wave(state: Record, zonal: Record, friction: float) -> None:
    """a[c] = a'[c - σ] + the forcing met on the way, for the columns that are not fed by the wall."""
    multiply(state.kelvin_stress, zonal.kelvin_of_rows, state.stress_x)
    multiply(state.kelvin_forcing, state.kelvin_stress, zonal.kelvin_path)
    kelvin, fraction = state.kelvin, COURANT - KELVIN_SHIFT
    for c in range(EAST, KELVIN_SHIFT, -1):
        arriving = (1 - fraction) * kelvin[c - KELVIN_SHIFT] + fraction * kelvin[
            c - KELVIN_SHIFT - 1
        ]
        kelvin[c] = friction * arriving + state.kelvin_forcing[0, c]


@part
def _reflect_at_western_wall(
    state: Record, half: Record, zonal: Record, tables: Record, friction: float
) -> None:
    """a[0] cancels the Rossby waves' transport, and the first columns lie between it and a'[0]."""
    reflected = total(row(half.modes, 0) * row(tables.west_of_modes, 0))
    for j in range(HALF_ROWS):
        folded = state.stress_y[SOUTH + j, 0] - state.stress_y[NORTH - j, 0]
        reflected += tables.west_of_stress[j] * folded
    kelvin = state.kelvin
    slope = (friction * kelvin[0] - reflected) / COURANT
    for c in range(KELVIN_SHIFT + 1):
        kelvin[c] = reflected + c * slope + state.kelvin_forcing[0, c]
    for i in range(COLUMNS):
        c = zonal.window_start[i]
        state.window_sums[i, KELVIN_LANE] = kelvin[c] + kelvin[c + 1] + kelvin[c + 2]


@part
def _sample_half(state: Record, half: Record, tables: Record, friction: float) -> None:
    multiply(half.sampled_h_and_u, state.window_sums, tables.h_and_u_of_modes)
    add_transposed_product(
        half.sampled_h_and_u, state.windowed_for_h_and_u, tables.h_and_u_of_stress
    )
    multiply(state.v_of_modes, state.window_differences, tables.v_of_modes)
    for i in range(COLUMNS):
        now = row(state.v_of_modes, i)
        v = now + friction * row(half.earlier_v_of_modes, i)
        put(state.sampled_v, i, v + row(state.sampled_v, i))
        put(half.earlier_v_of_modes, i, now)
    add_transposed_product(state.sampled_v, state.windowed_for_v, tables.v_of_stress)


@part
def _unfold(field: Field, even: Record, odd: Record, first: int, friction: float) -> None:
    for j in range(HALF_ROWS):
        symmetric = friction * column(even.sampled_h_and_u, first + j, field)
        antisymmetric = friction * column(odd.sampled_h_and_u, first + j, field)
        put(field, SOUTH + j, symmetric + antisymmetric)
        put(field, NORTH - j, symmetric - antisymmetric)


@part
def step_ocean(
    state: Record, halves: Record, zonal: Record, half_tables: Record, friction: float
) -> None:
    """Advance the ocean under the stress, and sample h, u₁ and v₁ on the coarse grid."""
    _carry_kelvin_wave(state, zonal, friction)
    for i in range(COLUMNS):
        put(state.sampled_v, i, zeros(state.sampled_v))
    for index in range(len(halves)):
        half, tables = halves[index], half_tables[index]
        _fold_stress(state, zonal, tables.sign, friction)
        multiply_transposed(state.forcing_x, state.folded_x, tables.forcing_x)
        multiply_transposed(state.forcing_y, state.folded_y_steps, tables.forcing_y)
        _sweep_westward(state, half, zonal, tables, friction)
        if tables.sign > 0:
            _reflect_at_western_wall(state, half, zonal, tables, friction)
        _sample_half(state, half, tables, friction)
    _unfold(state.thermocline, halves[0], halves[1], 0, friction)
    _unfold(state.ocean_u, halves[0], halves[1], HALF_ROWS, friction)
    for j in range(SOUTH, NORTH + 1):
        put(state.ocean_v, j, column(state.sampled_v, j - SOUTH, state.ocean_v))
        put(state.earlier_stress_y, j, row(state.stress_y, j))
