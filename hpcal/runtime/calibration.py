"""`calibrate`: from a job to a posterior."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hpcal.errors import BadInput
from hpcal.job.job import Job, JobSource, load_job
from hpcal.methods import Problem
from hpcal.observations.target import define_target
from hpcal.results import Summary, summary
from hpcal.runtime.dispatch import Dispatcher
from hpcal.runtime.loop import Loop
from hpcal.runtime.pool import Pool, open_pool
from hpcal.runtime.preparation import make_observations, record, recorded_observations
from hpcal.runtime.progress import Progress
from hpcal.runtime.worker import Simulator
from hpcal.store.ownership import owning
from hpcal.store.posterior import write_posterior
from hpcal.store.run_folder import RunFolder


def calibrate(
    job: JobSource = "hpcal.toml",
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    progress: bool = True,
) -> Summary | None:
    """Run a job, or resume it if `out` holds it already.

    `job` is a TOML file or its tables as a dict. `out` defaults to `<job name>.run` beside the
    file. Under an MPI launcher every rank makes this call, and all but rank 0 get None.
    """
    with open_pool(workers) as pool:
        if pool is None:
            return None
        loaded = load_job(job)
        if out is None:
            if isinstance(job, Mapping):
                raise BadInput("a job that is not a file needs `out`, the run folder")
            out = Path(job).with_suffix(".run")
        folder = RunFolder(out)
        _run(loaded, folder, pool, progress)
    return summary(folder.path)


def _run(job: Job, folder: RunFolder, pool: Pool, shown: bool) -> None:
    if not (job.parameters and job.observations and job.method):
        missing = [
            f"[{key}]" for key in ("parameters", "observations", "method") if not getattr(job, key)
        ]
        raise BadInput(f"to calibrate, the job needs {' and '.join(missing)}")
    target = define_target(job.model, job.observations, job.summary)
    folder.check_usable()
    observed = recorded_observations(folder, job)
    is_new = observed is None
    if observed is None:
        observed = make_observations(job, target, pool)
    elif folder.posterior.exists():
        with Progress(0, shown=shown) as bar:
            bar.say("this run has finished already")
        return

    problem = Problem(job.prior, observed, job.method.plan(len(job.parameters)))
    comparison = replace(
        target.comparison,
        series_length=len(observed.series) or target.comparison.series_length,
        summary_length=len(observed.values),
    )
    simulator = Simulator(target.model, problem.prior.names, job.seed, comparison)
    with owning(folder.status, {"method": job.method.name, "planned": problem.plan.simulations}):
        # Another process may have worked here while this one waited for the folder.
        if is_new and recorded_observations(folder, job) is None:
            folder.clear()
            record(folder, job, observed)
        folder.tidy()
        folder.batches.mkdir(exist_ok=True)
        tally = folder.tally()
        with Progress(
            problem.plan.simulations, tally.simulations, tally.failed, shown=shown
        ) as bar:
            bar.say(f"{'starting' if is_new else 'resuming'} {folder.path}; workers: {pool.size}")
            dispatcher = Dispatcher(pool, simulator, bar, tally.simulations > tally.failed)
            conclusion = Loop(job.method, problem, job.seed, folder, dispatcher).run()
        truth = job.observations.truth or {}
        write_posterior(folder.posterior, job.method.name, problem, conclusion, truth)
