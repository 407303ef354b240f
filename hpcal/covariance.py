"""A covariance matrix that is kept as its diagonal where it has nothing else."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcal.arrays import Floats, Mask


@dataclass(frozen=True)
class Covariance:
    values: Floats  # (d,) variances, or (d, d)

    @property
    def is_diagonal(self) -> bool:
        return self.values.ndim == 1

    @property
    def variances(self) -> Floats:
        return self.values if self.is_diagonal else np.diagonal(self.values)

    def plus(self, variances: Floats) -> Covariance:
        return Covariance(self.values + (variances if self.is_diagonal else np.diag(variances)))

    def __add__(self, other: Covariance) -> Covariance:
        if other.is_diagonal:
            return self.plus(other.values)
        return (
            other.plus(self.values) if self.is_diagonal else Covariance(self.values + other.values)
        )

    def without_negative_eigenvalues(self) -> Covariance:
        """Rounding gives a singular matrix some. Any other matrix is kept as it is."""
        jitter = 1e-10 * self.variances + np.finfo(float).tiny
        try:
            np.linalg.cholesky(self.plus(jitter).values)
        except np.linalg.LinAlgError:
            return Covariance(self._root @ self._root.T)
        return self

    def of(self, kept: Mask) -> Covariance:
        return Covariance(self.values[kept] if self.is_diagonal else self.values[kept][:, kept])

    def projected(self, basis: Floats) -> Floats:
        """basisᵀ C basis"""
        return (basis.T * self.values if self.is_diagonal else basis.T @ self.values) @ basis

    def solve(self, columns: Floats) -> Floats:
        if self.is_diagonal:
            return columns / self.values[:, None]
        return np.linalg.solve(self.values, columns)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        white = rng.standard_normal((count, len(self.values)))
        return white * self._root if self.is_diagonal else white @ self._root.T

    def root_matrix(self) -> Floats:
        """R, with C = Rᵀ R."""
        return np.diag(self._root) if self.is_diagonal else self._root.T

    @cached_property
    def _root(self) -> Floats:
        if self.is_diagonal:
            return np.sqrt(self.values)
        # Through the correlations, so that outputs of very different sizes keep their precision.
        sd = np.sqrt(np.where(self.variances > 0, self.variances, 1))
        spectrum, vectors = np.linalg.eigh(self.values / np.outer(sd, sd))
        return sd[:, None] * vectors * np.sqrt(spectrum.clip(0))
