"""What any method says about its draws. Points are standardised."""

from typing import Any

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods.sampling.chains import Chains, highest_r_hat
from hpcal.methods.sampling.mixture import Mixture, nearest
from hpcal.priors import Prior

CHECKED_DRAWS = 1000
FAR_IN_PRIOR = 4.0  # sds


def some_of(points: Floats, rng: np.random.Generator) -> Floats:
    return rng.choice(points, min(len(points), CHECKED_DRAWS), replace=False)


def chain_doubts(chains: Chains, draws: int) -> list[str]:
    if (r_hat := chains.r_hat.max()) <= highest_r_hat(draws):
        return []
    return [
        f"The chains disagree (R-hat {r_hat:.3f}): raise method.draws, or fix one of "
        "any parameters that trade off against each other."
    ]


def modes_of(prior: Prior, points: Floats, is_dense: Mask | slice = slice(None)) -> dict[str, Any]:
    """As diagnostics, the heaviest first. The points that are dense set the modes."""
    homes = nearest(Mixture.of(points[is_dense]).islands(), points)
    theta = prior.from_standardised(points)
    groups = sorted((theta[homes == home] for home in np.unique(homes)), key=len, reverse=True)
    return {
        "mode_weights": [len(group) / len(points) for group in groups],
        "mode_means": [group.mean(axis=0).tolist() for group in groups],
        "mode_sds": [group.std(axis=0).tolist() for group in groups],
    }


def remarks_on(prior: Prior, points: Floats, modes: int) -> list[str]:
    middle = prior.to_normal(prior.from_standardised(np.median(points, axis=0)))
    remarks = [
        f"{name} lies {abs(z):.1f} sds out in its prior: is that prior right?"
        for name, z in zip(prior.names, middle, strict=True)
        if abs(z) > FAR_IN_PRIOR
    ]
    if modes > 1:
        remarks.append(f"The posterior has {modes} separate modes, so its mean may lie in none.")
    return remarks
