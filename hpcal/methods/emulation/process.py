"""The emulator's kernel, and fitting its hyperparameters."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Self

import gpytorch
import numpy as np
import torch
from scipy.linalg import lapack
from scipy.optimize import minimize

from hpcal.arrays import Floats
from hpcal.methods.emulation.scatter import ScatterTrend

TREND_VARIANCE = 100.0  # as good as a flat prior on the trend
TUNING_STEPS = 25
TUNING_WORK_PER_STEP = 5_000_000  # losses x runs²
JITTER = 1e-9
STARTS = (1, 2), (10, 0.4), (1e3, 1), (1e6, 4)  # signal over scatter, and a length scale
KERNELS = {
    "matern12": partial(gpytorch.kernels.MaternKernel, nu=0.5),
    "matern32": partial(gpytorch.kernels.MaternKernel, nu=1.5),
    "matern52": partial(gpytorch.kernels.MaternKernel, nu=2.5),
    "rbf": gpytorch.kernels.RBFKernel,
    "rational_quadratic": gpytorch.kernels.RQKernel,
}


@dataclass(frozen=True)
class Limits:
    length_scale: tuple[float, float]  # in sds of the training inputs
    signal_to_scatter: tuple[float, float]


@dataclass(frozen=True)
class Targets:
    """What the hyperparameters are fitted to."""

    grain: Floats  # (r,): the inputs' sds within a mode, where they lie in several; else 1
    inputs: torch.Tensor  # (n, r), whitened
    components: torch.Tensor  # (n, k): combinations of the outputs, less their trend
    weights: torch.Tensor  # (k,), summing to 1


class Process(gpytorch.Module):
    """A stationary signal, plus a linear trend, plus white scatter. Signal and scatter sum to 1."""

    def __init__(
        self, kernel: str, dimensions: int, scatter: ScatterTrend, trend: float = TREND_VARIANCE
    ) -> None:
        super().__init__()
        self.scatter_trend, self.trend_variance = scatter, trend
        self.log_ratio = torch.nn.Parameter(torch.zeros(()))  # of signal to scatter
        logarithmic = gpytorch.constraints.Positive(torch.exp, torch.log)
        self.kernel = KERNELS[kernel](ard_num_dims=dimensions, lengthscale_constraint=logarithmic)
        self.double()

    @property
    def scatter_share(self) -> torch.Tensor:
        return torch.sigmoid(-self.log_ratio)

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        signal = (1 - self.scatter_share) * self.kernel.forward(a, b)
        return signal.add_(_with_level(a) @ _with_level(b).mT, alpha=self.trend_variance)

    def scatter(self, x: torch.Tensor) -> torch.Tensor:
        factor = torch.from_numpy(self.scatter_trend(x.detach().numpy()))
        return self.scatter_share * factor + JITTER

    def variance(self, x: torch.Tensor) -> torch.Tensor:
        trend = self.trend_variance * (1 + x.square().sum(-1))
        return 1 - self.scatter_share + trend + self.scatter(x)

    def covariance(self, x: torch.Tensor) -> torch.Tensor:
        return self.forward(x, x) + torch.diag(self.scatter(x))

    @torch.no_grad()
    def inverse_factor(self, x: Floats) -> Floats:
        """Of the covariance's lower Cholesky factor."""
        factor = torch.linalg.cholesky(self.covariance(torch.from_numpy(x)))
        return lapack.dtrtri(factor.numpy(), lower=True)[0]

    def fixed(self, hyperparameters: Floats) -> Self:
        """With these for good, so that it tracks no gradients of its own."""
        self.assign(hyperparameters)
        return self.requires_grad_(False)

    @property
    def _raw(self) -> list[torch.Tensor]:
        return [self.log_ratio, self.kernel.raw_lengthscale]

    def assign(self, hyperparameters: Floats) -> None:
        """The logarithms of signal over scatter, and of each length scale."""
        torch.nn.utils.vector_to_parameters(torch.tensor(hyperparameters), self._raw)

    def loss(self, targets: Targets) -> Floats:
        """Minus the log marginal likelihood, each component at its best amplitude; its gradient."""
        x, components, weights = targets.inputs, targets.components, targets.weights
        covariance = self.covariance(x)
        factor = torch.linalg.cholesky(covariance.detach())
        dual = torch.cholesky_solve(components, factor)
        squares = (dual * components).sum(0)
        value = len(x) / 2 * weights @ squares.log() + factor.diagonal().log().sum()
        # By the covariance, in closed form: a third of the cost of going back through Cholesky.
        slope = (torch.cholesky_inverse(factor) - len(x) * (dual * weights / squares) @ dual.T) / 2
        gradient = torch.autograd.grad(covariance, self._raw, slope)
        return np.r_[value.item(), torch.nn.utils.parameters_to_vector(gradient).numpy()]


def _with_level(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(x, (1, 0), value=1.0)


class _StepSpent(Exception):
    pass


def tune(
    process: Process, targets: Targets, limits: Limits, losses: tuple[Floats, ...]
) -> tuple[Floats | None, tuple[Floats, ...]]:
    """The best hyperparameters, or None if they take more steps; and the losses so far.

    SciPy's optimiser cannot be saved. But it is deterministic, so the `losses` of the earlier steps
    lead it back to where it stopped, at next to no cost.
    """
    runs, dimensions = targets.inputs.shape
    known = list(losses)
    most, calls = len(losses) + max(1, TUNING_WORK_PER_STEP // runs**2), itertools.count()

    def loss(hyperparameters: Floats) -> tuple[float, Floats]:
        if (call := next(calls)) == most:
            raise _StepSpent
        if call == len(known):
            process.assign(hyperparameters)
            known.append(process.loss(targets))
        return known[call][0], known[call][1:].copy()

    shortest, longest = limits.length_scale
    bounds = np.log([limits.signal_to_scatter, *((shortest * g, longest) for g in targets.grain)])
    # A smooth surface that the runs only just resolve looks like pure scatter from a poor start.
    starts = [
        np.log(np.r_[ratio, length * np.sqrt(dimensions) * sds]).clip(*bounds.T)
        for ratio, length in STARTS
        for sds in (np.ones(dimensions), targets.grain)
    ]
    options = {"maxfun": TUNING_STEPS + dimensions, "ftol": 1e-5, "gtol": 0.02}
    try:
        first = min(np.unique(starts, axis=0), key=lambda start: loss(start)[0])
        best = minimize(loss, first, jac=True, bounds=bounds, method="L-BFGS-B", options=options).x
    except _StepSpent:
        best = None
    return best, tuple(known)
