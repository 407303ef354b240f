"""The joint model of the real world and of the next runs, in Pyro.

The real world is the model at the unknown θ. Its outputs y₁ have been observed, and its latent
quantities z₁ have not. Runs at the design ξ give y₂ and z₂. Every value here is a departure from
the emulator's mean, in its kernel's units.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import pyro
import torch
from pyro.distributions import Categorical, Normal, TorchDistribution, constraints
from torch import Tensor

from hpcal.arrays import Floats
from hpcal.methods.design.belief import Belief, Sites
from hpcal.methods.emulation.process import JITTER


class RunsGivenWorld(TorchDistribution):
    """(q, k) results of runs, given the k values that they share a Gaussian process with.

    p(y₂ | y₁) = p(y₂) p(y₁ | y₂) / p(y₁), and p(y₂) is the same for every world. So one Cholesky
    factor serves them all, and each costs qk operations.
    """

    arg_constraints: ClassVar[dict] = {}
    support = constraints.independent(constraints.real, 2)
    has_rsample = True

    def __init__(self, factor: Tensor, link: Tensor, world: Tensor, variance: Tensor) -> None:
        """As from `Belief.links`; the world's (..., k) values, and their variances."""
        self.factor, self.link, self.world, self.initial = factor, link, world, variance
        self.remaining = (variance - link.square().sum(-1, keepdim=True)).clamp(JITTER)
        shape = torch.broadcast_shapes(link.shape[:-1], world.shape[:-1])
        super().__init__(shape, torch.Size([link.shape[-1], world.shape[-1]]), validate_args=False)

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        """Runs and a world are drawn together, and then moved to this world (Matheron's rule)."""
        white = torch.randn(self.shape(sample_shape), dtype=self.link.dtype)
        drawn = self._foreseen(white) + self.remaining.sqrt() * torch.randn_like(white[..., 0, :])
        shift = (self.world - drawn) / self.initial
        return self.factor @ (white + self.link[..., None] * shift[..., None, :])

    def log_prob(self, value: Tensor) -> Tensor:
        runs, quantities = self.event_shape
        white = torch.linalg.solve_triangular(self.factor, value, upper=False)
        volume = self.factor.diagonal(dim1=-2, dim2=-1).log().sum(-1) + runs / 2 * math.log(
            math.tau
        )
        unconditional = -white.square().sum((-2, -1)) / 2 - quantities * volume
        before = (self.world.square() / self.initial + (self.initial / self.remaining).log()).sum(
            -1
        )
        after = ((self.world - self._foreseen(white)).square() / self.remaining).sum(-1)
        return unconditional + (before - after) / 2

    def _foreseen(self, white: Tensor) -> Tensor:
        return torch.einsum("...q,...qk->...k", self.link, white)


@dataclass(frozen=True)
class Worlds:
    """One belief, at each particle."""

    belief: Belief
    sites: Sites

    @cached_property
    def variance(self) -> Tensor:
        """(m, k): of the real world's values, were it at that particle."""
        return self.sites.variance[:, None] + torch.from_numpy(self.belief.noise)

    def runs_given(self, design: Tensor, theta: Tensor, world: Tensor) -> RunsGivenWorld:
        factor, links = self.belief.links(design, self.sites)
        links = links.reshape((1,) * (theta.ndim + 2 - links.ndim) + links.shape)
        link = links.take_along_dim(theta[..., None, None], dim=-2)[..., 0, :]
        return RunsGivenWorld(factor, link, world, self.variance[theta])


@dataclass(frozen=True)
class JointModel:
    """Its sites are `theta` (an index into the particles), `y2`, and with latents `z1` and `z2`."""

    particles: Floats  # (m, p): draws of p(θ | y₁)
    outputs: Belief
    residuals: Floats  # (m, k): y₁, were the real world at each particle
    latents: Belief | None = None

    @property
    def results(self) -> list[str]:
        return ["y2", "z2"] if self.latents else ["y2"]

    @cached_property
    def worlds(self) -> list[Worlds]:
        """For the outputs, and then for any latent quantities."""
        points = torch.from_numpy(self.particles)
        return [Worlds(each, each.at(points)) for each in (self.outputs, self.latents) if each]

    def __call__(self, design: Tensor) -> None:
        """(..., q, p) designs."""
        with pyro.plate_stack("designs", design.shape[:-2]):
            # Pyro's estimators repeat a design for each sample, and one copy serves them all.
            design = design[tuple(slice(None if step else 1) for step in design.stride()[:-2])]
            theta = pyro.sample("theta", Categorical(logits=torch.zeros(len(self.particles))))
            outputs, *others = self.worlds
            y1 = torch.from_numpy(self.residuals)[theta]
            pyro.sample("y2", outputs.runs_given(design, theta, y1))
            for latents in others:
                z1 = pyro.sample("z1", Normal(0, latents.variance[theta].sqrt()).to_event(1))
                pyro.sample("z2", latents.runs_given(design, theta, z1))
