"""One step of the ocean, on the modes and with the matrices of `ocean_modes`."""

from hpcal.compiled.simd import (
    STRIP,
    Field,
    Record,
    Row,
    column,
    east_of,
    interleave,
    part,
    put,
    put_at,
    row,
    strip,
    total,
    west_of,
)
from hpcal.models.cz.grid import COLUMNS, FIELD, NORTH, ROWS, SOUTH, WIDTH
from hpcal.models.cz.ocean_modes import (
    COURANT,
    EAST,
    HALF_ROWS,
    KELVIN_LANE,
    KELVIN_SHIFT,
    LANES,
    SAMPLES,
)
from hpcal.models.cz.products import add_product, multiply, multiply_pairs, multiply_transposed

STATE = {
    "thermocline": FIELD,  # h, m
    "ocean_u": FIELD,  # u₁
    "ocean_v": FIELD,  # v₁
    "lasting_v": (ROWS, WIDTH),  # what this step leaves to the next one's v₁
    "kelvin": (EAST + 1,),  # a, before friction
    "kelvin_stress": (1, WIDTH),
    "kelvin_forcing": (1, EAST + 2),
    # The rest is scratch space.
    "folded_x": (HALF_ROWS, WIDTH),
    "folded_y_steps": (HALF_ROWS, WIDTH),
    "folded_y_windows": (HALF_ROWS, WIDTH),
    "windowed": (ROWS, WIDTH),
    "v_both_times": (ROWS, WIDTH),
    "v_changing": (ROWS, WIDTH),
    "both_halves": (COLUMNS, SAMPLES),
    "forcing_x": (COLUMNS, LANES),
    "forcing_y": (COLUMNS + 1, LANES),
    "windows": (COLUMNS, 2 * LANES),  # each mode's sum and difference over a sampling window
}
HALF_STATE = {
    "modes": (EAST + 1, LANES),  # x, before friction
    "earlier_y_steps": (HALF_ROWS, WIDTH),
    "samples": (COLUMNS, SAMPLES),
    "forced_h_and_u": (ROWS, WIDTH),
}


@part
def _windowed(weights: Field, here: Row) -> Row:
    """The sum over the three fine columns that each coarse column samples."""
    return (
        row(weights, 0) * west_of(here) + row(weights, 1) * here + row(weights, 2) * east_of(here)
    )


@part
def _fold_stress(state: Record, half: Record, zonal: Record, sign: float, friction: float) -> None:
    """The part of the stress that forces one half."""
    x, y = state.stress_x, state.stress_y
    for j in range(HALF_ROWS):
        put(state.folded_x, j, row(x, SOUTH + j) + sign * row(x, NORTH - j))
        folded = row(y, SOUTH + j) - sign * row(y, NORTH - j)
        put(state.folded_y_windows, j, _windowed(zonal.window_at_u, folded))
        steps = folded - west_of(folded)
        put(state.folded_y_steps, j, steps + friction * row(half.earlier_y_steps, j))
        put(half.earlier_y_steps, j, steps)


@part
def _sweep_westward(
    state: Record, half: Record, zonal: Record, tables: Record, friction: float, first: int
) -> None:
    """x[c] = x'[c+1] + carry (x[c+1] - x'[c]) + forcing, where x' is the last step's, damped.

    Takes the strip of modes from `first` on, whose last few columns can stay in registers.
    """
    modes, carry = half.modes, strip(tables.carry, 0, first)
    at_wall = state.stress_y[:, COLUMNS - 1]
    east = state.kelvin[EAST] * strip(tables.east_of_kelvin, 0, first)
    for j in range(HALF_ROWS):
        folded = at_wall[SOUTH + j] - tables.sign * at_wall[NORTH - j]
        east = east + folded * strip(tables.east_of_stress, j, first)
    east_before = friction * strip(modes, EAST, first)
    put_at(modes, EAST, first, east)
    nearest = second = east
    for c in range(EAST - 1, -1, -1):
        nearest, second, third = east, nearest, second  # x[c+1], x[c+2], x[c+3]
        i, k = zonal.x_column[c], zonal.y_column[c]
        forced = (
            east_before
            + zonal.x_weights[c, 0] * strip(state.forcing_x, i, first)
            + zonal.x_weights[c, 1] * strip(state.forcing_x, i + 1, first)
            + zonal.y_weights[c, 0] * strip(state.forcing_y, k, first)
        )
        if zonal.y_weights[c, 1]:  # most fine cells lie within one coarse step
            forced = forced + zonal.y_weights[c, 1] * strip(state.forcing_y, k + 1, first)
        east_before = friction * strip(modes, c, first)
        east = forced + carry * (east - east_before)
        put_at(modes, c, first, east)
        window = zonal.window_starting_at[c]
        if window >= 0:
            put_at(
                state.windows, window, 2 * first, interleave(east + nearest + second, third - east)
            )


