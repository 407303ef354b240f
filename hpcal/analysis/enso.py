"""A run of the CZ model to look at, and its El Niño and La Niña events."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.ndimage import find_objects, label

from hpcal.analysis.view import RunView
from hpcal.arrays import Floats
from hpcal.errors import BadInput, FailedRun, Missing
from hpcal.job.cz import CzSettings
from hpcal.job.stored import job_of
from hpcal.models import Model
from hpcal.models.cz import grid
from hpcal.store import hdf5

THRESHOLD = 0.4  # K, of the running mean (Trenberth 1997)
MEAN_MONTHS, LONGER_THAN_MONTHS = 5, 6
MOST_STEPS = 120 * grid.STEPS_PER_YEAR


def running_mean(values: Floats, per_month: int) -> Floats:
    """Centred, and NaN where its window is not full."""
    width = MEAN_MONTHS * per_month
    padded = np.pad(values, width // 2, constant_values=np.nan)
    return np.lib.stride_tricks.sliding_window_view(padded, width).mean(axis=1)


def events(values: Floats, per_month: int) -> dict[str, list[slice]]:
    mean, shortest = running_mean(values, per_month), LONGER_THAN_MONTHS * per_month + 1
    return {
        name: [
            span
            for (span,) in find_objects(label(sign * mean > THRESHOLD)[0])
            if span.stop - span.start >= shortest
        ]
        for name, sign in (("El Niño", 1), ("La Niña", -1))
    }


@dataclass(frozen=True)
class EnsoRun:
    """At most its first 120 years."""

    origin: str
    verdict: str | None
    nino: Floats
    sst: Floats | None  # (step, lat, lon)
    spin_up: int = 0  # steps that the calibration left out
    observed: Floats = field(default_factory=lambda: np.empty(0))
    observed_per_month: int = grid.STEPS_PER_MONTH

    @property
    def years(self) -> Floats:
        return grid.months_at(np.arange(1.0, len(self.nino) + 1)) / 12

    @staticmethod
    def in_file(path: Path, verdict: str | None) -> EnsoRun:
        """The first sound run that `simulate` or `predict` wrote there."""
        with hdf5.opened(path) as file:
            if "time" not in file or "calendar" not in file["time"].attrs:
                raise Missing("this is a figure of the cz model", is_beside_the_point=True)
            member = int(np.argmax(file["failure"].asstr()[()] == ""))
            verdict = verdict or file.attrs.get("verdict", b"ok").decode()
            nino = file["output"][member, :MOST_STEPS]
            sst = file["sst"][member, :MOST_STEPS] if "sst" in file else None
        return EnsoRun(f"run {member} of {path.name}", verdict, nino, sst)

    @staticmethod
    def at_best(view: RunView) -> EnsoRun:
        """The model is run here and now, since that takes less time than reading its fields."""
        if not isinstance(settings := view.model, CzSettings):
            raise Missing("this is a figure of the cz model", is_beside_the_point=True)
        (name, theta), identity = view.best, view.record.job
        if settings.model_dump(mode="json")["climatology"] != identity["model.climatology"]:
            try:
                settings = job_of(view.record, view.folder.path, None).model.for_length(
                    settings.steps
                )
            except BadInput as error:
                raise Missing(
                    f"the job's own mean state is needed: {str(error).splitlines()[0]}"
                ) from None
        assert isinstance(settings, CzSettings)
        model: Model = settings.for_length(min(settings.steps, MOST_STEPS)).build()
        try:
            arrays = model.run(settings.fixed | theta, np.random.default_rng(0), True)
        except FailedRun as error:
            raise Missing(f"the model fails at {name}: {error}") from None
        series, steps = view.observed.series, len(arrays["output"])
        is_monthly = view.observed.first_month is not None
        return EnsoRun(
            f"the model at {name}",
            view.status.verdict,
            arrays["output"],
            arrays["sst"],
            min(settings.spin_up * grid.STEPS_PER_YEAR, steps // 2) * is_monthly,
            series,
            1 if is_monthly else grid.STEPS_PER_MONTH,
        )
