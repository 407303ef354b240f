"""The posterior with an emulator in the model's place, from the stored runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods import Problem, Runs
from hpcal.methods.emulator import Emulator
from hpcal.methods.failures import failing_region, usable
from hpcal.methods.likelihood import Errors
from hpcal.methods.linear import Cloud
from hpcal.methods.misfit import Fit, check_fit
from hpcal.methods.moves import Walkers
from hpcal.methods.training import Examples

MOST_CANDIDATES = 20_000  # runs in memory at once
WORK_PER_STEP = 10**10  # multiply-adds


@dataclass(frozen=True)
class Selection:
    """The runs that an emulator learns from."""

    examples: Examples
    points: Floats  # where the prior is standard normal
    fails: Callable[[Floats], Mask] | None

    @staticmethod
    def of(problem: Problem, batches: Sequence[Runs], most: int, overview: bool) -> "Selection":
        """The later half of the runs, near the posterior, or a sample of them all."""
        prior, observed, runs = problem.prior, problem.observed, _candidates(batches)
        sound = runs[usable(runs, observed)]
        if overview:
            chosen = sound[:: math.ceil(len(sound) / most)]
        else:
            chosen = sound[-min(most, _half(problem, len(sound))) :]
        points = prior.to_normal(chosen.theta)
        return Selection(
            Examples(prior.scaled(chosen.theta), chosen.summary - observed.values, observed.noise),
            points,
            failing_region(prior.to_normal(runs.theta), runs.sound, Cloud.of(points)),
        )


def _candidates(batches: Sequence[Runs]) -> Runs:
    """The end of each batch, or all of it. Copies, so that the rest of the batch can be freed."""
    each = math.ceil(MOST_CANDIDATES / len(batches))
    return Runs.joined([batch[np.arange(len(batch))[-each:]] for batch in batches])


def _half(problem: Problem, runs: int) -> int:
    """Or more, if the trend and S need them."""
    enough = 10 * (len(problem.prior) + 1) + 4 * min(len(problem.observed.values), 50)
    return max(runs // 2, enough)


@dataclass(frozen=True)
class Surrogate:
    """Points are (m, p), where the prior is standard normal."""

    problem: Problem
    emulator: Emulator  # of the summary less the observations
    errors: Errors
    usual_scale: float  # of the emulator's variance, at which S holds
    fails: Callable[[Floats], Mask] | None

    @staticmethod
    def of(problem: Problem, runs: Selection, emulator: Emulator, is_stiff: bool) -> "Surrogate":
        outputs, noise = runs.examples.outputs, problem.observed.noise
        broad = Surrogate(problem, emulator, *emulator.errors(outputs, noise), runs.fails)
        if is_stiff:
            return broad  # the few plateaus under the posterior would understate the jumps
        # The scatter's shape may vary with the parameters: what counts is that near the posterior.
        near = np.argsort(-broad.log_posterior(runs.points))[: _half(problem, len(runs.points))]
        return Surrogate(problem, emulator, *emulator.errors(outputs, noise, near), runs.fails)

    @cached_property
    def _transformed(self) -> Emulator:
        return self.emulator.projected(self.errors.transform)

    def _predict(self, emulator: Emulator, points: Floats) -> tuple[Floats, Floats]:
        x = self.problem.prior.scaled_from_normal(points)
        residuals, scale = emulator.predict(x)
        return residuals, scale / self.usual_scale

    def log_posterior(self, points: Floats, power: float = 1.0) -> Floats:
        """With the likelihood raised to `power`."""
        likelihood = self.errors.log_likelihood(*self._predict(self._transformed, points))
        value = power * likelihood - np.sum(points**2, axis=1) / 2
        return value if self.fails is None else np.where(self.fails(points), -np.inf, value)

    def sweeps_per_step(self, walkers: Walkers) -> int:
        """A sweep takes the density twice."""
        return max(1, WORK_PER_STEP // (2 * self._transformed.cost(len(walkers.points))))

    def check_fit(self, points: Floats, rng: np.random.Generator) -> Fit:
        residuals, scale = self._predict(self.emulator, points)
        return check_fit(self.problem.observed, self.errors, residuals, scale, rng)

    def covers(self, points: Floats) -> bool:
        """Whether most of the points lie among the training runs, not beyond them."""
        distances = self.emulator.cloud.distance(self.problem.prior.scaled_from_normal(points))
        return bool(np.median(distances) <= self.emulator.inputs.norm(dim=1).max())
