"""`simulate`: the model alone, into one netCDF file."""

import math
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import BadInput, HpcalError
from hpcal.job.job import Job, JobSource, load_job
from hpcal.job.method import MOST_SIMULATIONS
from hpcal.job.model import CzSettings, ModelSettings
from hpcal.models.cz.labels import cz_labels
from hpcal.observations.target import define_target
from hpcal.runtime.dispatch import Dispatcher
from hpcal.runtime.pool import open_pool
from hpcal.runtime.progress import Progress
from hpcal.runtime.simulator import Simulator
from hpcal.seeds import Stage, generator
from hpcal.store.netcdf import check_parameter_name
from hpcal.store.parts import failures_of, stored_parts
from hpcal.store.simulations import Labels, is_replaceable, parts_folder, write_simulations


def simulate(
    job: JobSource,
    out: str | os.PathLike[str],
    *,
    values: Mapping[str, float] | None = None,
    draws: int | None = None,
    fields: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> Path | None:
    """Run the job's model once, or at `draws` draws from the prior, and write `out`.

    `values` holds parameters at the given values. Under an MPI launcher every rank makes this
    call, and all but rank 0 get None.
    """
    with open_pool(workers) as pool:
        if pool is None:
            return None
        with stop.interruptible():
            loaded, path = load_job(job), Path(out).absolute()
            theta, model = _parameters(loaded, values or {}, draws), _model(loaded, fields)
        if not is_replaceable(path):
            raise BadInput(f"{path} exists, and simulate did not write it; choose another name")
        simulator = Simulator(model, loaded.seed, list(theta))
        with Progress(shown=progress) as bar:
            _run(Dispatcher(pool, simulator, bar), theta, draws or 1, path)
    return path


def _model(job: Job, fields: bool) -> ModelSettings:
    model = job.model
    if isinstance(model, CzSettings) and model.years is None and job.observations:
        model = define_target(model, job.observations, job.summary).model
    try:
        model.check_fields(fields)
    except ValueError as error:
        raise BadInput(str(error)) from None
    return model.model_copy(update={"fields": fields or model.fields})


def _run(dispatcher: Dispatcher, theta: Mapping[str, Floats], count: int, path: Path) -> None:
    pool, bar, simulator = dispatcher.pool, dispatcher.progress, dispatcher.simulator
    model = simulator.settings
    rows = np.array(list(theta.values())).reshape(len(theta), count).T
    labels = cz_labels(model.steps, model.fields) if isinstance(model, CzSettings) else Labels()
    request = f"{model.model_dump_json()} {simulator.seed} {simulator.names} {count}"

    def attempt() -> None:
        stored = stored_parts(folder, rows)
        bar.count(count, sum(map(len, stored)), len(failures_of(stored)))
        parts = dispatcher.run_batch(folder, 0, rows, stored)
        if len(failures := failures_of(parts)) == count:
            raise HpcalError(f"{'every' if count > 1 else 'the'} run failed: {failures[0][1]}")
        write_simulations(path, folder, parts, theta, labels, pool)
        note = f"; {len(failures)} failed, the first as {failures[0][1]}" if failures else ""
        bar.say(f"wrote {count} run{'s' * (count > 1)} to {path}{note}")

    with parts_folder(path, request) as folder, pool.supervised():
        dispatcher.repairing(attempt)


def _parameters(job: Job, values: Mapping[str, float], draws: int | None) -> dict[str, Floats]:
    """By precedence: `values`, draws, fixed values, the model's standard ones, prior medians."""
    _check_values(job, values)
    prior, theta = job.prior, {}
    if draws is not None:
        if not 1 <= draws <= MOST_SIMULATIONS:
            raise BadInput(f"draws must be from 1 to {MOST_SIMULATIONS}, and is {draws}")
        if not prior:
            raise BadInput("draws come from the prior, and the job has no [parameters]")
        normal = generator(job.seed, Stage.PRIOR_DRAWS).standard_normal((draws, len(prior)))
        theta = dict(zip(prior.names, prior.from_normal(normal).T, strict=True))
    elif prior and not isinstance(job.model, CzSettings):
        theta = {name: np.array([median]) for name, median in prior.medians().items()}
    held = job.model.fixed | dict(values)
    return theta | {name: np.full(draws or 1, float(value)) for name, value in held.items()}


def _check_values(job: Job, values: Mapping[str, float]) -> None:
    try:
        job.check_names(values, "--set")
        for name, value in values.items():
            check_parameter_name(name)
            if not math.isfinite(value):
                raise ValueError(f"--set: {name} is {value}")
    except ValueError as error:
        raise BadInput(str(error)) from None
