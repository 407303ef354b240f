"""The posterior with an emulator in the model's place, from the stored runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods import Problem, Runs
from hpcal.methods.emulator import Emulator, train
from hpcal.methods.failures import failing_region
from hpcal.methods.likelihood import Errors, estimate_errors
from hpcal.methods.linear import Cloud
from hpcal.methods.misfit import Fit, check_fit


@dataclass(frozen=True)
class Surrogate:
    """Points are (m, p), where the prior is standard normal."""

    problem: Problem
    training: Runs
    emulator: Emulator  # of the summary less the observations
    fails: Callable[[Floats], Mask] | None
    focus: Floats  # points about the posterior; S comes from the runs nearest to them

    @staticmethod
    def from_runs(problem: Problem, runs: Runs, most: int, focus: Floats) -> "Surrogate":
        """Train on the later half of the runs, which lie nearest to the posterior."""
        prior, observed, sound = problem.prior, problem.observed, runs[runs.sound]
        training = sound[-min(most, max(len(sound) // 2, _enough_runs(problem))) :]
        emulator = train(
            prior.scaled(training.theta), training.summary - observed.values, observed.noise
        )
        fails = failing_region(prior.to_normal(runs.theta), runs.sound, Cloud.of(focus))
        return Surrogate(problem, training, emulator, fails, focus)

    @cached_property
    def _errors_and_scale(self) -> tuple[Errors, float]:
        distance = Cloud.of(self.focus).distance(self.problem.prior.to_normal(self.training.theta))
        near = np.argsort(distance)[: max(len(distance) // 2, _enough_runs(self.problem))]
        scales = self.emulator.held_out_scale[near]
        usual = float(np.median(scales))
        held_out = self.emulator.held_out_errors[near] * np.sqrt(usual / scales)[:, None]
        noise, parameters = self.problem.observed.noise, len(self.problem.prior)
        return estimate_errors(self.training.summary, held_out, noise, parameters), usual

    @cached_property
    def _transformed(self) -> Emulator:
        return self.emulator.projected(self._errors_and_scale[0].transform)

    def log_posterior(self, points: Floats, power: float = 1.0) -> Floats:
        """With the likelihood raised to `power`."""
        errors, usual = self._errors_and_scale
        residuals, scale = self._transformed.predict(self.problem.prior.scaled_from_normal(points))
        value = power * errors.log_likelihood(residuals, scale / usual) - np.sum(points**2, 1) / 2
        return value if self.fails is None else np.where(self.fails(points), -np.inf, value)

    def check_fit(self, points: Floats, rng: np.random.Generator) -> Fit:
        errors, usual = self._errors_and_scale
        residuals, scale = self.emulator.predict(self.problem.prior.scaled_from_normal(points))
        return check_fit(self.problem.observed, errors, residuals, scale / usual, rng)

    def covers(self, points: Floats) -> bool:
        """Whether most of the points lie among the training runs, not beyond them."""
        prior, cloud = self.problem.prior, self.emulator.cloud
        edge = cloud.distance(prior.scaled(self.training.theta)).max()
        return bool(np.median(cloud.distance(prior.scaled_from_normal(points))) <= edge)


def _enough_runs(problem: Problem) -> int:
    """Fewer leave the trend or the full S too uncertain."""
    return 10 * (len(problem.prior) + 1) + 4 * min(len(problem.observed.values), 100)
