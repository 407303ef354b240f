"""The observations' errors as the job states them, and the noise as it is after the summary."""

from collections.abc import Callable

import numpy as np

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.errors import BadInput
from hpcal.job.observations import ErrorKind, ObservationSettings
from hpcal.observations.summaries import WindowMeans

NOISE_DRAWS = 4000
NOISE_DRAWS_PER_VALUE = 50
LARGEST_NONLINEAR_SUMMARY = 1000


def check_error_size(settings: ObservationSettings, error: ErrorKind, count: int) -> None:
    sds, matrix = settings.stated(error)
    if sds and len(sds) not in (1, count):
        raise BadInput(f"observations.{error}_sd has {len(sds)} entries, for {count} values")
    if matrix is not None and len(matrix) != count:
        raise BadInput(
            f"observations.{error}_cov must be {count} rows of {count} numbers, one for each value "
            f"{'before' if error == 'noise' else 'after'} the summary, and has {len(matrix)}"
        )


def stated_error(settings: ObservationSettings, error: ErrorKind, count: int) -> Covariance:
    """From one sd for all the values, one for each, or a matrix."""
    check_error_size(settings, error, count)
    sds, matrix = settings.stated(error)
    if matrix is None:
        return Covariance(np.broadcast_to(sds or 0.0, count) ** 2)
    return Covariance(matrix).without_negative_eigenvalues()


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
    blocks = pairs // NOISE_DRAWS_PER_VALUE  # a full covariance draws far quicker in blocks
    draws = (eta for _ in range(blocks) for eta in noise.draw(rng, NOISE_DRAWS_PER_VALUE))
    # In opposite pairs, which cancel in the mean of a linear summary.
    shifts = np.array([summary(series + sign * eta) - values for eta in draws for sign in (1, -1)])
    return values - shifts.mean(axis=0), Covariance(np.atleast_2d(np.cov(shifts.T)))
