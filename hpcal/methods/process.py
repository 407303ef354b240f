"""The emulator's kernel, and fitting its hyperparameters."""

import itertools
from dataclasses import dataclass

import gpytorch
import numpy as np
import torch
from scipy.optimize import minimize

from hpcal.arrays import Floats
from hpcal.methods.scatter import ScatterTrend

TREND_VARIANCE = 100.0  # as good as a flat prior on the trend
TUNING_STEPS = 25
TUNING_WORK_PER_STEP = 5_000_000  # losses x runs²
JITTER = 1e-9


@dataclass(frozen=True)
class Limits:
    length_scale: tuple[float, float]  # in sds of the training inputs
    signal_to_scatter: tuple[float, float]


@dataclass(frozen=True)
class Targets:
    """What the hyperparameters are fitted to."""

    inputs: torch.Tensor  # (n, r), whitened
    components: torch.Tensor  # (n, k): combinations of the outputs, less their trend
    weights: torch.Tensor  # (k,), summing to 1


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

    @property
    def _raw(self) -> list[torch.Tensor]:
        return [self.signal.raw_outputscale, self.signal.base_kernel.raw_lengthscale]

    def assign(self, hyperparameters: Floats) -> None:
        """The logarithms of signal over scatter, and of each length scale."""
        torch.nn.utils.vector_to_parameters(torch.tensor(hyperparameters), self._raw)

    def loss(self, targets: Targets) -> Floats:
        """Minus the log marginal likelihood, each component at its best amplitude; its gradient."""
        x, components, weights = targets.inputs, targets.components, targets.weights
        factor = self.cholesky(x)
        squares = torch.linalg.solve_triangular(factor, components, upper=False).square().sum(0)
        value = len(x) / 2 * weights @ squares.log() + factor.diagonal().log().sum()
        gradient = torch.nn.utils.parameters_to_vector(torch.autograd.grad(value, self._raw))
        return np.r_[value.item(), gradient.numpy()]


class _StepSpent(Exception):
    pass


def tune(
    targets: Targets, limits: Limits, scatter: ScatterTrend, losses: tuple[Floats, ...]
) -> tuple[Floats | None, tuple[Floats, ...]]:
    """The best hyperparameters, or None if they take more steps; and the losses so far.

    SciPy's optimiser cannot be saved. But it is deterministic, so the `losses` of the earlier steps
    lead it back to where it stopped, at next to no cost.
    """
    runs, dimensions = targets.inputs.shape
    process, known = Process(dimensions, scatter), list(losses)
    most, calls = len(losses) + max(1, TUNING_WORK_PER_STEP // runs**2), itertools.count()

    def loss(hyperparameters: Floats) -> tuple[float, Floats]:
        if (call := next(calls)) == most:
            raise _StepSpent
        if call == len(known):
            process.assign(hyperparameters)
            known.append(process.loss(targets))
        return known[call][0], known[call][1:].copy()

    first = np.r_[0.0, np.full(dimensions, np.log(2 * np.sqrt(dimensions)))]
    bounds = np.log([limits.signal_to_scatter, *[limits.length_scale] * dimensions])
    first = first.clip(*bounds.T)
    options = {"maxfun": TUNING_STEPS + dimensions, "ftol": 1e-5, "gtol": 0.02}
    try:
        best = minimize(loss, first, jac=True, bounds=bounds, method="L-BFGS-B", options=options).x
    except _StepSpent:
        best = None
    return best, tuple(known)
