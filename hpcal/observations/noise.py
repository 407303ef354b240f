"""The observations' noise, as the job states it and as it is after the summary."""

from collections.abc import Callable

import numpy as np

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.errors import BadInput
from hpcal.job.observations import ObservationSettings
from hpcal.observations.summaries import WindowMeans

NOISE_DRAWS = 4000
NOISE_DRAWS_PER_VALUE = 50
LARGEST_NONLINEAR_SUMMARY = 1000


def variances(sds: list[float] | None, count: int, key: str) -> Floats:
    """From one sd for all the values, or one for each."""
    if sds and len(sds) not in (1, count):
        raise BadInput(f"observations.{key} has {len(sds)} entries, for {count} values")
    return np.broadcast_to(sds or 0.0, count) ** 2


def stated_noise(settings: ObservationSettings, count: int) -> Covariance:
    if settings.noise_cov is None:
        return Covariance(variances(settings.noise_sd, count, "noise_sd"))
    if [len(row) for row in settings.noise_cov] != [count] * count:
        raise BadInput(f"observations.noise_cov must be {count} rows of {count} numbers")
    matrix = np.array(settings.noise_cov)
    sd = np.sqrt(np.abs(np.diagonal(matrix)).clip(np.finfo(float).tiny))
    correlation = matrix / sd / sd[:, None]
    if not np.allclose(correlation, correlation.T, atol=1e-6):
        raise BadInput("observations.noise_cov is not symmetric")
    if np.linalg.eigvalsh(correlation)[0] < -1e-8:
        raise BadInput("observations.noise_cov is not a covariance: it has a negative eigenvalue")
    return Covariance((matrix + matrix.T) / 2)


def summarise_with_noise(
    summary: Callable[[Floats], Floats], series: Floats, noise: Covariance, rng: np.random.Generator
) -> tuple[Floats, Covariance]:
    """The summary of a noisy series, and its noise.

    Noise also shifts a nonlinear summary: it adds to a variance, say. Model runs have no such
    noise, so the shift is measured and taken off.
    """
    values = summary(series.copy())
    if isinstance(summary, WindowMeans):
        return values, summary.noise(noise)
    if not noise.values.any():
        return values, Covariance(np.zeros(len(values)))
    if len(values) > LARGEST_NONLINEAR_SUMMARY:
        raise BadInput(f"a summary of noisy values may give {LARGEST_NONLINEAR_SUMMARY} at most")
    pairs = max(NOISE_DRAWS, NOISE_DRAWS_PER_VALUE * len(values))
    draws = (noise.draw(rng, 1)[0] for _ in range(pairs))
    # In opposite pairs, which cancel in the mean of a linear summary.
    shifts = np.array([summary(series + sign * eta) - values for eta in draws for sign in (1, -1)])
    return values - shifts.mean(axis=0), Covariance(np.atleast_2d(np.cov(shifts.T)))
