"""Training that sizes its network, and stops, by the loss on held-out runs.

It goes in stages, each twice as long as the last and each ending at a learning rate of zero. The
network grows after a stage that leaves it no better on its own runs than on the others. Training
ends when a stage gains too little to pay for the next.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from hpcal.arrays import Floats, Integers, Mask, Singles
from hpcal.methods.neural.estimators import Shape
from hpcal.methods.neural.network import Network
from hpcal.methods.neural.optimiser import Optimiser
from hpcal.methods.state import DERIVED

SIZES = (32, 2), (48, 3), (64, 3), (96, 4), (128, 5)  # units in a layer, and transforms
RATE = 0.3  # over the units in a layer
FIRST_STAGE = 100  # steps
LESSON = 100  # steps between two looks at the held-out runs
WARM_UP = 20  # steps
FEWEST_STAGES = 3
WORTH_A_STEP = 2e-5  # nats, for the smallest network; less where there are more runs than:
USUAL_RUNS = 10_000
OVERFITTED = 0.3  # nats
JUDGED_EXAMPLES = 1000, 4000  # at least, by drawing the noise again; and at most
WORST_LOSS = 25.0  # nats above the median
BASE_SDS = 1.04, 1.08, 1.14, 1.2, 1.3, 1.4, 1.6, 2.0
SIGNIFICANT = 2.0  # standard errors


@dataclass(frozen=True)
class Pairs:
    """Targets in their contexts. Any further atoms are the targets of other examples."""

    targets: Floats  # (atoms, n, targets)
    context: Floats  # (n, context)
    log_prior: Floats | None = None  # (atoms, n); with it, the loss is to tell the atoms apart
    is_plain: Mask | bool = True  # where the loss holds the first atom's -log density

    def losses(self, scores: Floats) -> tuple[Floats, Floats]:
        """Each example's, and its gradient by the scores."""
        losses, gradient = -scores[0] * self.is_plain, np.zeros_like(scores)
        gradient[0] -= self.is_plain
        if self.log_prior is not None:
            log_shares = log_softmax(scores - self.log_prior, axis=0)
            losses, gradient = losses - log_shares[0], gradient + np.exp(log_shares)
            gradient[0] -= 1
        return losses, gradient


@dataclass(frozen=True)
class Examples:
    shape: Shape  # of the first network
    pairs: Callable[[Integers, np.random.Generator], Pairs]  # of these rows, with fresh noise
    is_held_out: Mask
    batch: int
    device: str
    seed: int

    def _judged(self, rows: Mask) -> Pairs:
        rng = np.random.default_rng(self.seed)
        count = np.clip(self.is_held_out.sum(), *JUDGED_EXAMPLES)
        return self.pairs(np.resize(rng.permutation(np.flatnonzero(rows)), count), rng)

    @cached_property
    def held_out(self) -> Pairs:
        return self._judged(self.is_held_out)

    @cached_property
    def seen(self) -> Pairs:
        return self._judged(~self.is_held_out)


@dataclass(frozen=True)
class Weights:
    shape: Shape
    values: Singles

    def network(self, device: str) -> Network:
        network = Network(self.shape, device, np.random.default_rng(0))
        network.weights[:] = self.values
        return network


@dataclass(frozen=True)
class Training:
    latest: Weights
    optimiser: Optimiser | None  # None at the end
    best: Weights
    loss: float  # the best's
    loss_before: float  # this stage
    first_gap: float  # between the held-out runs and the others, which is chance
    stage: int = 0
    step: int = 0  # in this stage
    steps: int = 0
    last_losses: tuple[float, ...] = ()  # in the last lesson, and on the held-out runs after it
    network: Network | None = field(default=None, metadata=DERIVED)

    @property
    def is_finished(self) -> bool:
        return self.optimiser is None


def _tamed(losses: Floats) -> Floats:
    losses = np.nan_to_num(losses, nan=1e30)
    return losses.clip(max=np.median(losses) + WORST_LOSS)


def _losses(network: Network, pairs: Pairs) -> Floats:
    return _tamed(pairs.losses(network.scores(pairs.targets, pairs.context))[0])


def _gap(network: Network, examples: Examples) -> float:
    return float(
        _losses(network, examples.held_out).mean() - _losses(network, examples.seen).mean()
    )


