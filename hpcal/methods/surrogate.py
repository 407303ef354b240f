"""The posterior with an emulator in the model's place, from the stored runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods import Problem, Runs
from hpcal.methods.emulator import Emulator, train
from hpcal.methods.failures import failing_region, usable
from hpcal.methods.likelihood import Errors
from hpcal.methods.linear import Cloud
from hpcal.methods.misfit import Fit, check_fit


@dataclass(frozen=True)
class Surrogate:
    """Points are (m, p), where the prior is standard normal."""

    problem: Problem
    emulator: Emulator  # of the summary less the observations
    errors: Errors
    usual_scale: float  # of the emulator's variance, at which S holds
    fails: Callable[[Floats], Mask] | None

    @staticmethod
    def from_runs(problem: Problem, runs: Runs, most: int, overview: bool = False) -> "Surrogate":
        """Train on the later half of the runs, near the posterior, or on a sample of them all."""
        prior, observed = problem.prior, problem.observed
        sound = runs[usable(runs, observed)]
        enough = 10 * (len(prior) + 1) + 4 * min(len(observed.values), 50)  # for the trend and S
        if overview:
            training = sound[:: math.ceil(len(sound) / most)]
        else:
            training = sound[-min(most, max(len(sound) // 2, enough)) :]
        outputs = training.summary - observed.values
        emulator = train(prior.scaled(training.theta), outputs, observed.noise)
        points = prior.to_normal(training.theta)
        fails = failing_region(prior.to_normal(runs.theta), runs.sound, Cloud.of(points))
        broad = Surrogate(problem, emulator, *emulator.errors(outputs, observed.noise), fails)
        if emulator.is_stiff:
            return broad  # the few plateaus under the posterior would understate the jumps
        # The scatter's shape may vary with the parameters: what counts is that near the posterior.
        near = np.argsort(-broad.log_posterior(points))[: max(len(points) // 2, enough)]
        return Surrogate(problem, emulator, *emulator.errors(outputs, observed.noise, near), fails)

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

    def check_fit(self, points: Floats, rng: np.random.Generator) -> Fit:
        residuals, scale = self._predict(self.emulator, points)
        return check_fit(self.problem.observed, self.errors, residuals, scale, rng)

    def covers(self, points: Floats) -> bool:
        """Whether most of the points lie among the training runs, not beyond them."""
        distances = self.emulator.cloud.distance(self.problem.prior.scaled_from_normal(points))
        return bool(np.median(distances) <= self.emulator.inputs.norm(dim=1).max())
