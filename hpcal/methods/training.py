"""Choosing the emulator's kernel, a bounded step at a time.

A model with thresholds has plateaus between its jumps. A supple emulator follows the plateaus that
have runs on them and knows nothing of the others, which gives a spiky and overconfident posterior.
So such a model gets a stiff emulator, and its jumps go into S.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.spatial import KDTree

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.methods.emulator import Emulator
from hpcal.methods.likelihood import estimate_errors
from hpcal.methods.linear import Cloud, Plane, fit_plane
from hpcal.methods.process import Limits, Process, Targets, tune
from hpcal.methods.scatter import EVEN, ScatterTrend, fit_scatter

SUPPLE = Limits((0.5, 100.0), (1e-6, 1e7))
STIFF = Limits((5.0, 100.0), (1e-4, 3.0))  # little more than a parabola
SHARED_WITH_NEIGHBOUR = 0.15  # the correlation of errors from which a model counts as jumping
NEGLIGIBLE_SHARE = 0.02
RESOLVED_SCATTER = 2e-7  # the kernel can explain no more: all that is left is its own floor
TUNING_RUNS = 250
TUNING_RUNS_PER_PARAMETER = 25
SCATTER_REFITS = 2


@dataclass(frozen=True)
class Examples:
    """The runs to learn from, and what all the fits to them share."""

    x: Floats  # (n, p)
    outputs: Floats  # (n, d)
    noise: Covariance

    @cached_property
    def cloud(self) -> Cloud:
        return Cloud.of(self.x)

    @cached_property
    def white(self) -> Floats:
        return self.cloud.whiten(self.x)

    @cached_property
    def plane(self) -> Plane:
        return fit_plane(self.white, self.outputs)

    @cached_property
    def targets(self) -> Targets | None:
        """Structure that is small against the noise has no say in the kernel. None if all is."""
        runs, parameters = self.x.shape
        errors = estimate_errors(self.outputs, self.plane.residuals, self.noise, parameters)
        if not (matters := errors.share > 1e-6).any():
            return None
        count = min(runs, TUNING_RUNS + TUNING_RUNS_PER_PARAMETER * parameters)
        rows = np.linspace(0, runs - 1, count).round().astype(int)
        components = self.plane.residuals[rows] @ errors.transform[:, matters]
        weights = errors.share[matters] / errors.share[matters].sum()
        return Targets(*map(torch.from_numpy, (self.white[rows], components, weights)))


@dataclass(frozen=True)
class Training:
    """One fit of the hyperparameters. Its errors may call for another."""

    is_stiff: bool = False
    scatter: ScatterTrend = EVEN
    scatter_refits: int = 0
    losses: tuple[Floats, ...] = ()
    hyperparameters: Floats | None = None  # once no other fit is called for


def train(examples: Examples, training: Training) -> tuple[Training, Emulator | None]:
    """One step, and the emulator if it was the last. After that it only rebuilds the emulator."""
    if training.hyperparameters is not None:
        return training, _emulator(examples, training, training.hyperparameters)
    best: Floats | None = np.zeros(1 + examples.white.shape[1])
    if examples.targets is not None:
        limits = STIFF if training.is_stiff else SUPPLE
        best, losses = tune(examples.targets, limits, training.scatter, training.losses)
        training = replace(training, losses=losses)
    if best is None:
        return training, None
    emulator = _emulator(examples, training, best)
    if refit := _refit(examples, training, emulator):
        return refit, None
    return replace(training, losses=(), hyperparameters=best), emulator


def _emulator(examples: Examples, training: Training, hyperparameters: Floats) -> Emulator:
    process = Process(examples.white.shape[1], training.scatter)
    process.assign(hyperparameters)
    return Emulator.of(process, examples.cloud, examples.white, examples.plane)


def _refit(examples: Examples, training: Training, emulator: Emulator) -> Training | None:
    if training.is_stiff or (errors := _scatter_of_runs(emulator, examples)) is None:
        return None
    if training.scatter_refits < SCATTER_REFITS:
        sizes = np.sum(errors**2, axis=1) * training.scatter(examples.white)
        if (trend := fit_scatter(examples.white, sizes)) is not EVEN:
            return Training(scatter=trend, scatter_refits=training.scatter_refits + 1)
    return Training(is_stiff=True) if _has_plateaus(examples.white, errors) else None


def _scatter_of_runs(emulator: Emulator, examples: Examples) -> Floats | None:
    """The held-out errors, whitened. None if the runs lie on one smooth surface."""
    if 1 - emulator.process.signal.outputscale.item() < RESOLVED_SCATTER:
        return None
    errors, _ = emulator.errors(examples.outputs, examples.noise)
    return errors.held_out @ errors.transform if errors.share.max() >= NEGLIGIBLE_SHARE else None


def _has_plateaus(points: Floats, white: Floats) -> bool:
    """Neighbouring runs then share their errors, as they do under neither noise nor curvature."""
    neighbour = white[KDTree(points).query(points, k=2)[1][:, 1]]
    # Directions alone count, or a few huge errors would decide.
    lengths = np.linalg.norm(white, axis=1) * np.linalg.norm(neighbour, axis=1)
    cosines = np.sum(white * neighbour, axis=1) / lengths.clip(np.finfo(float).tiny)
    return cosines.mean() > max(SHARED_WITH_NEIGHBOUR, 3 * cosines.std() / len(points) ** 0.5)