def start_training(examples: Examples, rng: np.random.Generator) -> Training:
    network = Network(examples.shape, examples.device, rng)
    weights = Weights(network.shape, network.weights.copy())
    loss, gap = float(_losses(network, examples.held_out).mean()), _gap(network, examples)
    return Training(weights, Optimiser.of(network), weights, loss, loss, gap, network=network)


def train(
    training: Training, examples: Examples, haste: float, rng: np.random.Generator
) -> Training:
    """One lesson. `haste` multiplies what a step must gain."""
    assert training.optimiser
    network = training.network or training.latest.network(examples.device)
    network.weights[:], optimiser = training.latest.values, training.optimiser.copied()
    length, seen = FIRST_STAGE << training.stage, np.flatnonzero(~examples.is_held_out)
    order = np.resize(rng.permutation(seen), (LESSON, examples.batch))
    own_losses = np.empty(order.shape)
    for step, rows in enumerate(order, training.step + 1):
        pairs = examples.pairs(rng.permutation(rows), rng)
        scores, backward = network.differentiable(pairs.targets, pairs.context)
        own_losses[step - training.step - 1], gradient = pairs.losses(scores.astype(float))
        backward((gradient / len(rows)).astype(np.float32))
        share = min(step / WARM_UP, 1, 2 * (1 - (step - 1) / length))
        optimiser.step(network, step, share * RATE / network.shape.width)

    latest = Weights(network.shape, network.weights.copy())
    training = replace(training, latest=latest, optimiser=optimiser, network=network)
    training = replace(training, step=training.step + LESSON, steps=training.steps + LESSON)
    loss = float(_losses(network, examples.held_out).mean())
    training = replace(training, last_losses=(float(_tamed(own_losses).mean()), loss))
    if loss < training.loss:
        training = replace(training, best=latest, loss=loss)
    if training.step < length:
        return training
    cost = 2 * length * (network.shape.width / SIZES[0][0]) ** 2
    worth = haste * WORTH_A_STEP * min(1, USUAL_RUNS / len(seen)) * cost
    if training.stage + 1 >= FEWEST_STAGES and training.loss_before - training.loss < worth:
        return _finished(training, examples)
    return _next_stage(training, network, examples, rng)


def _next_stage(
    training: Training, network: Network, examples: Examples, rng: np.random.Generator
) -> Training:
    shape, larger = network.shape, [size for size in SIZES if size[0] > network.shape.width]
    is_due = larger and training.stage + 1 >= FEWEST_STAGES
    if is_due and _gap(network, examples) - training.first_gap < OVERFITTED:
        shape = replace(shape, width=larger[0][0], transforms=larger[0][1])
        smaller, network = network, Network(shape, examples.device, rng)
        network.take_over(smaller)
    return replace(
        training,
        latest=Weights(shape, network.weights.copy()),
        optimiser=Optimiser.of(network),
        loss_before=training.loss,
        stage=training.stage + 1,
        step=0,
        network=network,
    )


def _finished(training: Training, examples: Examples) -> Training:
    """A gain that may be chance is given up: it would spoil a frame that is exact."""
    network = training.best.network(examples.device)
    trained = _losses(network, examples.held_out)
    network.forget()
    gains = _losses(network, examples.held_out) - trained
    runs = min(len(gains), int(examples.is_held_out.sum()))
    best, loss = training.best, training.loss
    if gains.mean() < SIGNIFICANT * gains.std() / np.sqrt(runs):
        best, loss = Weights(network.shape, network.weights.copy()), loss + float(gains.mean())
    elif best.shape.is_flow:
        best, loss = _widened(best, loss, examples)
    return replace(training, latest=best, best=best, loss=loss, optimiser=None, network=None)


def _widened(best: Weights, loss: float, examples: Examples) -> tuple[Weights, float]:
    """A flow is surer of its own runs than it should be of others, at little cost in loss."""
    for base_sd in BASE_SDS:
        wider = replace(best, shape=replace(best.shape, base_sd=base_sd))
        new_loss = float(_losses(wider.network(examples.device), examples.held_out).mean())
        if new_loss >= loss:
            break
        best, loss = wider, new_loss
    return best, loss
