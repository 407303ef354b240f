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

from hpcal.arrays import Floats, Integers, evenly
from hpcal.covariance import Covariance
from hpcal.methods.emulation.emulator import Emulator, ProcessEmulator
from hpcal.methods.emulation.process import Limits, Process, Targets, tune
from hpcal.methods.emulation.scatter import EVEN, ScatterTrend, fit_scatter
from hpcal.methods.likelihood import Errors, estimate_errors
from hpcal.methods.linear import Cloud, Plane, fit_plane
from hpcal.methods.sampling.mixture import Mixture

SUPPLE = Limits((0.05, 100.0), (1e-6, 1e7))
STIFF = Limits((5.0, 100.0), (1e-4, 3.0))  # little more than a parabola
CLOUD_WIDTH = 3.0  # sds
SHARED_WITH_NEIGHBOUR = 0.15  # the correlation of errors from which a model counts as jumping
NEGLIGIBLE_SHARE = 0.02
STRAIGHT_SHARE = 1e-4  # the plane's error is then 1% of the noise
WORTH_A_PROCESS = 0.1  # nats that it gains on the plane, for each held-out run
CLUSTERED = 0.3  # the sd within clusters, against that of all the runs
THIN_CLOUD = 0.3  # its narrowest sd, against the parameters' own
RESOLVED_SCATTER = 2e-7  # the kernel can explain no more: all that is left is its own floor
TUNING_RUNS = 250
TUNING_RUNS_PER_PARAMETER = 25
MOST_FURTHER_TUNING_RUNS = 600
SCATTER_REFITS = 2


@dataclass(frozen=True)
class Examples:
    """The runs to learn from, and what all the fits to them share."""

    x: Floats  # (n, p)
    outputs: Floats  # (n, d)
    noise: Covariance
    kernel: str
    latent: Floats | None = None  # (n, quantities), which come along
    runs_per_length: float = 0  # at least, along each axis, were they spread evenly

    def __getitem__(self, rows: Integers) -> Examples:
        latent = None if self.latent is None else self.latent[rows]
        return replace(self, x=self.x[rows], outputs=self.outputs[rows], latent=latent)

    def limits(self, is_stiff: bool) -> Limits:
        """A few runs close together would else fit a rough model's detail, and lose its shape."""
        limits, (runs, dimensions) = STIFF if is_stiff else SUPPLE, self.white.shape
        shortest, longest = limits.length_scale
        resolved = CLOUD_WIDTH * min(self.runs_per_length * runs ** (-1 / dimensions), 0.5)
        return replace(limits, length_scale=(max(shortest, resolved), longest))

    @cached_property
    def cloud(self) -> Cloud:
        """Each of its axes gets a length scale."""
        cloud = Cloud.of(self.x)
        is_thin = np.linalg.norm(cloud.axes[-1] / self.x.std(axis=0).clip(1e-300)) < THIN_CLOUD
        return cloud if is_thin else cloud.upright()

    @cached_property
    def white(self) -> Floats:
        return self.cloud.whiten(self.x)

    @cached_property
    def plane(self) -> Plane:
        return fit_plane(self.white, self.outputs)

    @cached_property
    def flat(self) -> Emulator:
        return Emulator.flat(self.cloud, self.white, self.plane)

    @cached_property
    def plane_errors(self) -> Errors:
        return estimate_errors(self.outputs, self.plane.held_out, self.noise, self.x.shape[1])

    @cached_property
    def targets(self) -> Targets | None:
        """Structure that is small against the noise has no say in the kernel. None if all is."""
        (runs, parameters), errors = self.x.shape, self.plane_errors
        if not (matters := errors.share > STRAIGHT_SHARE).any():
            return None
        usual = TUNING_RUNS + TUNING_RUNS_PER_PARAMETER * parameters
        count = min(runs, max(usual, min(2 * runs // 3, MOST_FURTHER_TUNING_RUNS)))
        rows = evenly(runs, count)
        components = self.plane.residuals[rows] @ errors.transform[:, matters]
        weights = errors.share[matters] / errors.share[matters].sum()
        within = Mixture.of(self.white).spread_within
        grain = np.where(within < CLUSTERED, within, 1)
        tensors = map(torch.from_numpy, (self.white[rows], components, weights))
        return Targets(grain, *tensors)


@dataclass(frozen=True)
class Training:
    """One fit of the hyperparameters. Its errors may call for another."""

    is_stiff: bool = False
    may_refit: bool = True
    scatter: ScatterTrend = EVEN
    scatter_refits: int = 0
    losses: tuple[Floats, ...] = ()
    hyperparameters: Floats | None = None  # once no other fit is called for


def train(examples: Examples, training: Training) -> tuple[Training, Emulator | None]:
    """One step, and the emulator if it was the last. After that it only rebuilds the emulator."""
    if examples.targets is None:
        return training, examples.flat
    process = Process(examples.kernel, examples.white.shape[1], training.scatter)
    if (best := training.hyperparameters) is None:
        limits = examples.limits(training.is_stiff)
        best, losses = tune(process, examples.targets, limits, training.losses)
        if best is None:
            return replace(training, losses=losses), None
    curved = ProcessEmulator.of(process.fixed(best), examples.cloud, examples.white, examples.plane)
    if training.hyperparameters is None and (refit := _refit(examples, training, curved)):
        return refit, None
    worth = WORTH_A_PROCESS * min(float(examples.plane_errors.share.sum()), 1)
    emulator = (
        curved if training.scatter_refits or _gain(examples, curved) > worth else examples.flat
    )
    return replace(training, losses=(), hyperparameters=best), emulator


def _gain(examples: Examples, emulator: Emulator) -> float:
    """Half of the log determinant by which Γ + S is smaller than under the plane."""
    plane = examples.plane_errors
    errors = emulator.held_out_errors @ plane.transform
    total = np.diag(1 - plane.share) + errors.T @ errors / len(errors)
    return -np.linalg.slogdet(total).logabsdet / 2


def _refit(examples: Examples, training: Training, emulator: ProcessEmulator) -> Training | None:
    if not training.may_refit or (errors := _scatter_of_runs(emulator, examples)) is None:
        return None
    if training.scatter_refits < SCATTER_REFITS:
        sizes = np.sum(errors**2, axis=1) * training.scatter(examples.white)
        if (trend := fit_scatter(examples.white, sizes)) is not EVEN:
            return Training(scatter=trend, scatter_refits=training.scatter_refits + 1)
    is_jumping = _has_plateaus(examples.white, errors)
    return Training(is_stiff=True, may_refit=False) if is_jumping else None


def _scatter_of_runs(emulator: ProcessEmulator, examples: Examples) -> Floats | None:
    """The held-out errors, whitened. None if the runs lie on one smooth surface."""
    if emulator.process.scatter_share.item() < RESOLVED_SCATTER:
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
