"""The likelihood of an emulated model: the noise Γ, plus all that the emulator cannot explain.

S is the covariance of the emulator's errors on held-out runs. It holds the model's roughness, any
noise that the model draws and the emulator's own uncertainty, each once.
"""

from dataclasses import dataclass

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.covariance import Covariance
from hpcal.errors import NoResult

RUNS_PER_OUTPUT = 2  # with fewer, S is too uncertain and the outputs are reduced
RUNS_PER_REDUCED_OUTPUT = 4
MOST_COMPONENTS = 100  # and two for each parameter
RUNS_PER_COMPONENT = 4  # at most, from which the components are found
ROUNDING = 1e-12


@dataclass(frozen=True)
class Errors:
    """Coordinates in which Γ + S is the identity and S is diagonal."""

    transform: Floats  # (d, k): a residual's coordinates are residual @ transform
    share: Floats  # (k,): that diagonal, from 0 to 1
    held_out: Floats  # (n, d): the errors from which S comes
    log_height: float = 0.0  # of the likelihood, against others on the same basis
    trust: float = 1.0  # a further power on the part of the likelihood that rests on S

    def with_other(self, held_out: Floats) -> Errors:
        """For the same combinations of outputs, with S from other runs."""
        noise = np.diag((1 - self.share).clip(ROUNDING))
        turn, share = _diagonalised(noise, held_out @ self.transform)
        return Errors(self.transform @ turn, share, held_out, np.linalg.slogdet(turn).logabsdet)

    def noise_alone(self) -> Errors:
        """As if S were 0."""
        transform = self.transform / np.sqrt((1 - self.share).clip(ROUNDING))
        return Errors(transform, np.zeros_like(self.share), np.zeros_like(self.held_out))

    def log_likelihood(self, residuals: Floats, scale: Floats) -> Floats:
        """For (m, k) transformed residuals, under the covariance Γ + scale S."""
        on_noise, on_errors = self.log_likelihood_parts(residuals, scale)
        return self.log_height + on_noise + self.trust * on_errors

    def log_likelihood_parts(self, residuals: Floats, scale: Floats) -> tuple[Floats, Floats]:
        """The part that rests on Γ, and the part that rests on S.

        The part of q = rᵀ(Γ + scale S)⁻¹r that rests on Γ is Gaussian. The part that rests on S,
        which is estimated from n runs, takes the Student-t form -(n/2) log(1 + q/(n - 1))
        (Sellentin and Heavens 2016). That allows for the error in S's size, but not for the error
        in the weights that S gives to the outputs, which the power 1 - Σshare/n does
        (compare Percival et al. 2022).
        """
        runs = len(self.held_out)
        estimated = scale[:, None] * self.share
        variance = 1 - self.share + estimated
        squares = residuals**2 / variance**2
        student = runs * np.log1p((squares * estimated).sum(axis=1) / (runs - 1))
        power = max(1 - self.share.sum() / runs, 0.5)
        on_errors = power * (student + np.log(variance).sum(axis=1))
        return -squares @ (1 - self.share) / 2, -on_errors / 2


def varying_outputs(outputs: Floats) -> Mask:
    if not (varying := np.ptp(outputs, axis=0) > 0).any():
        raise NoResult(
            f"the model ignores its parameters: {len(outputs)} runs all gave the same output"
        )
    return varying


def estimate_errors(
    outputs: Floats, held_out: Floats, noise: Covariance, parameters: int
) -> Errors:
    """From (m, d) outputs of runs, and an emulator's (n, d) errors on runs that it did not see."""
    varying = varying_outputs(outputs)
    centred = (outputs - outputs.mean(axis=0))[:, varying]
    errors, noise = held_out[:, varying], noise.of(varying)
    rounding = (ROUNDING * centred.std(axis=0)) ** 2 + ROUNDING * noise.variances
    noise = noise.plus(rounding)
    independent = noise.plus(np.mean(errors**2, axis=0))
    if RUNS_PER_OUTPUT * centred.shape[1] <= len(errors):
        basis = np.diag(independent.variances**-0.5)
    else:
        affordable = len(errors) // RUNS_PER_REDUCED_OUTPUT
        count = max(parameters, min(affordable, MOST_COMPONENTS + 2 * parameters))
        basis = _leading_components(centred, independent, count)

    turn, share = _diagonalised(noise.projected(basis), errors @ basis)
    transform = np.zeros((len(varying), len(share)))
    transform[varying] = basis @ turn
    return Errors(transform, share, held_out)


def _diagonalised(noise: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The matrix that makes Γ + S the identity and S diagonal, and that diagonal."""
    scatter = errors.T @ errors / len(errors)
    sizes, axes = np.linalg.eigh(noise + scatter)
    whitening = axes / np.sqrt(sizes.clip(ROUNDING * sizes[-1]))
    share, rotation = np.linalg.eigh(whitening.T @ scatter @ whitening)
    return whitening @ rotation, share.clip(0, 1)


def _leading_components(centred: Floats, metric: Covariance, count: int) -> Floats:
    """(d, count): the combinations of outputs that vary the most against their error."""
    sample = centred[:: max(len(centred) // (RUNS_PER_COMPONENT * count), 1)]
    weighted = metric.solve(sample.T)
    sizes, members = np.linalg.eigh(sample @ weighted)
    count = min(count, int(np.sum(sizes > ROUNDING * sizes[-1])))
    return weighted @ members[:, -count:] / np.sqrt(sizes[-count:])
