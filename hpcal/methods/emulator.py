"""A Gaussian-process emulator of all the outputs at once.

The outputs share one kernel, about a linear trend each, and have any covariance among themselves
(Conti and O'Hagan 2010). So one Cholesky factor serves them all, and the covariance of a
prediction is one matrix, S, times a number that grows away from the runs.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial import KDTree

from hpcal.arrays import Floats, Integers
from hpcal.covariance import Covariance
from hpcal.methods.likelihood import Errors, estimate_errors
from hpcal.methods.linear import Cloud, fit_plane
from hpcal.methods.process import JITTER, Limits, Process
from hpcal.methods.scatter import EVEN, ScatterTrend, fit_scatter

SUPPLE = Limits((0.5, 100.0), (1e-6, 1e7))
STIFF = Limits((5.0, 100.0), (1e-4, 3.0))  # little more than a parabola
SHARED_WITH_NEIGHBOUR = 0.15  # the correlation of errors from which a model counts as jumping
NEGLIGIBLE_SHARE = 0.02
RESOLVED_SCATTER = 2e-7  # the kernel can explain no more: all that is left is its own floor
TUNING_RUNS = 250
TUNING_RUNS_PER_PARAMETER = 25
SCATTER_REFITS = 2
POINTS_AT_ONCE = 512  # bounds the memory of a prediction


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

    @property
    def is_stiff(self) -> bool:
        return self.limits == STIFF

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

    def projected(self, transform: Floats) -> "Emulator":
        """The emulator of outputs @ transform."""
        return replace(self, weights=self.weights @ transform)


def train(x: Floats, outputs: Floats, noise: Covariance) -> Emulator:
    """On (n, p) inputs and (n, d) outputs.

    A model with thresholds has plateaus between its jumps. A supple emulator follows the plateaus
    that have runs on them and knows nothing of the others, which gives a spiky and overconfident
    posterior. So such a model gets a stiff emulator, and its jumps go into S.
    """
    emulator = _fit(x, outputs, noise, SUPPLE, EVEN)
    errors = _scatter_of_runs(emulator, outputs, noise)
    for _ in range(SCATTER_REFITS):
        if errors is None:
            break
        white = emulator.inputs.numpy()
        sizes = np.sum(errors**2, axis=1) * emulator.process.scatter_trend(white)
        if (trend := fit_scatter(white, sizes)) is EVEN:
            break
        emulator = _fit(x, outputs, noise, SUPPLE, trend)
        errors = _scatter_of_runs(emulator, outputs, noise)
    if errors is not None and _has_plateaus(emulator.inputs.numpy(), errors):
        return _fit(x, outputs, noise, STIFF, EVEN)
    return emulator


def _scatter_of_runs(emulator: Emulator, outputs: Floats, noise: Covariance) -> Floats | None:
    """The held-out errors, whitened. None if the runs lie on one smooth surface."""
    if 1 - emulator.process.signal.outputscale.item() < RESOLVED_SCATTER:
        return None
    errors, _ = emulator.errors(outputs, noise)
    return errors.held_out @ errors.transform if errors.share.max() >= NEGLIGIBLE_SHARE else None


def _has_plateaus(points: Floats, white: Floats) -> bool:
    """Neighbouring runs then share their errors, as they do under neither noise nor curvature."""
    neighbour = white[KDTree(points).query(points, k=2)[1][:, 1]]
    # Directions alone count, or a few huge errors would decide.
    lengths = np.linalg.norm(white, axis=1) * np.linalg.norm(neighbour, axis=1)
    cosines = np.sum(white * neighbour, axis=1) / lengths.clip(np.finfo(float).tiny)
    return cosines.mean() > max(SHARED_WITH_NEIGHBOUR, 3 * cosines.std() / len(points) ** 0.5)


def _fit(
    x: Floats, outputs: Floats, noise: Covariance, limits: Limits, scatter: ScatterTrend
) -> Emulator:
    """Structure that is small against the noise has no say in the kernel."""
    cloud = Cloud.of(x)
    white = cloud.whiten(x)
    plane = fit_plane(white, outputs)
    inputs, process = torch.from_numpy(white), Process(white.shape[1], scatter)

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
