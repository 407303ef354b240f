"""Coordinates and units of the model's results."""

import numpy as np

from hpcal.models.cz import grid
from hpcal.models.cz.parameters import FIELDS
from hpcal.store.simulations import Labels


def _axis(name: str, letter: str, units: str) -> dict[str, str]:
    return {"standard_name": name, "long_name": name, "axis": letter, "units": units}


def cz_labels(steps: int, fields: bool) -> Labels:
    days = 30 * grid.months_at(np.arange(1.0, steps + 1))
    coordinates = {"time": ("value", days)}
    if fields:
        coordinates["lat"] = ("lat", grid.LATITUDES[grid.ACTIVE_ROWS])
        coordinates["lon"] = ("lon", grid.LONGITUDES[grid.ACTIVE_COLUMNS])
    results = FIELDS | {"output": ("Nino-3.4 sea surface temperature anomaly", "K")}
    return Labels(
        coordinates,
        {
            "time": _axis("time", "T", "days since 0001-01-01") | {"calendar": "360_day"},
            "lat": _axis("latitude", "Y", "degrees_north"),
            "lon": _axis("longitude", "X", "degrees_east"),
            **{
                name: {"long_name": meaning, "units": units, "coordinates": "time"}
                for name, (meaning, units) in results.items()
            },
        },
    )
