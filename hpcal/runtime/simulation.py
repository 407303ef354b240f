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
from hpcal.job.model import ModelSettings
from hpcal.job.plans import MOST_SIMULATIONS
from hpcal.observations.target import define_target
from hpcal.runtime.dispatch import Dispatcher
from hpcal.runtime.pool import open_pool
from hpcal.runtime.progress import Progress
from hpcal.runtime.simulator import Simulator
from hpcal.seeds import Stage, generator
from hpcal.store.files import followed
from hpcal.store.netcdf import check_parameter_names
from hpcal.store.parts import failures_of, stored_parts, with_short_runs_failed
from hpcal.store.simulations import Labels, is_replaceable, parts_folder, settled, write_simulations
from hpcal.store.workspace import Workspace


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
            loaded, path, values = load_job(job), followed(out), dict(values or {})
            theta, model = _parameters(loaded, values, draws), _model(loaded, fields)
        if not is_replaceable(path):
            raise BadInput(f"{path} exists, and simulate did not write it; choose another name")
        request = loaded.model_copy(update={"model": model}).identity(), values, draws
        request[0].pop("model.timeout", None)
        simulator = Simulator(model, loaded.seed, workspace_beside(path), [*theta])
        with Progress(shown=progress) as bar:
            labels = model.labels.with_units(loaded.units)
            run_into(path, str(request), theta, labels, Dispatcher(pool, simulator, bar))
    return path


def workspace_beside(path: Path) -> Workspace:
    return Workspace(path.with_name(f"{path.name}.runs"))


def _model(job: Job, fields: bool) -> ModelSettings:
    model = job.model
    if model.takes_length_from_record and job.observations:
        model = define_target(model, job.observations, job.summary, job.latents).model
    return with_fields(model) if fields or model.fields else model


def with_fields(model: ModelSettings) -> ModelSettings:
    try:
        model.check_fields()
    except ValueError as error:
        raise BadInput(str(error)) from None
    return model.model_copy(update={"fields": True})


def run_into(
    path: Path,
    request: str,
    theta: Mapping[str, Floats],
    labels: Labels,
    dispatcher: Dispatcher,
    knows_length: bool = False,
    is_sealed: bool = False,
) -> None:
    """Make the runs, or those that the same `request` has left to make, and write the file."""
    bar, simulator, pool = dispatcher.progress, dispatcher.simulator, dispatcher.pool
    count = max(map(len, theta.values()), default=1)

    def attempt() -> None:
        first = settled(folder, theta)
        rows = np.array(list(first.values())).reshape(len(theta), count).T
        stored = stored_parts(folder, rows)
        bar.count(count, sum(map(len, stored)), len(failures_of(stored)))
        if simulator.settings.is_program and not stored:
            simulator.workspace.clear()
        parts = dispatcher.run_batch(folder, 0, rows, stored)
        if simulator.settings.is_program:
            simulator.workspace.tidy()
        if simulator.settings.is_program and not knows_length:
            parts = with_short_runs_failed(folder, rows, parts)
        if len(failures := failures_of(parts)) == count:
            message = f"{'every' if count > 1 else 'the'} run failed: {failures[0][1]}"
            raise HpcalError(dispatcher.with_traceback(message))
        write_simulations(path, folder, parts, first, labels, pool, is_sealed)
        note = f"; {len(failures)} failed, the first as {failures[0][1]}" if failures else ""
        bar.say(f"wrote {count} run{'s' * (count > 1)} to {path}{note}")

    with parts_folder(path, request, pool.is_this_process) as folder, pool.supervised():
        dispatcher.repairing(attempt)


def _parameters(job: Job, values: Mapping[str, float], draws: int | None) -> dict[str, Floats]:
    """By precedence: `values`, draws, fixed values, the model's standard ones, prior medians."""
    check_values(job, values)
    prior, theta = job.prior, {}
    if draws is not None:
        if not 1 <= draws <= MOST_SIMULATIONS:
            raise BadInput(f"draws must be from 1 to {MOST_SIMULATIONS}, and is {draws}")
        if not prior:
            raise BadInput("draws come from the prior, and the job has no [parameters]")
        drawn = prior.draw(draws, generator(job.seed, Stage.PRIOR_DRAWS))
        theta = dict(zip(prior.names, drawn.T, strict=True))
    elif prior and not job.model.standard:
        theta = {name: np.array([median]) for name, median in prior.at(0.0).items()}
    held = job.model.fixed | dict(values)
    return theta | {name: np.full(draws or 1, float(value)) for name, value in held.items()}


def check_values(job: Job, values: Mapping[str, float]) -> None:
    try:
        job.check_names(values, "--set")
        job.model.check_parameters({*job.parameters, *job.model.fixed, *values})
        check_parameter_names({*job.parameters, *values})
        for name, value in values.items():
            if not math.isfinite(value):
                raise ValueError(f"--set: {name} is {value}")
    except ValueError as error:
        raise BadInput(str(error)) from None
