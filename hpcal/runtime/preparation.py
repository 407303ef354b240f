"""Making a calibration's observations, which is done once."""

import numpy as np

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import BadInput, FailedRun
from hpcal.job.job import Job
from hpcal.job.model import ExternalSettings
from hpcal.methods import Observed
from hpcal.observations.observing import observe
from hpcal.observations.target import Target
from hpcal.runtime.dispatch import Dispatcher

_NO_NOISE = (
    "the model gives the same output every time, so the observations need an error: "
    "give observations.noise_sd"
)
_PROBES = (0.0, 2), (0.7, 4), (-0.9, 4)  # a place in the prior, in sds, and the runs there


def check_may_have_noise(target: Target) -> None:
    """As far as that is known without a run."""
    if target.needs_noisy_model and target.model.is_deterministic:
        raise BadInput(_NO_NOISE)


def make_observations(job: Job, target: Target, dispatcher: Dispatcher) -> Observed:
    """This runs the model for a twin's truth, and to see that a model has the noise it needs."""
    check_may_have_noise(target)
    truth = target.settings.truth
    if isinstance(target.model, ExternalSettings):
        return _without_runs(job, target, target.model)
    outputs: list[Floats] = []
    if truth is not None:
        try:
            outputs = _outputs(dispatcher, truth, 1 + target.needs_noisy_model)
        except FailedRun as error:
            raise BadInput(f"the model fails at observations.truth: {error.in_full}") from None
    with stop.interruptible():
        observed = observe(target, job.seed, outputs[0] if outputs else None)
    if target.needs_noisy_model and not (_differ(outputs) or _may_be_noisy(job, dispatcher)):
        raise BadInput(_NO_NOISE)
    return observed


def _without_runs(job: Job, target: Target, model: ExternalSettings) -> Observed:
    if target.settings.truth is not None:
        raise BadInput("observations.truth takes a run of the model, and this one is external")
    if target.needs_noisy_model and not model.noisy:
        raise BadInput(
            "the observations need an error: give observations.noise_sd, or model.noisy = true "
            "if each run draws its own noise"
        )
    with stop.interruptible():
        return observe(target, job.seed, None)


def _outputs(dispatcher: Dispatcher, theta: dict[str, float], count: int) -> list[Floats]:
    return [outcome.arrays["output"] for outcome in dispatcher.run_apart(theta, count)]


def _differ(outputs: list[Floats]) -> bool:
    return any(not np.array_equal(outputs[0], output) for output in outputs)


def _may_be_noisy(job: Job, dispatcher: Dispatcher) -> bool:
    """One place cannot say no: the noise may vanish there, and counts may agree by chance."""
    for z, runs in _PROBES:
        try:
            if _differ(_outputs(dispatcher, job.prior.at(z), runs)):
                return True
        except FailedRun:
            return True  # it may fail only there; the first batch will tell
    return False
