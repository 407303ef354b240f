"""Emulators of all the outputs at once: a plane, or a Gaussian process about that plane.

The outputs share one kernel and have any covariance among themselves (Conti and O'Hagan 2010). So
one Cholesky factor serves them all, and the covariance of a prediction is one matrix, S, times a
number that grows away from the runs.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.linalg import blas

from hpcal.arrays import Floats, Integers
from hpcal.covariance import Covariance
from hpcal.methods.emulation.process import JITTER, Process
from hpcal.methods.likelihood import Errors, estimate_errors
from hpcal.methods.linear import Cloud, Plane, leverage

ENTRIES_AT_ONCE = 80_000  # of the kernel, which then stay in the cache
# In multiply-adds that take as long.
KERNEL_ENTRY_COST = 200
CALL_COST = 8_000_000


@dataclass(frozen=True)
class Emulator:
    """The least-squares plane."""

    cloud: Cloud  # of the training inputs
    inputs: Floats  # (n, r), whitened
    weights: Floats  # (1 + r, d): of 1 and of the inputs; a process adds its kernel's columns
    held_out_errors: Floats  # (n, d): each run less its prediction from all the others
    held_out_scale: Floats  # (n,): the variance of that prediction, in the kernel's units

    @staticmethod
    def flat(cloud: Cloud, white: Floats, plane: Plane) -> Emulator:
        """From runs: their whitened inputs, and the plane through their outputs."""
        scale = 1 / (1 - leverage(white, len(white))).clip(1e-3)
        return Emulator(cloud, white, np.vstack([plane.level, plane.slope]), plane.held_out, scale)

    def errors(
        self, outputs: Floats, noise: Covariance, rows: Integers | None = None
    ) -> tuple[Errors, float]:
        """S from the held-out errors of some runs, and the variance at which it holds."""
        rows = np.arange(len(self.inputs)) if rows is None else rows
        scales = self.held_out_scale[rows]
        usual = float(np.median(scales))
        held_out = self.held_out_errors[rows] * np.sqrt(usual / scales)[:, None]
        return estimate_errors(outputs, held_out, noise, self.inputs.shape[1]), usual

    def predict(self, x: Floats) -> tuple[Floats, Floats]:
        """The (m, d) means, and the (m,) variances of new runs about them in the kernel's units."""
        white = self.cloud.whiten(x)
        return self._trend(white), 1 + leverage(white, len(self.inputs))

    def influence(self, run: int, x: Floats) -> Floats:
        """(m,): the weight of that run's outputs in the predictions."""
        runs = len(self.inputs)
        return 1 / runs + self.cloud.whiten(x) @ self.inputs[run] / (runs - 1)

    def predict_without(self, run: int, x: Floats) -> tuple[Floats, Floats]:
        """As if that run had not been made."""
        (mean, variance), weight = self.predict(x), self.influence(run, x)
        mean -= np.outer(weight, self.held_out_errors[run])
        return mean, variance + weight**2 * self.held_out_scale[run]

    def _trend(self, white: Floats) -> Floats:
        return self.weights[0] + white @ self.weights[1 : 1 + white.shape[1]]

    @property
    def interpolates(self) -> bool:
        """Its errors come from the gaps between the runs, rather than from their scatter."""
        return False

    def cost(self, points: int) -> int:
        """Of a prediction at so many points, in multiply-adds."""
        return CALL_COST + points * (self.weights.size + KERNEL_ENTRY_COST * self.inputs.shape[1])

    def projected(self, transform: Floats) -> Self:
        """The emulator of outputs @ transform."""
        errors = self.held_out_errors @ transform
        return replace(self, weights=self.weights @ transform, held_out_errors=errors)


@dataclass(frozen=True)
class ProcessEmulator(Emulator):
    process: Process
    inverse_factor: Floats  # (n, n), lower triangular

    @staticmethod
    def of(process: Process, cloud: Cloud, white: Floats, plane: Plane) -> ProcessEmulator:
        inverse = process.inverse_factor(white)
        dual = inverse.T @ (inverse @ plane.residuals)
        scale = 1 / np.square(inverse).sum(axis=0)
        weights = np.vstack([plane.level, plane.slope, dual])
        return ProcessEmulator(
            cloud, white, weights, dual * scale[:, None], scale, process, inverse
        )

    @torch.no_grad()
    def predict(self, x: Floats) -> tuple[Floats, Floats]:
        white, inputs = self.cloud.whiten(x), torch.from_numpy(self.inputs)
        mean, variance = self._trend(white), self.process.variance(torch.from_numpy(white)).numpy()
        size = max(64, ENTRIES_AT_ONCE // len(inputs))
        for rows in (slice(start, start + size) for start in range(0, len(x), size)):
            kernel = self.process.forward(torch.from_numpy(white[rows]), inputs).numpy()
            mean[rows] += kernel @ self.weights[-len(inputs) :]
            solved = blas.dtrmm(1, self.inverse_factor, kernel.T, lower=True, overwrite_b=True)
            variance[rows] -= np.einsum("nm,nm->m", solved, solved)
        return mean, variance.clip(JITTER)

    def influence(self, run: int, x: Floats) -> Floats:
        kernel = self.process.forward(*map(torch.from_numpy, (self.cloud.whiten(x), self.inputs)))
        return kernel.numpy() @ (self.inverse_factor[:, run] @ self.inverse_factor)

    @property
    def interpolates(self) -> bool:
        return bool(self.process.scatter_share.item() < np.median(self.held_out_scale) / 2)

    def cost(self, points: int) -> int:
        runs = len(self.inputs)
        return super().cost(points) + points * runs * (KERNEL_ENTRY_COST + runs // 2)
