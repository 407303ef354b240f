"""The ocean's surface layer and its temperature."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hpcal.compiled.simd import (
    Field,
    Record,
    Row,
    absolute,
    east_of,
    largest,
    maximum,
    minimum,
    nearest_integer,
    part,
    power_of_two,
    put,
    row,
    west_of,
    where_negative,
    zeros,
)
from hpcal.models.cz import grid
from hpcal.models.cz.grid import FIELD, NORTH, SOUTH, WIDTH

DX = 1.125  # twice the spacing of columns, in tens of degrees
DY = 0.4  # the same for rows
EKMAN_FRICTION = 0.23
STEP_SECONDS = 876_000
COLUMN_SPACING = 6.24375e7  # cm
ROW_SPACING = 2.22e7  # cm
WARMEST_SEA = 30.0  # °C
FASTEST_CURRENT = 10_000.0  # cm/s; beyond it a run has blown up

LOG_TWO = math.log(2)

STATE = {
    "current_u": FIELD,  # cm/s
    "current_v": FIELD,
    "upwelling": FIELD,  # 1e-3 cm/s
    "sst": FIELD,  # °C
    "resting_tanh": (2, WIDTH),
    # A sub-step is a five-point stencil with these weights.
    "from_west": FIELD,
    "from_east": FIELD,
    "from_south": FIELD,
    "from_north": FIELD,
    "from_here": FIELD,
    "source": FIELD,
}


def tables() -> dict[str, ArrayLike]:
    depth = [1.65] * 15 + [1.7] + [1.75] * 3 + [1.5, 1.25, 1.0]
    depth += [0.932, 0.864, 0.796, 0.728, 0.66, 0.592, 0.524] + [0.5] * 5
    gradient = [0.2] * 15 + [0.175, 0.15, 0.125, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5] + [0.55] * 9
    y = grid.LATITUDES[grid.FIELD_ROWS] / 10
    response = 5.4 / (y**2 + EKMAN_FRICTION**2)
    return {
        "mean_depth": grid.to_field(np.tile(depth, (30, 1)))[:1],  # h̄, 100 m
        "mean_gradient": grid.to_field(np.tile(gradient, (30, 1)))[:1],  # Z̄
        "ekman_along": EKMAN_FRICTION * response,
        "ekman_across": y * response,
        "interior": grid.band(6, 30)[None],
    }


@part
def tanh(x: Row) -> Row:
    """1 - 2/(exp(2x) + 1), with exp(2x) = 2ⁿ exp(r) and a Padé fraction for |r| ≤ log(2)/2."""
    doubled = 2 * minimum(maximum(x, -20), 20)
    n = nearest_integer(doubled * (1 / LOG_TWO))
    r = doubled - n * LOG_TWO
    square = r * r
    even, odd = (30 * square + 3360) * square + 30240, ((square + 420) * square + 15120) * r
    return 1 - 2 * (even - odd) / (power_of_two(n) * (even + odd) + (even - odd))


@part
def prepare_subsurface(state: Record, tables: Record, parameters: Record) -> None:
    put(state.resting_tanh, 0, tanh(parameters.tdb1 * row(tables.mean_depth, 0)))
    put(state.resting_tanh, 1, tanh(parameters.tdb2 * row(tables.mean_depth, 0)))


@part
def _subsurface_temperature(state: Record, tables: Record, parameters: Record, j: int) -> Row:
    """Ts = tda (tanh(tdb (h̄ + |h|/100)) - tanh(tdb h̄)), with tda and tdb by the sign of h."""
    h = row(state.thermocline, j)
    steepness = where_negative(h, parameters.tdb2, parameters.tdb1)
    displaced = tanh(steepness * (row(tables.mean_depth, 0) + 0.01 * absolute(h)))
    resting = where_negative(h, row(state.resting_tanh, 1), row(state.resting_tanh, 0))
    return where_negative(h, parameters.tda2, parameters.tda1) * (displaced - resting)


@part
def drive_surface_layer(state: Record, tables: Record) -> None:
    """The currents are the ocean's plus the Ekman drift, and the upwelling is their divergence."""
    u, v = state.current_u, state.current_v
    for j in range(SOUTH - 1, NORTH + 2):
        along, across = tables.ekman_along[j], tables.ekman_across[j]
        x, y = row(state.stress_x, j), row(state.stress_y, j)
        put(u, j, 2 * row(state.ocean_u, j) + along * x + across * y)
        put(v, j, 2 * row(state.ocean_v, j) + along * y - across * x)
    for j in range(SOUTH, NORTH + 1):
        zonal = east_of(row(u, j)) - west_of(row(u, j))
        meridional = row(v, j + 1) - row(v, j - 1)
        put(state.upwelling, j, 0.045 / DX * zonal + 0.045 / DY * meridional)
        state.upwelling[j, 0] = state.upwelling[j, 1]


