"""The emulator's kernel, and fitting its hyperparameters."""

from dataclasses import dataclass

import gpytorch
import numpy as np
import torch
from scipy.optimize import minimize

from hpcal.arrays import Floats
from hpcal.methods.scatter import ScatterTrend

TREND_VARIANCE = 100.0  # as good as a flat prior on the trend
TUNING_STEPS = 25
JITTER = 1e-9


@dataclass(frozen=True)
class Limits:
    length_scale: tuple[float, float]  # in sds of the training inputs
    signal_to_scatter: tuple[float, float]


class Process(gpytorch.Module):
    """Matérn-5/2, plus a linear trend, plus white scatter. Signal and scatter sum to 1."""

    def __init__(self, dimensions: int, scatter: ScatterTrend) -> None:
        super().__init__()
        self.scatter_trend = scatter
        logarithmic = gpytorch.constraints.Positive(torch.exp, torch.log)
        matern = gpytorch.kernels.MaternKernel(
            ard_num_dims=dimensions, lengthscale_constraint=logarithmic
        )
        self.signal = gpytorch.kernels.ScaleKernel(
            matern, outputscale_constraint=gpytorch.constraints.Interval(0, 1)
        )
        self.double()

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        with gpytorch.settings.lazily_evaluate_kernels(False):
            return self.signal(a, b).to_dense() + TREND_VARIANCE * (1 + a @ b.T)

    def scatter(self, x: torch.Tensor) -> torch.Tensor:
        trend = torch.from_numpy(self.scatter_trend(x.numpy()))
        return (1 - self.signal.outputscale) * trend + JITTER

    def variance(self, x: torch.Tensor) -> torch.Tensor:
        return self.signal.outputscale + TREND_VARIANCE * (1 + x.square().sum(1)) + self.scatter(x)

    def cholesky(self, x: torch.Tensor) -> torch.Tensor:
        return torch.linalg.cholesky(self.forward(x, x) + torch.diag(self.scatter(x)))

    def tune(
        self, x: torch.Tensor, components: torch.Tensor, weights: torch.Tensor, limits: Limits
    ) -> None:
        """Maximise the marginal likelihood of the components, each at its best amplitude."""
        raw = [self.signal.raw_outputscale, self.signal.base_kernel.raw_lengthscale]

        def loss(values: Floats) -> tuple[float, Floats]:
            torch.nn.utils.vector_to_parameters(torch.tensor(values), raw)
            factor = self.cholesky(x)
            squares = torch.linalg.solve_triangular(factor, components, upper=False).square().sum(0)
            value = len(x) / 2 * weights @ squares.log() + factor.diagonal().log().sum()
            gradient = torch.nn.utils.parameters_to_vector(torch.autograd.grad(value, raw))
            return value.item(), gradient.numpy()

        dimensions = x.shape[1]
        first = np.r_[0.0, np.full(dimensions, np.log(2 * np.sqrt(dimensions)))]
        bounds = np.log([limits.signal_to_scatter, *[limits.length_scale] * dimensions])
        first = first.clip(*bounds.T)
        options = {"maxfun": TUNING_STEPS + dimensions, "ftol": 1e-5, "gtol": 0.02}
        best = minimize(loss, first, jac=True, bounds=bounds, method="L-BFGS-B", options=options).x
        torch.nn.utils.vector_to_parameters(torch.tensor(best), raw)
