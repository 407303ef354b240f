"""`dry_run`: check a job, run its model once, and say what the calibration would cost."""

import os
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hpcal import stop
from hpcal.errors import BadInput, FailedRun, HpcalError, WrongLength
from hpcal.job.command import CommandSettings
from hpcal.job.job import JobSource
from hpcal.methods import DesignPlan, KalmanPlan, Observed
from hpcal.models.program.process import THREAD_SETTINGS, Slot
from hpcal.observations.observing import observe
from hpcal.observations.target import LARGEST_ANOMALY
from hpcal.runtime.calibration import Calibration
from hpcal.runtime.dispatch import Dispatcher
from hpcal.runtime.pool import Pool, open_pool
from hpcal.runtime.preparation import check_may_have_noise
from hpcal.runtime.progress import Progress
from hpcal.runtime.simulator import Simulator
from hpcal.runtime.studying import Calibrations, planned
from hpcal.store.parts import Outcome
from hpcal.store.workspace import Workspace, remove

BOOKKEEPING_BYTES = 10  # of each run: its seconds and its flags
BATCH_BYTES = 20_000  # of a batch's file and its checkpoint, beside the runs
NETWORK_BYTES = 2_000_000  # of a round's checkpoint
_DECIDE_A_RUN = "model.", "observations.truth."
NO_ROOM = "The disk has too little room."
ZERO_CELSIUS = 273.15


@dataclass(frozen=True)
class DryRun:
    method: str
    observations: str  # what was read, in words
    parameters: dict[str, float]  # of the run
    seconds: float
    outputs: list[dict[str, Any]]  # after the summary: `name`, `observed`, `model` and `sds_off`
    simulations: int  # that are still to be made, at most
    cores: int  # of one run
    core_hours: float
    disk_bytes: int  # at the fullest
    free_bytes: int
    folder: str | None  # of a program's run, where the job keeps them
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def dry_run(
    job: JobSource = "hpcal.toml",
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
) -> DryRun | None:
    """The run is at a twin's truth, or else at the priors' medians. `out` is only read."""
    with open_pool(workers) as pool:
        if pool is None:
            return None
        with stop.interruptible():
            work = planned(job, out)
        return (
            _of_study(work, pool)
            if isinstance(work, Calibrations)
            else Rehearsal(work).result(pool)
        )


def _of_study(study: Calibrations, pool: Pool) -> DryRun:
    """One run for each model that it has. The first is shown."""
    tried: dict[str, tuple[Rehearsal, DryRun]] = {}
    runs, hours, disk = 0, 0.0, 0
    for calibration in study.members.values():
        own, identity = Rehearsal(calibration, study.folder.path), calibration.identity
        model = str([item for item in identity.items() if item[0].startswith(_DECIDE_A_RUN)])
        if model not in tried:
            tried[model] = own, own.result(pool)
        (first, result), runs = tried[model], runs + own.runs_left
        hours += own.runs_left * result.seconds * result.cores / 3600
        disk += own.store_bytes(first.run, own.runs_left)
        disk += own.runs_left * first.folder_bytes * _keeps(own.target.model)
    results = [result for _, result in tried.values()]
    warnings = [text for result in results for text in result.warnings]
    return replace(
        results[0],
        method=f"The study's {len(study.members)} calibrations",
        simulations=runs,
        core_hours=hours,
        disk_bytes=disk,
        warnings=[*dict.fromkeys(warnings + [NO_ROOM] * (disk > results[0].free_bytes))],
    )


