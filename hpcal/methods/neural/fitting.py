"""One round's learning, a lesson at a time: where the model fails, and then the network."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods import Problem, RoundsPlan, Runs
from hpcal.methods.failures import usable
from hpcal.methods.linear import Cloud
from hpcal.methods.neural.examples import (
    HELD_OUT_EVERY,
    Table,
    examples_for,
    frame_for,
    held_out,
    soundness_examples,
)
from hpcal.methods.neural.frame import Frame
from hpcal.methods.neural.posterior import Learned, Soundness
from hpcal.methods.neural.region import Region, within
from hpcal.methods.neural.training import Examples, Training, start_training, train
from hpcal.methods.state import DERIVED

MOST_ZOOM = 4.0  # a ratio of sds
FEWEST_FAILURES = 5
EVIDENCE = 2.0  # nats over all held-out runs, that failures depend on the parameters
EARLY_HASTE = 3.0  # a round that only places the next need not be exact
FAILURES_HASTE = 0.1  # a sharp edge gains few nats


@dataclass(frozen=True)
class Data:
    table: Table
    z: Floats  # of all runs, as is `sound`
    sound: Mask

    @staticmethod
    def of(
        problem: Problem[RoundsPlan],
        batches: Sequence[Runs],
        is_drawn: Sequence[bool],
        regions: tuple[Region, ...],
    ) -> Data:
        """`is_drawn` marks the batches that came from the prior, cut to some of the `regions`."""
        plan, runs = problem.plan, batches[0] if len(batches) == 1 else Runs.joined(batches)
        z, drawn = problem.prior.to_normal(runs.theta), np.repeat(is_drawn, [*map(len, batches)])
        takes_any = plan.name in ("nle", "nre") or plan.proposal == "atomic"
        kept = usable(runs, problem.observed) & (drawn | takes_any)
        kept[kept] = _near(regions, z[kept])
        return Data(Table(z[kept], runs.summary, np.flatnonzero(kept), drawn[kept]), z, runs.sound)

    @property
    def is_enough(self) -> bool:
        count, size = self.table.z.shape
        return count >= max(2 * HELD_OUT_EVERY, size + HELD_OUT_EVERY)


def _near(regions: tuple[Region, ...], z: Floats) -> Mask:
    """Runs outside the last region still teach, unless they dwarf it and would set every scale."""
    is_near, inner = np.ones(len(z), bool), z[within(regions, z)]
    for region in regions if len(inner) > z.shape[1] else ():
        if np.linalg.norm(Cloud.of(z[is_near]).axes @ Cloud.of(inner).inverse, 2) < MOST_ZOOM:
            break
        is_near[is_near] = region.holds(z[is_near])
    return is_near


@dataclass(frozen=True)
class Fitting:
    frame: Frame
    seed: int  # of the noise on the held-out runs
    is_on_failures: bool
    soundness: Soundness | None = None
    training: Training | None = None
    examples: Examples | None = field(default=None, metadata=DERIVED)

    @property
    def is_finished(self) -> bool:
        return self.training is not None and self.training.is_finished

    def learned(self, problem: Problem[RoundsPlan], data: Data) -> Learned:
        assert self.training
        is_contrastive = data.table.is_contrastive(problem.plan)
        return Learned(self.frame, self.training.best, self.soundness, is_contrastive)


def start_fitting(problem: Problem[RoundsPlan], data: Data, rng: np.random.Generator) -> Fitting:
    has_failures = np.sum(~data.sound) >= FEWEST_FAILURES
    return Fitting(frame_for(problem, data.table), int(rng.integers(2**62)), bool(has_failures))


def fitted(
    problem: Problem[RoundsPlan],
    fitting: Fitting,
    data: Data,
    is_last: bool,
    rng: np.random.Generator,
) -> Fitting:
    if fitting.is_on_failures:
        return _on_failures(fitting, data, rng)
    examples = fitting.examples or examples_for(problem, data.table, fitting.frame, fitting.seed)
    training = fitting.training or start_training(examples, rng)
    training = train(training, examples, 1 if is_last else EARLY_HASTE, rng)
    return replace(fitting, training=training, examples=examples)


def _on_failures(fitting: Fitting, data: Data, rng: np.random.Generator) -> Fitting:
    spread = Cloud.of(data.table.z)
    examples = fitting.examples or soundness_examples(spread, data.z, data.sound, fitting.seed)
    training = fitting.training or start_training(examples, rng)
    training = train(training, examples, FAILURES_HASTE, rng)
    if not training.is_finished:
        return replace(fitting, training=training, examples=examples)
    judged, usual = data.sound[held_out(len(data.sound))], float(data.sound.mean())
    by_chance = -np.log(np.where(judged, usual, 1 - usual)).mean()
    is_regional = (by_chance - training.loss) * len(judged) > EVIDENCE
    soundness = Soundness(spread, training.best, usual) if is_regional else None
    return Fitting(fitting.frame, fitting.seed, False, soundness)
