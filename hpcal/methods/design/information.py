"""The information, in nats, that runs are expected to give about θ and the latent quantities."""

import math
from collections.abc import Mapping, Sequence

import pyro
import torch
from pyro import poutine
from torch import Tensor

from hpcal.methods.design.joint import JointModel

CONTRASTS = 255


def _log_likelihood(trace: poutine.Trace, sites: Sequence[str]) -> Tensor:
    return sum(trace.nodes[site]["fn"].log_prob(trace.nodes[site]["value"]) for site in sites)


def _traced(model: JointModel, designs: Tensor, given: Mapping[str, Tensor]) -> poutine.Trace:
    return poutine.trace(poutine.condition(model, dict(given))).get_trace(designs)


def contrastive_bound(
    model: JointModel, designs: Tensor, samples: int, contrasts: int = CONTRASTS
) -> Tensor:
    """(b,): the prior-contrastive lower bound (Foster et al. 2020) of (b, q, p) designs.

    PCE = E[log p(y₂, z₂ | θ⁰, z₁⁰) - log mean_l p(y₂, z₂ | θˡ, z₁ˡ)], for l from 0 to `contrasts`.
    It has a gradient in the designs. The samples share their contrasts, which leaves it unbiased.
    """
    with pyro.plate("samples", samples, dim=-2):
        real = _traced(model, designs, {})
    results = {site: real.nodes[site]["value"] for site in model.results}
    with pyro.plate("contrasts", contrasts, dim=-3):
        others = _traced(model, designs, results)
    own = _log_likelihood(real, model.results)
    total = torch.logaddexp(own, _log_likelihood(others, model.results).logsumexp(0))
    return (own - total).mean(0) + math.log(contrasts + 1)


def information_gain(model: JointModel, design: Tensor, samples: int) -> float:
    """Of one (q, p) design. The part about θ cannot exceed the logarithm of the particles' count.

    For each draw of y₂, the particles' weights give the whole divergence of θ's new posterior from
    its old one. Given θ, the gain about z₁ is closed form.
    """
    count = len(model.particles)
    outputs_alone = JointModel(model.particles, model.outputs, model.residuals)
    every = torch.arange(count)
    stratified = (
        ((torch.arange(samples) + torch.rand(())) * count / samples).long().clamp(max=count - 1)
    )
    real = _traced(outputs_alone, design, {"theta": stratified})
    others = _traced(model, design, {"theta": every[:, None], "y2": real.nodes["y2"]["value"]})
    log_weights = _log_likelihood(others, ["y2"]).log_softmax(0)
    gain = (log_weights.exp() * log_weights).sum(0).mean() + math.log(count)
    if model.latents:
        runs = others.nodes["z2"]["fn"]
        gain += (runs.initial / runs.remaining).log().sum(-1).mean() / 2
    return float(gain)
