"""The atmosphere: heating from the SST, winds with a convergence feedback, and their stress."""

import numpy as np
from numpy.typing import ArrayLike

from hpcal.arrays import Floats
from hpcal.compiled.simd import (
    Field,
    Record,
    absolute,
    east_of,
    largest,
    maximum,
    minimum,
    part,
    put,
    row,
    square_root,
    total,
    west_of,
    zeros,
)
from hpcal.models.cz import gill, grid
from hpcal.models.cz.grid import EQUATORIAL_NORTH, EQUATORIAL_SOUTH, FIELD, NORTH, SOUTH

RESET_BELOW = 0.1  # °C of Niño-3
FEEDBACK_ROUNDS = 2
FEEDBACK_TOLERANCE = 0.15  # 1e-6/s
EDGE_HEATING = 0.83  # of the next row inward
EDGE_STRESS = 0.8

STATE = {
    "wind_u": FIELD,  # m/s
    "wind_v": FIELD,
    "divergence": FIELD,  # 1e-6/s
    "stress_x": FIELD,  # dyn/cm²
    "stress_y": FIELD,
    "earlier_heating": FIELD,
    "smoothed": FIELD,
    "heating_change": FIELD,
    "with_feedback": FIELD,
    "divergence_change": FIELD,
    "u_change": FIELD,
    "v_change": FIELD,
}


def tables() -> dict[str, ArrayLike]:
    return {
        "west_edge": grid.band(5, 5)[None],
        "east_edge": grid.band(31, 31)[None],
        "nino3": grid.band(19, 29)[None] / (6 * 11),
        "nino34": grid.band(16, 24)[None] / (6 * 9),
        "patch": grid.band(11, 17)[None],
    }


def derived_means(mean: dict[str, Floats]) -> dict[str, Floats]:
    return {
        "heating_per_degree": np.exp(0.06 * (mean["sst"] - 29.8)),
        "wind_speed": np.hypot(mean["wind_u"], mean["wind_v"]),
    }


@part
def nino_index(sst: Field, weights: Field) -> float:
    summed = zeros(sst)
    for j in range(EQUATORIAL_SOUTH, EQUATORIAL_NORTH + 1):
        summed = summed + row(sst, j)
    return total(summed * row(weights, 0))


@part
def _smooth_meridionally(source: Field, target: Field) -> None:
    south, here = row(source, SOUTH), row(source, SOUTH + 1)
    for j in range(SOUTH + 1, NORTH):
        north = row(source, j + 1)
        put(target, j, 0.25 * (south + north) + 0.5 * here)
        south, here = here, north
    put(target, SOUTH, EDGE_HEATING * row(target, SOUTH + 1))
    put(target, NORTH, EDGE_HEATING * row(target, NORTH - 1))


@part
def _heat(state: Record, mean: Record, tables: Record, alpha: float) -> None:
    """q = alpha (Q - Q_old), where Q is the smoothed SST times exp(0.06 (T̄ - 29.8))."""
    sst, smoothed = state.sst, state.smoothed
    _smooth_meridionally(sst, smoothed)
    for _ in range(2):
        _smooth_meridionally(smoothed, smoothed)
    for j in range(SOUTH, NORTH + 1):
        here, raw = row(smoothed, j), row(sst, j)
        quadrupled = (
            row(tables.interior, 0) * (west_of(here) + 2 * here + east_of(here))
            + row(tables.west_edge, 0) * (3 * raw + east_of(raw))
            + row(tables.east_edge, 0) * (3 * raw + west_of(raw))
        )
        heating = 0.25 * quadrupled * row(mean.heating_per_degree, j)
        put(state.heating_change, j, alpha * (heating - row(state.earlier_heating, j)))
        put(state.earlier_heating, j, heating)


@part
def _add_feedback(state: Record, mean: Record, beta: float) -> None:
    """q + beta ((-D₀ - δ)⁺ - (-D₀)⁺), with D₀ = 1.1 D̄ + Da. Keeps δ in `smoothed`."""
    for j in range(SOUTH, NORTH + 1):
        before = 1.1 * row(mean.divergence, j) + row(state.divergence, j)
        change = row(state.divergence_change, j)
        convergence = minimum(before, 0) - minimum(before + change, 0)
        put(state.with_feedback, j, row(state.heating_change, j) + beta * convergence)
        put(state.smoothed, j, change)


@part
def _feedback_has_settled(state: Record) -> bool:
    gap = zeros(state.smoothed)
    for j in range(SOUTH + 2, NORTH - 1):
        gap = maximum(gap, absolute(row(state.divergence_change, j) - row(state.smoothed, j)))
    return largest(gap) <= FEEDBACK_TOLERANCE


@part
def step_winds(state: Record, mean: Record, tables: Record, parameters: Record) -> None:
    """Add the response to the change in heating. Near neutral SST, start again from nothing."""
    if abs(nino_index(state.sst, tables.nino3)) <= RESET_BELOW:
        for j in range(SOUTH, NORTH + 1):
            for field in state.wind_u, state.wind_v, state.divergence, state.earlier_heating:
                put(field, j, zeros(field))
    _heat(state, mean, tables, parameters.alpha)
    for feedbacks in range(FEEDBACK_ROUNDS + 1):
        if feedbacks:
            _add_feedback(state, mean, parameters.beta)
        gill.solve(
            state, tables, parameters, state.with_feedback if feedbacks else state.heating_change
        )
        gill.divergence(state, tables, parameters, state.divergence_change)
        if feedbacks and _feedback_has_settled(state):
            break
    gill.winds(state, tables, parameters, state.u_change, state.v_change)
    for j in range(SOUTH, NORTH + 1):
        put(state.wind_u, j, row(state.wind_u, j) + row(state.u_change, j))
        put(state.wind_v, j, row(state.wind_v, j) + row(state.v_change, j))
        put(state.divergence, j, row(state.divergence, j) + row(state.divergence_change, j))


@part
def taper_stress(state: Record) -> None:
    for stress in state.stress_x, state.stress_y:
        put(stress, SOUTH - 1, EDGE_STRESS * row(stress, SOUTH))
        put(stress, NORTH + 1, EDGE_STRESS * row(stress, NORTH))


@part
def set_stress(state: Record, mean: Record, drag: float) -> None:
    """τ = drag (|W| W - |W̄| W̄), where W is the mean wind W̄ plus its anomaly."""
    for j in range(SOUTH, NORTH + 1):
        mean_u, mean_v = row(mean.wind_u, j), row(mean.wind_v, j)
        u, v, mean_speed = row(state.wind_u, j), row(state.wind_v, j), row(mean.wind_speed, j)
        # In this form no anomaly gives no stress at all, and rounding cannot start a run.
        gain = u * (2 * mean_u + u) + v * (2 * mean_v + v)
        speed = square_root(maximum(mean_speed * mean_speed + gain, 0))
        put(state.stress_x, j, drag * (u * speed + mean_u * (speed - mean_speed)))
        put(state.stress_y, j, drag * (v * speed + mean_v * (speed - mean_speed)))
    taper_stress(state)


@part
def add_kick(state: Record, tables: Record, kick: float) -> None:
    for j in range(EQUATORIAL_SOUTH, EQUATORIAL_NORTH + 1):
        put(state.stress_x, j, row(state.stress_x, j) + kick * row(tables.patch, 0))
