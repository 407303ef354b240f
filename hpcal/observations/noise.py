"""The observations' errors as the job states them, and the noise as it is after the summary."""

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.covariance import Covariance
from hpcal.errors import BadInput
from hpcal.job.observations import ErrorKind, ObservationSettings
from hpcal.observations.summaries import Comparison, WindowMeans

NOISE_DRAWS = 4000
NOISE_DRAWS_PER_VALUE = 50
LARGEST_NONLINEAR_SUMMARY = 1000
LONGEST_FOR_ANOMALIES = 5000  # months, whose noise becomes a full matrix


def check_error_size(
    settings: ObservationSettings, error: ErrorKind, count: int, present: Mask | None = None
) -> None:
    """The errors of a series with gaps may be given with them or without."""
    sds, matrix = settings.stated(error)
    counts = {count} if present is None else {len(present), int(present.sum())}
    if sds and len(sds) not in {1, *counts}:
        raise BadInput(f"observations.{error}_sd has {len(sds)} entries, for {count} values")
    if matrix is not None and len(matrix) not in counts:
        raise BadInput(
            f"observations.{error}_cov must be {count} rows of {count} numbers, one for each value "
            f"{'before' if error == 'noise' else 'after'} the summary, and has {len(matrix)}"
        )


def stated_error(
    settings: ObservationSettings, error: ErrorKind, count: int, present: Mask | None = None
) -> Covariance:
    """Of the `count` values that are present: from one sd for all, one for each, or a matrix."""
    check_error_size(settings, error, count, present)
    sds, matrix = settings.stated(error)
    if matrix is not None:
        stated = Covariance(matrix).without_negative_eigenvalues()
    else:
        stated = Covariance(np.broadcast_to(sds or 0.0, max(count, len(sds or ()))) ** 2)
    return stated.of(present) if present is not None and len(stated.values) > count else stated


def _of_anomalies(comparison: Comparison, summary: WindowMeans, noise: Covariance) -> Covariance:
    """P Σ Pᵀ, where P takes off the monthly means.

    No residual has any such mean, so variance there changes nothing. Without windows it is added,
    which keeps even noise as it is and any other invertible.
    """
    is_even = noise.is_diagonal and not np.ptp(noise.values)
    if not (comparison.takes_anomalies and noise.values.any()) or (is_even and summary.window == 1):
        return noise
    if (count := len(noise.values)) > LONGEST_FOR_ANOMALIES:
        raise BadInput(f"this noise takes anomalies of {LONGEST_FOR_ANOMALIES} months at most")
    removal = np.apply_along_axis(comparison.anomalies, 1, np.eye(count))
    idle = (np.eye(count) - removal) * noise.variances.mean() * (summary.window == 1)
    return Covariance(noise.projected(removal) + idle)


def summarise_with_noise(
    comparison: Comparison, series: Floats, noise: Covariance, rng: np.random.Generator
) -> tuple[Floats, Covariance]:
    """The summary of a noisy series, and its noise.

    Noise also shifts a nonlinear summary: it adds to a variance, say. Model runs have no such
    noise, so the shift is measured and taken off.
    """
    summary = comparison.summary
    values = summary(series.copy())
    if isinstance(summary, WindowMeans):
        return values, summary.noise(_of_anomalies(comparison, summary, noise))
    if not noise.values.any():
        return values, Covariance(np.zeros(len(values)))
    if len(values) > LARGEST_NONLINEAR_SUMMARY:
        raise BadInput(f"a summary of noisy values may give {LARGEST_NONLINEAR_SUMMARY} at most")
    pairs = max(NOISE_DRAWS, NOISE_DRAWS_PER_VALUE * len(values))
    blocks = pairs // NOISE_DRAWS_PER_VALUE  # a full covariance draws far quicker in blocks
    draws = (
        comparison.anomalies(eta)
        for _ in range(blocks)
        for eta in noise.draw(rng, NOISE_DRAWS_PER_VALUE)
    )
    # In opposite pairs, which cancel in the mean of a linear summary.
    shifts = np.array([summary(series + sign * eta) - values for eta in draws for sign in (1, -1)])
    return values - shifts.mean(axis=0), Covariance(np.atleast_2d(np.cov(shifts.T)))
