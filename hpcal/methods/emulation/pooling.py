"""Making the likelihoods of several modes comparable, as their weights need."""

from dataclasses import replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods.emulation.surrogate import Surrogate
from hpcal.methods.emulation.training import NEGLIGIBLE_SHARE
from hpcal.methods.likelihood import RUNS_PER_OUTPUT, Errors, estimate_errors


def comparable(surrogates: list[Surrogate]) -> list[Surrogate]:
    """On one basis of outputs. Modes whose errors look alike share one S, each at its own size.

    Otherwise the chance differences between their estimates would swamp their weights.
    """
    problem, held_out = surrogates[0].problem, [each.errors.held_out for each in surrogates]
    outputs = np.concatenate([each.examples.outputs for each in surrogates])
    basis = estimate_errors(
        outputs, np.concatenate(held_out), problem.observed.noise, len(problem.prior)
    )
    result = [replace(each, errors=basis.with_other(each.errors.held_out)) for each in surrogates]
    rough = [i for i, each in enumerate(result) if each.errors.share.max() > NEGLIGIBLE_SHARE]
    if len(rough) < 2:
        return result
    sizes = np.array([np.mean((held_out[i] @ basis.transform) ** 2) for i in rough])
    sizes /= sizes.max()
    scaled = [held_out[i] / np.sqrt(size) for i, size in zip(rough, sizes, strict=True)]
    pooled = basis.with_other(np.concatenate(scaled))
    if all(_is_like(pooled, own) for own in scaled):
        for i, size in zip(rough, sizes, strict=True):
            result[i] = replace(result[i], errors=pooled, usual_scale=result[i].usual_scale / size)
    return result


def _is_like(pooled: Errors, held_out: Floats) -> bool:
    """Their S differs from the pooled one by little more than chance, or they are too few."""
    white = held_out @ pooled.transform
    runs, outputs = white.shape
    own = white.T @ white / runs
    chance = (np.mean(np.sum(white**2, axis=1) ** 2) - np.sum(own**2)) / runs
    difference = np.sum((own - np.diag(pooled.share)) ** 2)
    return bool(runs < RUNS_PER_OUTPUT * outputs or difference < (1.5 + 4 / outputs) * chance)
