"""Raising the contrastive bound by stochastic gradients."""

import numpy as np
import torch

from hpcal.arrays import Floats
from hpcal.methods.design.information import contrastive_bound
from hpcal.methods.design.joint import JointModel
from hpcal.methods.linear import Cloud
from hpcal.methods.seeding import seeded

STEPS = 100
STEP_SAMPLES = 32
SCORING_SAMPLES = 256
FIRST_STEP = 0.05  # in sds of the particles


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

    optimiser = torch.optim.Adam([shift], FIRST_STEP, maximize=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    with seeded(rng):
        for _ in range(STEPS):
            optimiser.zero_grad()
            contrastive_bound(model, design()[None], STEP_SAMPLES).backward()
            optimiser.step()
            schedule.step()
    return start, _best(model, [start, design().detach().numpy()], rng)


def _best(model: JointModel, designs: list[Floats], rng: np.random.Generator) -> Floats:
    """All are scored on the same random numbers."""
    seed = rng.integers(2**63)

    def score(design: Floats) -> float:
        with seeded(np.random.default_rng(seed)):
            return float(contrastive_bound(model, torch.from_numpy(design)[None], SCORING_SAMPLES))

    return max(designs, key=score)
