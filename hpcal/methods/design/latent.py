"""Latent quantities: outputs of the model that are not observed, under the posterior."""

from dataclasses import dataclass, replace

import numpy as np

from hpcal.arrays import Floats, Integers, Mask
from hpcal.covariance import Covariance
from hpcal.methods.design.belief import Belief
from hpcal.methods.emulation.emulator import Emulator
from hpcal.methods.emulation.surrogate import Surrogate
from hpcal.methods.emulation.training import Training, train

RESOLUTION = 0.1  # of the sd that θ leaves in a quantity: finer knowledge of it is no gain
FEWEST_ERRORS = 30
DRAWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Latents:
    """An emulator of those that vary, from the same runs as the `surrogate`."""

    surrogate: Surrogate
    emulator: Emulator | None

    @staticmethod
    def trained(surrogate: Surrogate, training: Training) -> tuple[Training, Latents | None]:
        """One step, as in `train`."""
        values, varies = Latents(surrogate, None)._values
        if not varies.any():
            return training, Latents(surrogate, None)
        examples, exact = surrogate.examples, Covariance(np.zeros(varies.sum()))
        training, emulator = train(
            replace(examples, outputs=values[:, varies], noise=exact), training
        )
        return training, Latents(surrogate, emulator) if emulator else None

    @property
    def _values(self) -> tuple[Floats, Mask]:
        values = self.surrogate.examples.latent
        assert values is not None
        return values, np.ptp(values, axis=0) > 0

    def belief(self, particles: Floats) -> Belief | None:
        if not (emulator := self.emulator):
            return None
        amplitudes = np.mean(_in_kernel_units(emulator) ** 2, axis=0).clip(np.finfo(float).tiny)
        spread = emulator.predict(particles)[0].var(axis=0)
        return Belief.of(emulator, RESOLUTION**2 * spread / np.maximum(amplitudes, 1e-30 * spread))

    def draws(self, points: Floats, rng: np.random.Generator) -> Floats:
        """(m, quantities): the real world's values, were it at each of the points."""
        values, varies = self._values
        result = np.tile(values[0], (len(points), 1))
        if not (emulator := self.emulator):
            return result
        surrogate, heights = self.surrogate, self.surrogate.log_posterior(self.surrogate.examples.x)
        near = np.argsort(-heights)[: max(len(heights) // 2, FEWEST_ERRORS)]
        slopes, errors = self._given_outputs(_in_kernel_units(emulator)[near], near, rng)
        root = np.linalg.qr(errors).R
        for rows in np.array_split(np.arange(len(points)), 1 + len(points) // DRAWS_AT_ONCE):
            mean, variance = emulator.predict(points[rows])
            residuals, variances = surrogate.whitened(points[rows])
            shared = (
                -np.sqrt(surrogate.scales(points[rows]))[:, None] * (residuals / variances) @ slopes
            )
            own = rng.standard_normal((len(rows), len(root))) @ root
            own /= np.sqrt(rng.chisquare(len(errors) - 1, (len(rows), 1)))
            result[rows[:, None], varies] = mean + np.sqrt(variance)[:, None] * (shared + own)
        return result

    def _given_outputs(
        self, errors: Floats, runs: Integers, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """A run's scatter in a latent quantity may go with its scatter in the observed outputs.

        Returns the slopes on those, as far as they hold on held-out runs, and the errors left.
        """
        surrogate, noise = self.surrogate, 1 - self.surrogate.errors.share
        seen = _in_kernel_units(surrogate.transformed)[runs] * np.sqrt(surrogate.usual_scale)
        weights = (
            np.linalg.pinv(seen.T @ seen + len(runs) * np.diag(noise), hermitian=True) @ seen.T
        )
        slopes, leverage = weights @ errors, np.sum(seen * weights.T, axis=1)[:, None]
        foreseen = (seen @ slopes - leverage * errors) / (1 - leverage).clip(1e-3)
        foreseen += np.sqrt(noise) * rng.standard_normal(seen.shape) @ slopes
        squares = np.sum(foreseen**2, axis=0).clip(np.finfo(float).tiny)
        kept = (np.sum(foreseen * errors, axis=0) / squares).clip(0, 1)
        return kept * slopes, errors - kept * foreseen


def _in_kernel_units(emulator: Emulator) -> Floats:
    """Its held-out errors, as they would be where its variance is 1."""
    return emulator.held_out_errors / np.sqrt(emulator.held_out_scale)[:, None]