class Rehearsal:
    def __init__(self, calibration: Calibration, place: Path | None = None) -> None:
        self.job, self.target, self.method = calibration.job, calibration.target, calibration.method
        self.place = place or calibration.folder.path
        done = calibration.folder.tally().simulations if calibration.stored else 0
        stored = calibration.stored
        is_over = stored and stored[0].plan == stored[1] and calibration.folder.posterior.exists()
        self.runs_left = 0 if is_over else max(self.job.plan().simulations - done, 0)

    def result(self, pool: Pool) -> DryRun:
        job, target, model = self.job, self.target, self.target.model
        check_may_have_noise(target)
        truth = target.settings.truth
        observed = None if truth else observe(target, job.seed, None)
        comparison = replace(
            target.comparison, summary_length=len(observed.values) if observed else None
        )
        # On the same disk as the run, which all of a cluster's nodes can see.
        workspace = Workspace(self.place.with_name(f"{self.place.name}.dry"))
        keeping = model.model_copy(update={"keep": True}) if model.is_program else model
        simulator = Simulator(keeping, job.seed, workspace, job.prior.names, comparison)
        dispatcher = Dispatcher(pool, simulator, Progress(shown=False))
        theta = truth or job.prior.at(0)
        run, folder_bytes = self._run(dispatcher, theta)
        observed = observed or observe(target, job.seed, run.arrays["output"])

        self.run, self.folder_bytes, runs = run, folder_bytes, self.runs_left
        cores = _cores(model, dispatcher.slots[0]) if isinstance(model, CommandSettings) else 1
        folders = runs if _keeps(model) else len(dispatcher.slots)
        disk = self.store_bytes(run, runs) + folders * folder_bytes
        free = shutil.disk_usage(next(p for p in workspace.root.parents if p.exists())).free
        warnings = self._warnings(observed, run)
        warnings += [NO_ROOM] * (disk > free)
        return DryRun(
            self.method.name,
            target.source or ("a twin experiment" if truth else "given in the job"),
            {name: float(value) for name, value in theta.items()},
            run.seconds,
            _compared(observed, run),
            runs,
            cores,
            runs * run.seconds * cores / 3600,
            disk,
            free,
            str(next(workspace.kept.iterdir())) if _keeps(model) else None,
            warnings,
        )

    def _run(self, dispatcher: Dispatcher, theta: dict[str, float]) -> tuple[Outcome, int]:
        """Also the bytes in a program's folder."""
        model, workspace = self.target.model, dispatcher.simulator.workspace
        workspace.clear()
        try:
            (run,) = dispatcher.run_apart(theta, 1)
            size = _bytes_in(workspace.kept)
        except FailedRun as error:
            kind = BadInput if isinstance(error, WrongLength) else HpcalError
            values = ", ".join(f"{name} = {value:g}" for name, value in theta.items())
            raise kind(f"the run at {values} failed: {error.in_full}") from None
        finally:
            if not _keeps(model):
                remove(workspace.kept)
            workspace.tidy()
        return run, size

    def store_bytes(self, run: Outcome, runs: int) -> int:
        """A batch is there twice while it is gathered, and its parameters are in a checkpoint."""
        plan, row = self.job.plan(), 8 * len(self.job.parameters)
        each = sum(array.nbytes for array in run.arrays.values()) + 3 * row + BOOKKEEPING_BYTES
        if isinstance(plan, KalmanPlan):
            batch, fixed = plan.ensemble, BATCH_BYTES
        elif isinstance(plan, DesignPlan):
            batch, fixed = plan.batch, BATCH_BYTES
        else:
            batch = plan.simulations // plan.rounds
            fixed = BATCH_BYTES if self.method.name == "abc" else NETWORK_BYTES
        posterior = plan.draws * (row + 8) + 5 * BATCH_BYTES
        return (runs + min(batch, runs)) * each + runs // batch * fixed + posterior

    def _warnings(self, observed: Observed, run: Outcome) -> list[str]:
        target, model, warnings = self.target, self.target.model, []
        if isinstance(model, CommandSettings):
            setup = model.setup([*self.job.parameters, *model.fixed])
            if target.needs_noisy_model and not setup.has_seed:
                warnings.append(
                    "No noise is stated, so the program must draw its own, and it gets no {seed}."
                )
            if not model.timeout:
                warnings.append("Without model.timeout, a run that hangs holds up the job.")
        elif target.needs_noisy_model:
            warnings.append("No noise is stated, so the model must draw its own.")
        if len(observed.series):
            theirs = target.comparison.series(run.arrays["output"])
            warnings += _unit_warnings(float(np.nanmean(observed.series)), float(theirs.mean()))
        return warnings


def _unit_warnings(observed: float, model: float) -> list[str]:
    means = f"The observations average {observed:.4g}, and the model's output {model:.4g}"
    if abs(abs(observed - model) - ZERO_CELSIUS) < LARGEST_ANOMALY:
        return [f"{means}: is one in kelvin?"]
    if min(abs(observed), abs(model)) < 1 and abs(observed - model) > LARGEST_ANOMALY:
        return [f"{means}. If one is an anomaly, set observations.anomalies = true."]
    return []


def _keeps(model: object) -> bool:
    return isinstance(model, CommandSettings) and model.keep


def _cores(model: CommandSettings, slot: Slot) -> int:
    stated = [int(x) for name in THREAD_SETTINGS if (x := os.environ.get(name, "")).isdigit()]
    return (model.tasks or 1) * (slot.threads or max([1, *stated]))


def _bytes_in(folder: Path) -> int:
    """As the disk counts them. A link is not followed."""
    return sum(512 * path.lstat().st_blocks for path in folder.rglob("*"))


def _compared(observed: Observed, run: Outcome) -> list[dict[str, Any]]:
    sds = np.sqrt(observed.noise.variances).tolist()
    rows = zip(
        observed.names, observed.values.tolist(), run.arrays["summary"].tolist(), sds, strict=True
    )
    return [
        {"name": name, "observed": y, "model": x, "sds_off": (x - y) / sd if sd else None}
        for name, y, x, sd in rows
    ]
