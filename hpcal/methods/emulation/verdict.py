"""What a sample of an emulated posterior shows, and whether to trust it."""

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Conclusion
from hpcal.methods.emulation.posterior import Posterior
from hpcal.methods.sampling.chains import Chains, highest_r_hat
from hpcal.methods.sampling.mixture import Mixture, nearest
from hpcal.priors import Prior

CHECKED_DRAWS = 1000
ROUGH_WEIGHTS = 0.5  # the emulator's share of the error
FAR_IN_PRIOR = 4.0  # sds


def judged(posterior: Posterior, chains: Chains, rng: np.random.Generator) -> Conclusion:
    (draws,), prior = chains.segments, posterior.problem.prior
    points = draws.points.reshape(-1, len(prior))
    some = rng.choice(points, min(len(points), CHECKED_DRAWS), replace=False)
    fit, weights, doubts = posterior.check_fit(some, rng), _mode_weights(some), []
    if (r_hat := chains.r_hat.max()) > highest_r_hat(posterior.problem.plan.draws):
        doubts.append(
            f"The chains disagree (R-hat {r_hat:.3f}): raise method.draws, or fix one of "
            "any parameters that trade off against each other."
        )
    if not fit.is_measured:
        doubts.append("Too few runs to measure the emulator's error: allow more simulations.")
    if not posterior.covers(some):
        doubts.append("The posterior lies beyond the emulator's runs: allow more iterations.")
    diagnostics, remarks = posterior.diagnostics(some), _remarks(prior, some, len(weights))
    if len(weights) > 1 and diagnostics["emulator_share"] > ROUGH_WEIGHTS:
        remarks.append("The modes' weights are rough, since the emulator's error matters.")
    return Conclusion(
        prior.from_standardised(draws.points),
        fit.verdict(doubts, otherwise="ok"),
        fit.warnings() + doubts + remarks,
        fit.diagnostics() | diagnostics | {"mode_weights": weights},
        {"r_hat": chains.r_hat, "ess": chains.ess},
        draws.log_density,
    )


def _mode_weights(points: Floats) -> list[float]:
    _, counts = np.unique(nearest(Mixture.of(points).islands(), points), return_counts=True)
    return sorted((counts / len(points)).tolist(), reverse=True)


def _remarks(prior: Prior, points: Floats, modes: int) -> list[str]:
    middle = prior.to_normal(prior.from_standardised(np.median(points, axis=0)))
    remarks = [
        f"{name} lies {abs(z):.1f} sds out in its prior: is that prior right?"
        for name, z in zip(prior.names, middle, strict=True)
        if abs(z) > FAR_IN_PRIOR
    ]
    if modes > 1:
        remarks.append(f"The posterior has {modes} separate modes, so its mean may lie in none.")
    return remarks
