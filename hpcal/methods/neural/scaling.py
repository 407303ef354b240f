"""Outputs of any size, offset and number, as a few values of about 1."""

from dataclasses import dataclass

import numpy as np

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.methods.likelihood import varying_outputs

PLAIN_RANGE = 5.0  # sds; beyond it a value is squashed
MIDDLE_90_PERCENT = 3.29  # sds of a normal distribution
RUNS_FOR_SCALES = 2000
LEVEL = 3.0  # a ratio of sds, as between the components of white noise
FAINT = 0.03  # of the noise's sd: a component that varies less says nothing


def squashed(values: Floats) -> Floats:
    """Freak values keep their order, and lose their leverage."""
    plain = values.clip(-PLAIN_RANGE, PLAIN_RANGE)
    if (far := plain != values).any():
        plain[far] += np.arcsinh(values[far] - plain[far])
    return plain


@dataclass(frozen=True)
class Scaling:
    """A linear map of the outputs that vary, to values with a spread of 1."""

    centre: Floats  # (d,)
    factors: Floats  # (d,), zero for a constant output; or (d, k), to principal components

    @staticmethod
    def of(outputs: Floats, noise: Covariance, most: int, affordable: int) -> Scaling:
        """To `most` values. Past the `affordable` ones, a level spectrum is dropped as noise."""
        some = outputs[:: -(-len(outputs) // RUNS_FOR_SCALES)]
        low, centre, high = np.quantile(some, [0.05, 0.5, 0.95], axis=0)
        spread = np.where(high > low, (high - low) / MIDDLE_90_PERCENT, np.ptp(outputs, axis=0))
        varies = varying_outputs(outputs)
        factors = varies / np.where(varies, np.sqrt(spread**2 + noise.variances), 1)
        if varies.sum() <= affordable:
            return Scaling(centre, factors)
        # Outputs count by their precision, as far as the stated noise tells it.
        sds = np.sqrt(noise.variances)
        is_stated = np.all((sds > 1e-4 * spread)[varies])
        weights = varies / np.where(varies, sds, 1) if is_stated else factors
        tame = squashed((some - centre) * factors) * weights / np.where(varies, factors, 1)
        sizes, directions = _leading_components(tame, min(most, int(varies.sum())))
        is_level = (sizes < LEVEL * sizes[-1]) & (np.arange(len(sizes)) >= affordable)
        is_level &= is_level.sum() > (len(sizes) - affordable) / 2
        if varies.sum() <= most and not is_level.any():
            return Scaling(centre, factors)
        sizes, basis = sizes[~is_level], directions[~is_level].T * weights[:, None]
        errors = np.sqrt(np.diagonal(noise.projected(basis)))
        kept = sizes >= np.minimum(np.maximum(FAINT * errors, 1e-6 * sizes[0]), sizes[0])
        return Scaling(centre, np.ascontiguousarray((basis / np.hypot(sizes, errors))[:, kept]))

    def __call__(self, outputs: Floats) -> Floats:
        if self.factors.ndim == 2:
            return (outputs - self.centre) @ self.factors
        varies = self.factors > 0
        return ((outputs - self.centre) * self.factors).compress(varies, axis=1)

    def noise(self, noise: Covariance) -> Covariance:
        if self.factors.ndim == 2:
            return Covariance(noise.projected(self.factors))
        factors = self.factors**2 if noise.is_diagonal else np.outer(self.factors, self.factors)
        return Covariance(noise.values * factors).of(self.factors > 0)


def _leading_components(rows: Floats, count: int) -> tuple[Floats, Floats]:
    """Their sds and directions, within the space that a few passes of power iteration reach."""
    span = rows[:: max(len(rows) // (2 * count), 1)].T
    for _ in range(2):
        span = rows.T @ np.linalg.qr(rows @ span).Q
    basis = np.linalg.qr(span).Q
    _, sizes, directions = np.linalg.svd(rows @ basis, full_matrices=False)
    return sizes[:count] / np.sqrt(len(rows)), directions[:count] @ basis.T