@part
def _carry_kelvin_wave(state: Record, zonal: Record, friction: float) -> None:
    """a[c] = a'[c - σ] + the forcing met on the way, in the columns that the wall does not feed."""
    multiply(state.kelvin_stress, zonal.kelvin_of_rows, state.stress_x)
    multiply(state.kelvin_forcing, state.kelvin_stress, zonal.kelvin_path)
    kelvin, fraction = state.kelvin, COURANT - KELVIN_SHIFT
    for c in range(EAST, KELVIN_SHIFT, -1):
        near, far = kelvin[c - KELVIN_SHIFT], kelvin[c - KELVIN_SHIFT - 1]
        kelvin[c] = friction * ((1 - fraction) * near + fraction * far) + state.kelvin_forcing[0, c]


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
        state.windows[i, 2 * KELVIN_LANE] = kelvin[c] + kelvin[c + 1] + kelvin[c + 2]


@part
def _unfold(field: Field, even: Record, odd: Record, first: int, friction: float) -> None:
    for j in range(HALF_ROWS):
        k = first + j
        symmetric = column(even.samples, 2 * k, field) + row(even.forced_h_and_u, k)
        antisymmetric = column(odd.samples, 2 * k, field) + row(odd.forced_h_and_u, k)
        put(field, SOUTH + j, friction * (symmetric + antisymmetric))
        put(field, NORTH - j, friction * (symmetric - antisymmetric))


@part
def _sum_over_windows(state: Record, stress: Field, weights: Field) -> None:
    for j in range(SOUTH, NORTH + 1):
        put(state.windowed, j - SOUTH, _windowed(weights, row(stress, j)))


@part
def _sample_v(state: Record, even: Record, odd: Record, zonal: Record, friction: float) -> None:
    """V's terms in Δx are sums over this step and the last, and its term in Δt is a difference."""
    for i in range(COLUMNS):
        put(state.both_halves, i, row(even.samples, i) + row(odd.samples, i))
    _sum_over_windows(state, state.stress_x, zonal.window_at_v)
    add_product(state.lasting_v, zonal.v_of_x, state.windowed)
    _sum_over_windows(state, state.stress_y, zonal.window_of_differences)
    multiply(state.v_both_times, zonal.v_of_y_differences, state.windowed)
    _sum_over_windows(state, state.stress_y, zonal.window_of_sums)
    multiply(state.v_changing, zonal.v_of_y_sums, state.windowed)
    for j in range(ROWS):
        both_times = row(state.v_both_times, j) + column(
            state.both_halves, 2 * j + 1, state.ocean_v
        )
        changing = row(state.v_changing, j)
        put(state.ocean_v, SOUTH + j, row(state.lasting_v, j) + both_times + changing)
        put(state.lasting_v, j, friction * (both_times - changing))


@part
def step_ocean(
    state: Record, halves: Record, zonal: Record, half_tables: Record, friction: float
) -> None:
    """Advance the ocean under the stress, and sample h, u₁ and v₁ on the coarse grid."""
    _carry_kelvin_wave(state, zonal, friction)
    for index in range(len(halves)):
        half, tables = halves[index], half_tables[index]
        _fold_stress(state, half, zonal, tables.sign, friction)
        multiply(half.forced_h_and_u, tables.h_and_u_of_stress, state.folded_y_windows)
        multiply_transposed(state.forcing_x, state.folded_x, tables.forcing_x)
        multiply_transposed(state.forcing_y, state.folded_y_steps, tables.forcing_y)
        for first in range(0, LANES, STRIP):
            _sweep_westward(state, half, zonal, tables, friction, first)
        if tables.sign > 0:
            _reflect_at_western_wall(state, half, zonal, tables, friction)
        multiply_pairs(half.samples, state.windows, tables.samples_of_modes)
    _unfold(state.thermocline, halves[0], halves[1], 0, friction)
    _unfold(state.ocean_u, halves[0], halves[1], HALF_ROWS, friction)
    _sample_v(state, halves[0], halves[1], zonal, friction)
