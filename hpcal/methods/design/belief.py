"""What is still unknown about some quantities of a model, given the runs so far."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hpcal.arrays import Floats
from hpcal.methods.emulation.emulator import Emulator, ProcessEmulator
from hpcal.methods.emulation.process import JITTER, Process
from hpcal.methods.emulation.scatter import EVEN
from hpcal.methods.linear import Cloud

NO_SIGNAL = -20.0  # the logarithm of signal over scatter at which a process is a plane


@dataclass(frozen=True)
class Sites:
    """(..., m) points, ready for their covariances."""

    white: Tensor  # (..., m, r)
    explained: Tensor  # (..., m, n): the kernel against the runs, less what those share
    variance: Tensor  # (..., m): of a new run, with its scatter

    def __getitem__(self, rows: slice | Tensor) -> Sites:
        return Sites(self.white[rows], self.explained[rows], self.variance[rows])


@dataclass(frozen=True)
class Belief:
    """k independent Gaussian processes with one kernel, each in the kernel's units.

    The real world is one more run of the model, and is seen through further `noise`.
    """

    process: Process
    cloud: Cloud
    inputs: Floats  # (n, r): of the runs so far, whitened
    inverse_factor: Floats  # (n, n): of their covariance
    noise: Floats  # (k,) variances

    @staticmethod
    def of(emulator: Emulator, noise: Floats) -> Belief:
        cloud, inputs = emulator.cloud, emulator.inputs
        if isinstance(emulator, ProcessEmulator):
            return Belief(emulator.process, cloud, inputs, emulator.inverse_factor, noise)
        process = Process("rbf", inputs.shape[1], EVEN).fixed(np.r_[NO_SIGNAL, 0 * inputs[0]])
        return Belief(process, cloud, inputs, process.inverse_factor(inputs), noise)

    @staticmethod
    def without_runs(process: Process, dimensions: int, noise: Floats) -> Belief:
        cloud = Cloud.standard(dimensions)
        return Belief(process, cloud, np.empty((0, dimensions)), np.empty((0, 0)), noise)

    def given(self, points: Floats) -> Belief:
        """After runs there too, whatever their results."""
        inputs = np.concatenate([self.inputs, self.cloud.whiten(points)])
        return Belief(
            self.process, self.cloud, inputs, self.process.inverse_factor(inputs), self.noise
        )

    @cached_property
    def _tensors(self) -> tuple[Tensor, ...]:
        arrays = self.cloud.centre, self.cloud.inverse, self.inputs, self.inverse_factor
        return tuple(map(torch.from_numpy, arrays))

    def at(self, points: Tensor) -> Sites:
        centre, inverse, inputs, inverse_factor = self._tensors
        white = (points - centre) @ inverse
        rows = white.flatten(end_dim=-2)
        kernel = self.process.forward(rows, inputs) if len(inputs) else rows[:, :0]
        explained = (kernel @ inverse_factor.T).unflatten(0, white.shape[:-1])
        variance = self.process.variance(white) - explained.square().sum(-1)
        return Sites(white, explained, variance.clamp(JITTER))

    def covariance(self, a: Sites, b: Sites) -> Tensor:
        """(..., a, b), between different runs: they do not share their scatter."""
        return self.process.forward(a.white, b.white) - a.explained @ b.explained.mT

    def links(self, design: Tensor, worlds: Sites) -> tuple[Tensor, Tensor]:
        """For (..., q, p) runs: the Cholesky factor of their covariance, which serves every world.

        Also (..., m, q): each of the m worlds' covariance with the runs, once those are whitened.
        """
        runs = self.at(design)
        among = self.covariance(runs, runs) + torch.diag_embed(self.process.scatter(runs.white))
        factor = torch.linalg.cholesky(among)
        across = self.covariance(runs, worlds)
        return factor, torch.linalg.solve_triangular(factor, across, upper=False).mT