@part
def _fastest(current: Field) -> float:
    speed = zeros(current)
    for j in range(SOUTH, NORTH + 1):
        speed = maximum(speed, absolute(row(current, j)))
    return largest(speed)


@part
def _upwind(behind: Row, here: Row, ahead: Row) -> tuple[Row, Row]:
    """From the velocity at three cells: the weights of X[k-1] - X[k] and of X[k+1] - X[k]."""
    return where_negative(here, 0, behind + here), where_negative(here, 0 - (here + ahead), 0)


@part
def _set_stencil(
    state: Record, mean: Record, tables: Record, parameters: Record, duration: float
) -> None:
    """The currents are fixed within a step, so ΔT is linear in T: find its weights once."""
    u, v = state.current_u, state.current_v
    for j in range(SOUTH, NORTH + 1):
        put(state.source, j, _subsurface_temperature(state, tables, parameters, j))
    for j in range(SOUTH, NORTH + 1):
        mean_w = maximum(row(mean.upwelling, j), 0)
        extra_w = maximum(row(mean.upwelling, j) + row(state.upwelling, j), 0) - mean_w
        anomalous = 0.864 * duration * parameters.gam2 * extra_w
        entrainment = 0.1 * (0.864 * duration * parameters.gam1 * mean_w + anomalous)
        source = entrainment * row(state.source, j) - anomalous * row(tables.mean_gradient, 0)
        put(state.source, j, source)
        put(state.from_here, j, 1 - 4 * (1 - parameters.tloss) * duration - entrainment)
    for j in range(SOUTH, NORTH + 1):
        scale = 0.008 / DX * duration * row(tables.interior, 0)
        here, sst = row(u, j), row(mean.sst, j)
        west, east = _upwind(west_of(here), here, east_of(here))
        flux = west * (west_of(sst) - sst) + east * (east_of(sst) - sst)
        put(state.source, j, row(state.source, j) + scale * flux)
        mean_u = row(mean.current_u, j)
        mean_west, mean_east = _upwind(west_of(mean_u), mean_u, east_of(mean_u))
        west, east = scale * (west + 10 * mean_west), scale * (east + 10 * mean_east)
        put(state.from_west, j, west)
        put(state.from_east, j, east)
        put(state.from_here, j, row(state.from_here, j) - west - east)
    for j in range(SOUTH, NORTH + 1):
        rate = 0.008 / DY * duration
        south, north = _upwind(row(v, j - 1), row(v, j), row(v, j + 1))
        sst = row(mean.sst, j)
        flux = south * (row(mean.sst, j - 1) - sst) + north * (row(mean.sst, j + 1) - sst)
        put(state.source, j, row(state.source, j) + rate * flux)
        mean_v = mean.current_v
        mean_south, mean_north = _upwind(row(mean_v, j - 1), row(mean_v, j), row(mean_v, j + 1))
        south, north = rate * (south + 10 * mean_south), rate * (north + 10 * mean_north)
        put(state.from_south, j, south)
        put(state.from_north, j, north)
        put(state.from_here, j, row(state.from_here, j) - south - north)


@part
def step_sst(state: Record, mean: Record, tables: Record, parameters: Record) -> bool:
    """Advect, entrain and damp T in stable sub-steps. False if the currents have blown up."""
    fastest_u, fastest_v = _fastest(state.current_u), _fastest(state.current_v)
    if not max(fastest_u, fastest_v) < FASTEST_CURRENT:
        return False
    courant = STEP_SECONDS * max(fastest_u / COLUMN_SPACING, fastest_v / ROW_SPACING)
    substeps = max(2, int(1 + courant))
    _set_stencil(state, mean, tables, parameters, 1 / substeps)
    sst = state.sst
    for _ in range(substeps):
        south, here = row(sst, SOUTH - 1), row(sst, SOUTH)
        for j in range(SOUTH, NORTH + 1):
            north = row(sst, j + 1)
            new = (
                row(state.source, j)
                + row(state.from_here, j) * here
                + row(state.from_west, j) * west_of(here)
                + row(state.from_east, j) * east_of(here)
                + row(state.from_south, j) * south
                + row(state.from_north, j) * north
            )
            put(sst, j, minimum(new, WARMEST_SEA - row(mean.sst, j)))
            south, here = here, north
    return True
