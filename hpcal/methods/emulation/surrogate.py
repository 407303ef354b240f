"""The posterior with an emulator in the model's place, from the stored runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods import Problem
from hpcal.methods.emulation.emulator import Emulator
from hpcal.methods.emulation.selection import Selection, remoteness, runs_for_errors
from hpcal.methods.emulation.training import Examples
from hpcal.methods.failures import nearest_is
from hpcal.methods.likelihood import Errors
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.moves import Walkers

WORK_PER_STEP = 10**10  # multiply-adds
ACROSS_A_JUMP = 3.0  # sds of the noise, by which a run fits worse than was predicted
OUTSKIRTS = 1.5  # times as far out as the region's edge
FALL_BEYOND = 4  # the power of the distance by which the mass there thins out


@dataclass(frozen=True)
class Widening:
    """How the density that places runs differs from the posterior."""

    likelihood_power: float = 1.0
    prior_power: float = 1.0
    most_scale: float = np.inf  # of the factor on S


UNWIDENED = Widening()


@dataclass(frozen=True)
class Surrogate:
    """Points are (m, p), standardised."""

    problem: Problem[Any]
    region: Mixture
    emulator: Emulator  # of the summary less the observations
    errors: Errors
    usual_scale: float  # of the emulator's variance, at which S holds
    examples: Examples  # the emulator's runs
    is_stiff: bool
    vetoes: tuple[Callable[[Floats], Mask], ...]  # true where the posterior is 0
    widening: Widening = UNWIDENED  # of its own density

    @staticmethod
    def of(
        problem: Problem[Any], region: Mixture, runs: Selection, emulator: Emulator, is_stiff: bool
    ) -> Surrogate:
        outputs, noise = runs.examples.outputs, problem.observed.noise
        errors, usual_scale = emulator.errors(outputs, noise)
        vetoes = (runs.fails,) if runs.fails else ()
        broad = Surrogate(
            problem, region, emulator, errors, usual_scale, runs.examples, is_stiff, vetoes
        )
        count = max(len(outputs) // 2, runs_for_errors(problem))
        # If the model jumps, the few plateaus under the posterior would understate that.
        if is_stiff or count >= len(outputs) or runs.examples.targets is None:
            return broad
        # The scatter's shape may vary with the parameters: what counts is that near the posterior.
        near = np.argsort(-broad.log_posterior(runs.examples.x))[:count]
        errors, usual_scale = emulator.errors(outputs, noise, near)
        return replace(broad, errors=errors, usual_scale=usual_scale)

    def scales(self, points: Floats) -> Floats:
        """The factors on S."""
        return self._predict(self.transformed, points)[1]

    def restated(self, scale: float) -> Surrogate:
        """With S as it is where its factor was `scale`, so that the fit is judged by that."""
        errors = self.errors.with_other(np.sqrt(scale) * self.errors.held_out)
        return replace(self, errors=errors, usual_scale=scale * self.usual_scale)

    def cut_by(self, runs: Examples) -> Surrogate:
        """With no posterior next to those of the `runs` that lie across a jump."""
        predicted, _ = self.emulator.predict(runs.x)
        expected = np.linalg.norm(predicted @ self.errors.transform, axis=1)
        actual = np.linalg.norm(runs.outputs @ self.errors.transform, axis=1)
        if not (is_across := actual > expected + ACROSS_A_JUMP).any():
            return self
        veto = nearest_is(is_across, runs.x, self.emulator.cloud)
        return replace(self, vetoes=(*self.vetoes, veto))

    @cached_property
    def transformed(self) -> Emulator:
        """In the errors' coordinates."""
        return self.emulator.projected(self.errors.transform)

    def _predict(self, emulator: Emulator, points: Floats) -> tuple[Floats, Floats]:
        residuals, scale = emulator.predict(points)
        return residuals, scale / self.usual_scale

    def whitened(self, points: Floats) -> tuple[Floats, Floats]:
        """The (m, k) residuals in the errors' coordinates, and their variances."""
        residuals, scale = self._predict(self.transformed, points)
        return residuals, 1 - self.errors.share + scale[:, None] * self.errors.share

    def log_posterior(self, points: Floats, widening: Widening | None = None) -> Floats:
        """Up to a constant.

        This emulator has not seen the runs that ruled out all beyond the region, so a penalty
        stands for them. It is mild enough for a likelihood that keeps rising to overcome it.
        """
        widening = widening or self.widening
        residuals, scale = self._predict(self.transformed, points)
        likelihood = self.errors.log_likelihood(residuals, scale.clip(max=widening.most_scale))
        prior = self.problem.prior.log_density(points)
        penalty = (points.shape[1] + FALL_BEYOND) * np.log(self._beyond(points).clip(1))
        value = widening.likelihood_power * likelihood + widening.prior_power * prior - penalty
        for veto in self.vetoes:
            value[veto(points)] = -np.inf
        return value

    def implausibility(self, points: Floats, power: float) -> float:
        """How far below a sound fit the best of the points lies, in log density.

        The part that rests on S counts only to that `power`. A large S is not held against them.
        """
        (residuals, variances), share = self.whitened(points), self.errors.share
        trust = 1 - share + power * share
        squares = residuals**2 / variances @ trust
        excess = (squares - trust.sum() - np.sqrt(8 * trust @ trust)).clip(0)
        return float(np.min(excess / 2 - self.problem.prior.log_density(points)))

    def _beyond(self, points: Floats) -> Floats:
        return remoteness(self.region, points) / OUTSKIRTS

    def sweeps_per_step(self, walkers: Walkers) -> int:
        return max(1, WORK_PER_STEP // self.transformed.cost(len(walkers.points)))

    def residuals(self, points: Floats) -> tuple[Floats, Floats]:
        """The emulated summaries less the observations, and the factors on S."""
        return self._predict(self.emulator, points)

    def error_share(self, points: Floats) -> Floats:
        """At each point, the most that S adds to the variance of any combination of outputs."""
        share, scale = self.errors.share.max(), self.scales(points)
        return scale * share / (1 - share + scale * share)

    def is_past_runs(self, points: Floats) -> Mask:
        farthest = np.linalg.norm(self.emulator.inputs, axis=1).max()
        return self.emulator.cloud.distance(points) > farthest

    def strays(self, points: Floats) -> Floats:
        """1 for a point beyond the region. Less for one that is only past the training runs."""
        return np.maximum(self._beyond(points) > 1, 0.1 * self.is_past_runs(points))
