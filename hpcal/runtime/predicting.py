"""`predict`: the real model at a run's posterior, stored with the run."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import BadInput
from hpcal.job.cz import CzSettings
from hpcal.job.job import JobSource
from hpcal.job.model import ExternalSettings, ModelSettings
from hpcal.job.stored import job_of
from hpcal.observations.forecast import Forecast
from hpcal.observations.target import define_target
from hpcal.results import Status, summary
from hpcal.runtime.dispatch import Dispatcher
from hpcal.runtime.pool import Pool, open_pool
from hpcal.runtime.progress import Progress
from hpcal.runtime.simulation import check_values, run_into, with_fields, workspace_beside
from hpcal.runtime.simulator import Simulator
from hpcal.scores.predictive import FEWEST_RUNS
from hpcal.seeds import Stage, derived, generator
from hpcal.store.files import checksum
from hpcal.store.inventory import RunFolder
from hpcal.store.record import required_record
from hpcal.store.seals import glance, is_intact
from hpcal.text.layout import duration

if TYPE_CHECKING:
    import xarray

USUAL_DRAWS = 200  # or the calibration's own budget, if that is less


@dataclass(frozen=True)
class Prediction:
    status: Status  # of the calibration
    file: Path
    runs: int
    failed: int

    def open(self) -> xarray.Dataset:
        import xarray

        return xarray.open_dataset(self.file, engine="h5netcdf")

    def to_dict(self) -> dict[str, Any]:
        own = {"file": str(self.file), "runs": self.runs, "failed": self.failed}
        return self.status.findings() | own


def predict(
    run: str | os.PathLike[str],
    *,
    draws: int | None = None,
    map: bool = False,
    years: float | None = None,
    values: Mapping[str, float] | None = None,
    fields: bool = False,
    job: JobSource | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Prediction | None:
    """Run the model at that many posterior draws, or once at the MAP.

    For a longer run or another scenario, give the CZ model's `years`, `values` at which to hold
    parameters, or a `job` with another [model]. Under an MPI launcher every rank makes this call,
    and all but rank 0 get None.
    """
    with open_pool(workers) as pool:
        if pool is None:
            return None
        with stop.interruptible():
            predictor = Predictor(run, job, ("model.",))
            request = predictor.request(draws, map, years, dict(values or {}), fields)
        with Progress(shown=progress) as bar:
            return predictor.run(request, pool, bar)


@dataclass(frozen=True)
class Request:
    path: Path
    model: ModelSettings
    theta: dict[str, Floats]
    is_own_model: bool

    @property
    def count(self) -> int:
        return len(next(iter(self.theta.values())))

    def is_made(self) -> bool:
        """If most of its runs failed, the cause may have lain outside the job, and be gone."""
        return is_intact(self.path) and glance(self.path)["failed"] <= self.count / 2


class Predictor:
    """Making one checks that the run has finished, and that its model can still be run."""

    def __init__(
        self, run: str | os.PathLike[str], job: JobSource | None, free: tuple[str, ...] = ()
    ) -> None:
        self.summary, self.folder = summary(run), RunFolder(run)
        self.record = required_record(self.folder)
        self.job = loaded = job_of(self.record, self.folder.path, job, free)
        if isinstance(loaded.model, ExternalSettings):
            raise BadInput(
                "hpcal cannot run a model with external = true: `hpcal export` gives the draws "
                "at which to run it"
            )
        if not (loaded.observations and loaded.method):
            raise BadInput("give the run's whole job: this one lacks [observations] or [method]")
        self.method = loaded.method.model_copy(
            update={k: self.record.job.get(f"method.{k}") for k in ("name", "classic")}
        )
        model_of = [
            {k: v for k, v in identity.items() if k.startswith("model.") and k != "model.timeout"}
            for identity in (self.record.job, loaded.identity())
        ]
        self.changes = {} if model_of[0] == model_of[1] else model_of[1]
        self.window, model = self.folder.tally().length, loaded.model
        # Another model may give more values than there are observations.
        if self.changes and not (
            isinstance(model, CzSettings) and self.record.observed.first_month is not None
        ):
            model = model.for_length(self.window)
            if model.output_length not in (None, self.window):
                model = model.model_copy(update={"length": None})
        self.target = define_target(model, loaded.observations, loaded.summary, loaded.latents)
        self.window = self.target.model.output_length or self.window

    @property
    def seconds_per_run(self) -> float | None:
        status = self.summary.status
        made = status.simulations - status.reused
        return status.worker_seconds / made if made and status.worker_seconds else None

    def request(
        self,
        draws: int | None = None,
        at_map: bool = False,
        years: float | None = None,
        values: Mapping[str, float] = {},
        fields: bool = False,
    ) -> Request:
        check_values(self.job, values)
        theta = self._parameters(draws, at_map)
        own = self.job.model if self.changes else self.target.model
        if self.changes and own.takes_length_from_record:
            own = own.for_length(self.window)
        model = _lasting(own, years, self.window).model_copy(update={"fields": False})
        model = with_fields(model) if fields else model
        count = len(next(iter(theta.values())))
        words = ["map" if at_map or not self.summary.has_posterior else f"draws-{count}"]
        words += [f"{years:g}-years"] if years else []
        words += ["fields"] * fields
        if self.changes or values:
            words.append(checksum(str([self.changes, sorted(values.items())]).encode())[-8:])
        theta |= {name: np.full(count, float(value)) for name, value in values.items()}
        path = self.folder.predictions / f"{'-'.join(words)}.nc"
        return Request(path, model, theta, not (self.changes or values or years))

    def _parameters(self, draws: int | None, at_map: bool) -> dict[str, Floats]:
        summary = self.summary
        if draws is not None and at_map:
            raise BadInput("give --draws or --map, not both")
        if draws is not None and not summary.has_posterior:
            raise BadInput("eki gives a best fit, and no posterior to draw from: leave out --draws")
        if at_map or not summary.has_posterior:
            return {name: np.array([value]) for name, value in summary.best.items()}
        sample = {name: summary.draws[name].ravel() for name in summary.parameters}
        size = len(next(iter(sample.values())))
        draws = (
            min(USUAL_DRAWS, max(summary.status.planned, FEWEST_RUNS), size)
            if draws is None
            else draws
        )
        if not 1 <= draws <= size:
            raise BadInput(f"draws must be from 1 to the posterior's {size}, and is {draws}")
        rows = generator(self.record.job["seed"], Stage.PREDICTION).permutation(size)[:draws]
        return {name: values[rows] for name, values in sample.items()}

    def run(self, request: Request, pool: Pool, progress: Progress) -> Prediction:
        path = request.path
        if request.is_made():
            progress.say(f"{path} is there already")
        else:
            each = self.seconds_per_run if request.is_own_model else None
            cost = f", about {duration(each * request.count)} of a worker" if each else ""
            progress.say(f"predicting; runs: {request.count}{cost}")
            comparison = self.target.comparison_with(self.record.observed)
            window = None if request.is_own_model else self.window
            forecast = Forecast(**vars(comparison), window=window)
            seed = derived(self.record.model_seed, Stage.PREDICTION)
            simulator = Simulator(
                request.model, seed, workspace_beside(path), [*request.theta], forecast
            )
            dispatcher, labels = (
                Dispatcher(pool, simulator, progress),
                request.model.labels.of_run(self.record, self.summary.status.as_attributes()),
            )
            run_into(path, path.name, request.theta, labels, dispatcher, request.is_own_model, True)
        facts = glance(path)
        return Prediction(self.summary.status, path, facts["runs"], facts["failed"])


def _lasting(model: ModelSettings, years: float | None, window: int) -> ModelSettings:
    if years is None:
        return model
    if not isinstance(model, CzSettings):
        raise BadInput(
            "--years is for the cz model. Lengthen your own with --set for a value in "
            "model.fixed, or with a --job that has another [model]"
        )
    return model.lasting(years, window)
