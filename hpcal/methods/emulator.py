"""A Gaussian-process emulator of all the outputs at once.

The outputs share one kernel, about a linear trend each, and have any covariance among themselves
(Conti and O'Hagan 2010). So one Cholesky factor serves them all, and the covariance of a
prediction is one matrix, S, times a number that grows away from the runs.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from hpcal.arrays import Floats, Integers
from hpcal.covariance import Covariance
from hpcal.methods.likelihood import Errors, estimate_errors
from hpcal.methods.linear import Cloud, Plane
from hpcal.methods.process import JITTER, Process

POINTS_AT_ONCE = 512  # bounds the memory of a prediction
# In multiply-adds that take as long.
KERNEL_ENTRY_COST = 300
CALL_COST = 8_000_000


@dataclass(frozen=True)
class Emulator:
    process: Process
    cloud: Cloud  # of the training inputs
    inputs: torch.Tensor  # (n, r), whitened
    inverse_factor: Floats  # (n, n)
    weights: Floats  # (n + 1 + r, d): of the kernel's columns, of 1, and of the inputs
    held_out_errors: Floats  # (n, d): each run less its prediction from all the others
    held_out_scale: Floats  # (n,): the variance of that prediction, in the kernel's units

    @staticmethod
    def of(process: Process, cloud: Cloud, white: Floats, plane: Plane) -> "Emulator":
        """Conditioned on runs: their whitened inputs, and the plane through their outputs."""
        inputs = torch.from_numpy(white)
        with torch.no_grad():
            identity = torch.eye(len(white), dtype=inputs.dtype)
            inverse = torch.linalg.solve_triangular(
                process.cholesky(inputs), identity, upper=False
            ).numpy()
        dual = inverse.T @ (inverse @ plane.residuals)
        scale = 1 / np.square(inverse).sum(axis=0)
        weights = np.vstack([dual, plane.level, plane.slope])
        return Emulator(process, cloud, inputs, inverse, weights, dual * scale[:, None], scale)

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
        if len(x) > POINTS_AT_ONCE:
            means, variances = zip(*map(self.predict, np.array_split(x, 2)), strict=True)
            return np.concatenate(means), np.concatenate(variances)
        white = self.cloud.whiten(x)
        with torch.no_grad():
            kernel = self.process.forward(torch.from_numpy(white), self.inputs).numpy()
            variance = self.process.variance(torch.from_numpy(white)).numpy()
        count = len(self.inputs)
        mean = (
            kernel @ self.weights[:count] + self.weights[count] + white @ self.weights[count + 1 :]
        )
        explained = np.square(kernel @ self.inverse_factor.T).sum(axis=1)
        return mean, (variance - explained).clip(JITTER)

    def cost(self, points: int) -> int:
        """Of a prediction at so many points, in multiply-adds."""
        runs, outputs = len(self.inputs), self.weights.shape[1]
        return CALL_COST + points * runs * (KERNEL_ENTRY_COST + runs + outputs)

    def projected(self, transform: Floats) -> "Emulator":
        """The emulator of outputs @ transform."""
        return replace(self, weights=self.weights @ transform)
