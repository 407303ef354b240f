"""Making a calibration's observations, which is done once."""

import numpy as np

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import BadInput, FailedRun
from hpcal.job.job import Job
from hpcal.methods import Observed
from hpcal.observations.target import Target, observe
from hpcal.runtime.dispatch import Dispatcher

_NO_NOISE = (
    "the model gives the same output every time, so the observations need an error: "
    "give observations.noise_sd"
)


def make_observations(job: Job, target: Target, dispatcher: Dispatcher) -> Observed:
    """This runs the model for a twin's truth, and to see that a model has the noise it needs."""
    if target.needs_noisy_model and target.model.is_deterministic:
        raise BadInput(_NO_NOISE)
    truth = target.settings.truth
    outputs: list[Floats] = []
    if truth is not None:
        try:
            outputs = dispatcher.run_apart(truth, 1 + target.needs_noisy_model)
        except FailedRun as error:
            raise BadInput(f"the model fails at observations.truth: {error}") from None
    with stop.interruptible():
        observed = observe(target, job.seed, outputs[0] if outputs else None)
    if truth is None and target.needs_noisy_model:
        try:
            outputs = dispatcher.run_apart(job.prior.medians(), 2)
        except FailedRun:
            return observed  # it may fail only there; the first batch will tell
    if target.needs_noisy_model and np.array_equal(outputs[0], outputs[1]):
        raise BadInput(_NO_NOISE)
    return observed
