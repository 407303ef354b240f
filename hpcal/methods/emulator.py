"""A Gaussian-process emulator of all the outputs at once.

The outputs share one kernel, about a linear trend each, and have any covariance among themselves
(Conti and O'Hagan 2010). So one Cholesky factor serves them all, and the covariance of a
prediction is one matrix, S, times a number that grows away from the runs.
"""

from dataclasses import dataclass, replace

import gpytorch
import numpy as np
import torch
from scipy.optimize import minimize
from scipy.spatial import KDTree

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.methods.likelihood import estimate_errors
from hpcal.methods.linear import Cloud, fit_plane


@dataclass(frozen=True)
class Limits:
    length_scale: tuple[float, float]  # in sds of the training inputs
    signal_to_scatter: tuple[float, float]


SUPPLE = Limits((0.5, 100.0), (1e-4, 1e7))
STIFF = Limits((5.0, 100.0), (1e-4, 3.0))  # little more than a parabola
SHARED_WITH_NEIGHBOUR = 0.15  # the correlation of errors from which a model counts as jumping
NEGLIGIBLE_SHARE = 0.02
RESOLVED_SCATTER = 2e-7  # the kernel can explain no more: all that is left is its own floor
TREND_VARIANCE = 100.0  # as good as a flat prior on the trend
TUNING_RUNS = 250
TUNING_RUNS_PER_PARAMETER = 25
TUNING_STEPS = 25
POINTS_AT_ONCE = 512  # bounds the memory of a prediction


class Process(gpytorch.Module):
    """Matérn-5/2, plus a linear trend, plus white scatter. Signal and scatter sum to 1."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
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

    def cholesky(self, x: torch.Tensor) -> torch.Tensor:
        scatter = (1 - self.signal.outputscale) * torch.eye(len(x), dtype=x.dtype)
        return torch.linalg.cholesky(self.forward(x, x) + scatter)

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


@dataclass(frozen=True)
class Emulator:
    process: Process
    limits: Limits
    cloud: Cloud  # of the training inputs
    inputs: torch.Tensor  # (n, r), whitened
    inverse_factor: Floats  # (n, n)
    weights: Floats  # (n + 1 + r, d): of the kernel's columns, of 1, and of the inputs
    held_out_errors: Floats  # (n, d): each run less its prediction from all the others
    held_out_scale: Floats  # (n,): the variance of that prediction, in the kernel's units

    def predict(self, x: Floats) -> tuple[Floats, Floats]:
        """The (m, d) means, and the (m,) variances of new runs about them in the kernel's units."""
        if len(x) > POINTS_AT_ONCE:
            means, variances = zip(*map(self.predict, np.array_split(x, 2)), strict=True)
            return np.concatenate(means), np.concatenate(variances)
        white = self.cloud.whiten(x)
        with torch.no_grad():
            kernel = self.process.forward(torch.from_numpy(white), self.inputs).numpy()
        count = len(self.inputs)
        mean = (
            kernel @ self.weights[:count] + self.weights[count] + white @ self.weights[count + 1 :]
        )
        explained = np.square(kernel @ self.inverse_factor.T).sum(axis=1)
        variance = 1 + TREND_VARIANCE * (1 + np.sum(white**2, axis=1)) - explained
        return mean, variance.clip(1 / SUPPLE.signal_to_scatter[1])

    def projected(self, transform: Floats) -> "Emulator":
        """The emulator of outputs @ transform."""
        return replace(self, weights=self.weights @ transform)


def train(x: Floats, outputs: Floats, noise: Covariance) -> Emulator:
    """On (n, p) inputs and (n, d) outputs.

    A model with thresholds has plateaus between its jumps. A supple emulator follows the plateaus
    that have runs on them and knows nothing of the others, which gives a spiky and overconfident
    posterior. So such a model gets a stiff emulator, and its jumps go into S.
    """
    supple = _fit(x, outputs, noise, SUPPLE)
    return _fit(x, outputs, noise, STIFF) if _has_plateaus(supple, outputs, noise) else supple


def _has_plateaus(emulator: Emulator, outputs: Floats, noise: Covariance) -> bool:
    """Neighbouring runs then share their errors, as they do under neither noise nor curvature."""
    if 1 - emulator.process.signal.outputscale.item() < RESOLVED_SCATTER:
        return False
    points = emulator.inputs.numpy()
    errors = estimate_errors(outputs, emulator.held_out_errors, noise, points.shape[1])
    if errors.share.max() < NEGLIGIBLE_SHARE:
        return False
    white = errors.held_out @ errors.transform
    neighbour = white[KDTree(points).query(points, k=2)[1][:, 1]]
    # Directions alone count, or a few huge errors would decide.
    lengths = np.linalg.norm(white, axis=1) * np.linalg.norm(neighbour, axis=1)
    cosines = np.sum(white * neighbour, axis=1) / lengths.clip(np.finfo(float).tiny)
    return cosines.mean() > max(SHARED_WITH_NEIGHBOUR, 3 * cosines.std() / len(points) ** 0.5)


def _fit(x: Floats, outputs: Floats, noise: Covariance, limits: Limits) -> Emulator:
    """Structure that is small against the noise has no say in the kernel."""
    cloud = Cloud.of(x)
    white = cloud.whiten(x)
    plane = fit_plane(white, outputs)
    inputs, process = torch.from_numpy(white), Process(white.shape[1])

    errors = estimate_errors(outputs, plane.residuals, noise, x.shape[1])
    if (matters := errors.share > 1e-6).any():
        count = min(len(x), TUNING_RUNS + TUNING_RUNS_PER_PARAMETER * x.shape[1])
        rows = np.linspace(0, len(x) - 1, count).round().astype(int)
        components = plane.residuals[rows] @ errors.transform[:, matters]
        weights = errors.share[matters] / errors.share[matters].sum()
        process.tune(inputs[rows], torch.from_numpy(components), torch.from_numpy(weights), limits)

    with torch.no_grad():
        identity = torch.eye(len(x), dtype=inputs.dtype)
        inverse = torch.linalg.solve_triangular(
            process.cholesky(inputs), identity, upper=False
        ).numpy()
    dual = inverse.T @ (inverse @ plane.residuals)
    scale = 1 / np.square(inverse).sum(axis=0)
    coefficients = np.vstack([dual, plane.level, plane.slope])
    return Emulator(
        process, limits, cloud, inputs, inverse, coefficients, dual * scale[:, None], scale
    )
