"""Making a calibration's observations once, and recording them with its job."""

import platform
from collections.abc import Mapping
from importlib.metadata import version

import numpy as np

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.errors import BadInput, FailedRun
from hpcal.job.job import Job
from hpcal.job.model import CzSettings
from hpcal.methods import Observed
from hpcal.observations.target import Target, observe
from hpcal.runtime.pool import Pool
from hpcal.runtime.worker import Simulator, run_preliminary
from hpcal.store import hdf5
from hpcal.store.run_folder import RunFolder

_LIBRARIES = ("hpcal", "numpy", "scipy", "numba", "torch", "gpytorch")
_NO_NOISE = (
    "the model gives the same output every time, so the observations need an error: "
    "give observations.noise_sd"
)


def make_observations(job: Job, target: Target, pool: Pool) -> Observed:
    """This runs the model for a twin's truth, and to see that a model has the noise it needs."""
    if target.needs_noisy_model and isinstance(target.model, CzSettings):
        raise BadInput(_NO_NOISE)
    simulator, truth = Simulator(target.model, [], job.seed), target.settings.truth

    def run(theta: Mapping[str, float], count: int) -> list[Floats]:
        futures = [pool.executor.submit(run_preliminary, simulator, theta, n) for n in range(count)]
        return [future.result() for future in futures]

    outputs: list[Floats] = []
    if truth is not None:
        try:
            outputs = run(truth, 1 + target.needs_noisy_model)
        except FailedRun as error:
            raise BadInput(f"the model fails at observations.truth: {error}") from None
    observed = observe(target, job.seed, outputs[0] if outputs else None)
    if truth is None and target.needs_noisy_model:
        try:
            outputs = run(job.prior.medians(), 2)
        except FailedRun:
            return observed  # it may fail only there; the first batch will tell
    if target.needs_noisy_model and np.array_equal(outputs[0], outputs[1]):
        raise BadInput(_NO_NOISE)
    return observed


def record(folder: RunFolder, job: Job, observed: Observed) -> None:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    contents = {key: getattr(observed, key) for key in ("names", "values", "series")}
    contents["noise"] = observed.noise.values
    hdf5.save(folder.record, {"job": job.identity(), "versions": versions, **contents})


def recorded_observations(folder: RunFolder, job: Job) -> Observed | None:
    """None if there is nothing to resume. Refuses a folder with results of another job."""
    if not folder.record.exists() and not folder.posterior.exists():
        return None
    stored, new = hdf5.load(folder.record), job.identity()
    old = stored["job"]
    if changed := sorted(key for key in old | new if old.get(key) != new.get(key)):
        tally = folder.tally()
        if tally.simulations == tally.failed and not folder.posterior.exists():
            return None
        changes = "; ".join(_change(key, old.get(key), new.get(key)) for key in changed)
        raise BadInput(
            f"{folder.path} holds a run of another job ({changes}). "
            "Undo the change, or choose a new folder with --out"
        )
    return Observed(
        stored["names"], stored["values"], Covariance(stored["noise"]), stored["series"]
    )


def _change(key: str, old: object, new: object) -> str:
    if "sha256:" in f"{old}{new}" or len(f"{old}{new}") > 60:
        return f"{key} has changed"
    return f"{key} was {'unset' if old is None else old} and is {'unset' if new is None else new}"
