"""Raising the contrastive bound by stochastic gradients."""

import numpy as np
import torch
from torch.optim.adam import adam

from hpcal.arrays import Floats
from hpcal.methods.design.information import contrastive_bound
from hpcal.methods.design.joint import JointModel
from hpcal.methods.linear import Cloud
from hpcal.methods.seeding import seeded

STEPS = 100
STEP_SAMPLES = 32
SCORING_SAMPLES = 256
FIRST_STEP = 0.05  # in sds of the particles
_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0, "amsgrad": False}


def by_contrastive_bound(
    model: JointModel, starts: list[Floats], walls: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The best of the (q, p) `starts`, and where it ends when moved uphill within the walls."""
    start = _best(model, starts, rng)
    axes = torch.from_numpy(Cloud.of(model.particles).axes)
    lower, upper = torch.from_numpy(walls)
    shift = torch.zeros(len(start), len(axes), dtype=torch.float64, requires_grad=True)

    def design() -> torch.Tensor:
        return (torch.from_numpy(start) + shift @ axes).clamp(lower, upper)

    # The class Adam would import torch's compiler, which takes seconds and reports leaks at exit.
    state = [[torch.zeros_like(shift)], [torch.zeros_like(shift)], [], [torch.tensor(0.0)]]
    with seeded(rng):
        for rate in FIRST_STEP * np.cos(np.pi / 2 * np.arange(STEPS) / STEPS) ** 2:
            bound = contrastive_bound(model, design()[None], STEP_SAMPLES)
            gradients = list(torch.autograd.grad(bound, shift))
            adam([shift.detach()], gradients, *state, lr=rate, maximize=True, **_ADAM)
    return start, _best(model, [start, design().detach().numpy()], rng)


def _best(model: JointModel, designs: list[Floats], rng: np.random.Generator) -> Floats:
    """All are scored on the same random numbers."""
    seed = rng.integers(2**63)

    def score(design: Floats) -> float:
        with seeded(np.random.default_rng(seed)):
            return float(contrastive_bound(model, torch.from_numpy(design)[None], SCORING_SAMPLES))

    return max(designs, key=score)
