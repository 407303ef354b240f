"""From stored runs to what a network is trained on, for each method."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import stats

from hpcal.arrays import Floats, Integers, Mask
from hpcal.covariance import Covariance
from hpcal.errors import BadInput
from hpcal.methods import Problem, RoundsPlan
from hpcal.methods.linear import Cloud
from hpcal.methods.neural.estimators import Shape
from hpcal.methods.neural.frame import Frame
from hpcal.methods.neural.region import log_prior
from hpcal.methods.neural.scaling import squashed
from hpcal.methods.neural.training import Examples, Pairs

HELD_OUT_EVERY = 10
ATOMS = 8
BATCH = 256  # examples; half of it for atoms, a series, or fewer runs than:
FEW_RUNS = 2000
VALUES_AT_ONCE = 1_000_000
FRAME_VALUES = 5_000_000  # of the runs that set a frame
SERIES_FOR_GPU = 1000  # values
RUNS_FOR_BLUR = 1000
RECURRING = 0.1  # the share of repeats that marks an output as discrete
BLUR = 0.35  # an sd, in steps from one level to the next
FINEST = 0.02  # of the spread: a step where the other values are continuous


def device_for(problem: Problem[RoundsPlan]) -> str:
    """A GPU pays only for a long series: any other step is over before its kernels are launched."""
    plan = problem.plan
    if plan.device == "cuda" and not torch.cuda.is_available():
        raise BadInput('method.device is "cuda", but torch finds no GPU on rank 0')
    if plan.device != "auto":
        return plan.device
    is_long = plan.learns_summary and len(problem.observed.values) >= SERIES_FOR_GPU
    return "cuda" if is_long and torch.cuda.is_available() else "cpu"


def as_inputs(problem: Problem[RoundsPlan], z: Floats) -> Floats:
    """A likelihood's parameters need no bounds taken off, which keeps a linear model linear."""
    prior = problem.prior
    return prior.standardised(prior.from_normal(z)) if problem.plan.name == "nle" else z


def held_out(count: int) -> Mask:
    return np.arange(count) % HELD_OUT_EVERY == HELD_OUT_EVERY - 1


@dataclass(frozen=True)
class Table:
    """The usable runs that a round learns from."""

    z: Floats
    summaries: Floats  # of all the runs, since a copy of the usable ones would double the memory
    places: Integers  # of the usable ones
    is_drawn: Mask  # from the prior, whole or cut to regions: only such runs enter the plain loss

    def outputs(self, rows: Integers) -> Floats:
        return self.summaries[self.places[rows]]

    def values(self, frame: Frame) -> Floats:
        """A long series is kept in float32."""
        kind = np.float32 if frame.reduction else np.float64
        rows = np.arange(len(self.z))
        values = np.empty((len(rows), frame.scaling(self.outputs(rows[:1])).shape[1]), kind)
        for some in np.array_split(rows, 1 + len(rows) * self.summaries.shape[1] // VALUES_AT_ONCE):
            values[some] = frame.scaling(self.outputs(some))
        return values

    def is_contrastive(self, plan: RoundsPlan) -> bool:
        return plan.name == "nre" or (plan.name != "nle" and not self.is_drawn.all())


def _training_noise(problem: Problem[RoundsPlan], table: Table) -> Covariance:
    """A likelihood would be spikes at values that recur, such as counts: those are blurred."""
    observed = problem.observed
    if problem.plan.name != "nle":
        return observed.noise
    blur = np.zeros(len(observed.values))
    outputs = table.outputs(np.arange(len(table.z))[-RUNS_FOR_BLUR:])
    for index in np.flatnonzero(observed.noise.variances <= observed.floor):
        levels = np.unique(outputs[:, index])
        if 1 < len(levels) < (1 - RECURRING) * len(outputs):
            near = levels[np.argsort(np.abs(levels - observed.values[index]))[:2]]
            blur[index] = BLUR * max(np.ptp(near), FINEST * stats.iqr(outputs[:, index]))
    return observed.noise.plus(blur**2)


def frame_for(problem: Problem[RoundsPlan], table: Table) -> Frame:
    plan, rows = problem.plan, np.flatnonzero(~held_out(len(table.z)))
    rows = rows[:: 1 + len(rows) // max(FRAME_VALUES // table.summaries.shape[1], FEW_RUNS)]
    points, noise = as_inputs(problem, table.z[rows]), _training_noise(problem, table)
    frame = Frame.of(points, table.outputs(rows), noise, plan)
    if not table.is_contrastive(plan):
        return frame
    return replace(frame, regression=frame.regression.under_standard_normal(frame.spread))


def examples_for(problem: Problem[RoundsPlan], table: Table, frame: Frame, seed: int) -> Examples:
    plan, is_contrastive = problem.plan, table.is_contrastive(problem.plan)
    points, values = as_inputs(problem, table.z), table.values(frame)
    noise, is_drawn = frame.scaling.noise(_training_noise(problem, table)), table.is_drawn
    of_points = frame.likelihood_pairs if plan.name == "nle" else frame.posterior_pairs

    def pairs(rows: Integers, rng: np.random.Generator) -> Pairs:
        noisy = values[rows] + noise.draw(rng, len(rows))
        if not is_contrastive:
            targets, context = of_points(points[rows], noisy)
            return Pairs(targets[None], context)
        atoms = points[np.r_[rows[None], rng.integers(len(points), size=(ATOMS - 1, len(rows)))]]
        is_plain = is_drawn[rows] & (plan.name != "nre")
        return Pairs(*of_points(atoms, noisy), log_prior(atoms), is_plain)

    targets, context = of_points(points[:1], values[:1])
    series = values.shape[1] if plan.learns_summary else 0
    kind = "ratio" if plan.name == "nre" else plan.estimator
    shape = Shape(kind, targets.shape[1], context.shape[1] - series, series)
    batch = BATCH // 2 if is_contrastive or series or len(points) < FEW_RUNS else BATCH
    return Examples(shape, pairs, held_out(len(points)), batch, device_for(problem), seed)


def soundness_pairs(spread: Cloud, z: Floats, sound: Mask) -> Pairs:
    return Pairs(np.where(sound, 1.0, -1.0)[None, :, None], squashed(spread.whiten(z)))


def soundness_examples(spread: Cloud, z: Floats, sound: Mask, seed: int) -> Examples:
    def pairs(rows: Integers, rng: np.random.Generator) -> Pairs:
        return soundness_pairs(spread, z[rows], sound[rows])

    return Examples(Shape("classifier", 1, z.shape[1]), pairs, held_out(len(z)), BATCH, "cpu", seed)
