"""Builds the shipped mean state from the COADS climatology: `python -m hpcal.models.cz.coads`."""

from pathlib import Path

import click
import netCDF4
import numpy as np
from numba import njit
from scipy.interpolate import make_interp_spline
from scipy.ndimage import convolve1d, distance_transform_edt

from hpcal.arrays import Floats
from hpcal.compiled.simd import Record
from hpcal.errors import BadInput
from hpcal.models.cz import grid, mean_state
from hpcal.models.cz.atmosphere import taper_stress
from hpcal.models.cz.engine import Engine
from hpcal.models.cz.mean_state import MeanState
from hpcal.models.cz.ocean import step_ocean
from hpcal.models.cz.parameters import STANDARD
from hpcal.models.cz.surface import WARMEST_SEA, drive_surface_layer

OBSERVED = {"sst": "SST", "wind_u": "UWND", "wind_v": "VWND"}
MODELLED = ("upwelling", "current_u", "current_v")
METRES_PER_DEGREE = 111_000
SPIN_UP_YEARS = 12

# Tuned for an oscillation near 4 years and 0.9 °C, as benchmarks/cz_climate.py measures it.
# Without them the seasonal cycle drives one near 2 years.
PASSES = {  # of a 1-2-1 filter along (month, latitude, longitude)
    "sst": (0, 2, 2),
    "wind_u": (1, 0, 0),
    "wind_v": (1, 0, 0),
    "divergence": (0, 2, 2),
    "upwelling": (1, 0, 0),
    "current_u": (3, 0, 2),
    "current_v": (3, 0, 2),
}
SCALES = {"upwelling": 1.15, "current_u": 0.4, "current_v": 1.05}


def build(path: Path) -> MeanState:
    state = _smoothed(_observed(path))
    # Some land is filled with warmer water than the model's cap allows, which would cool it.
    state["sst"] = state["sst"].clip(max=WARMEST_SEA - 0.01)
    state |= _smoothed({"divergence": _divergence(state["wind_u"], state["wind_v"])})
    ocean = _smoothed(_spun_up_ocean(state))
    return state | {name: SCALES[name] * _on_coarse_grid(ocean[name]) for name in MODELLED}


def _observed(path: Path) -> MeanState:
    try:
        with netCDF4.Dataset(path) as file:
            latitudes, longitudes = file["COADSY"][:], file["COADSX"][:]
            fields = {name: file[key][:].astype(float) for name, key in OBSERVED.items()}
    except (OSError, IndexError) as error:
        raise BadInput(f"{path} is not the COADS climatology: {error}") from None
    state = {}
    for name, months in fields.items():
        filled = np.array([_filled_from_nearest(month) for month in months])
        on_rows = make_interp_spline(latitudes, filled, k=1, axis=1)(grid.LATITUDES)
        state[name] = make_interp_spline(longitudes, on_rows, k=1, axis=2)(grid.LONGITUDES)
    return state


def _filled_from_nearest(field: np.ma.MaskedArray) -> Floats:
    _, nearest = distance_transform_edt(np.ma.getmaskarray(field), return_indices=True)
    return field.data[tuple(nearest)]


def _smoothed(state: MeanState) -> MeanState:
    smooth = dict(state)
    for name in state:
        for axis, passes in enumerate(PASSES[name]):
            mode = "wrap" if axis == 0 else "nearest"
            for _ in range(passes):
                smooth[name] = convolve1d(smooth[name], [0.25, 0.5, 0.25], axis, mode=mode)
    return smooth


def _divergence(u: Floats, v: Floats) -> Floats:
    """∂u/∂x + ∂v/∂y on the model's flat grid, in 1e-6/s."""
    per_degree = np.gradient(u, grid.LONGITUDES, axis=2) + np.gradient(v, grid.LATITUDES, axis=1)
    return 1e6 * per_degree / METRES_PER_DEGREE


@njit
def _force_ocean(
    states: Record, halves: Record, tables: Record, half_tables: Record, settings: Record
) -> None:
    taper_stress(states[0])
    step_ocean(states[0], halves, tables[0], half_tables, settings[0].friction)
    drive_surface_layer(states[0], tables[0])


def _spun_up_ocean(observed: MeanState) -> MeanState:
    """The model ocean's last year under the full stress drag |W̄| W̄, each (12, 22, 27)."""
    unknown = dict.fromkeys(MODELLED, np.zeros_like(observed["sst"]))
    engine = Engine(mean_state.phases(observed | unknown, "cycle"), "float64")
    state, means = engine.state, engine.means
    ocean = {name: np.empty((12, *grid.FIELD)) for name in MODELLED}
    for step in range(SPIN_UP_YEARS * grid.STEPS_PER_YEAR):
        phase = step % grid.STEPS_PER_YEAR
        for stress, wind in ("stress_x", "wind_u"), ("stress_y", "wind_v"):
            state[stress] = STANDARD["drag"] * means["wind_speed"][phase] * means[wind][phase]
        _force_ocean(state, engine.halves, engine.tables, engine.half_tables, engine.settings)
        month, steps_past_middle = divmod(phase, grid.STEPS_PER_MONTH)
        if not steps_past_middle:
            for name in MODELLED:
                ocean[name][month] = state[name][0]
    for name in "current_u", "current_v":
        ocean[name] /= 10  # from cm/s
    return {name: months[..., : grid.COLUMNS] for name, months in ocean.items()}


def _on_coarse_grid(months: Floats) -> Floats:
    coarse = np.zeros((12, len(grid.LATITUDES), len(grid.LONGITUDES)))
    coarse[:, grid.FIELD_ROWS, grid.ACTIVE_COLUMNS] = months
    return coarse


def _attributes() -> dict[str, str]:
    return {
        "title": "Monthly mean state for the Cane-Zebiak model",
        "source": "COADS monthly climatology (coads_climatology.cdf): SST, UWND and VWND",
        "credit": "Comprehensive Ocean-Atmosphere Data Set (COADS), NOAA ship observations, "
        "as distributed with NOAA PMEL's Ferret",
        "method": "Built by hpcal.models.cz.coads. SST and wind are filled from the nearest "
        "observed point and interpolated linearly; the divergence is that of the wind. Upwelling "
        f"and currents are not observed: they are year {SPIN_UP_YEARS} of the model's own ocean "
        "under that wind, and zero outside its basin. "
        f"Passes of a 1-2-1 filter along (month, lat, lon): {PASSES}. Scale factors: {SCALES}.",
    }


@click.command()
@click.argument("coads_file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default=mean_state.SHIPPED,
    help="Where to write it. By default it replaces the package's own file.",
)
def main(coads_file: Path, out: Path) -> None:
    """Build the model's mean state from COADS_FILE, Ferret's coads_climatology.cdf."""
    if not out.parent.is_dir():
        raise click.BadParameter(f"there is no folder {out.parent}", param_hint="--out")
    try:
        state = build(coads_file)
    except BadInput as error:
        raise click.BadParameter(str(error), param_hint="COADS_FILE") from None
    mean_state.write(out, state, _attributes())
    click.echo(f"wrote {out}")


if __name__ == "__main__":
    main()
