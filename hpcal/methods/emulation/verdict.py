"""What a sample of an emulated posterior shows, and whether to trust it."""

import numpy as np

from hpcal.methods import Conclusion
from hpcal.methods.emulation.posterior import Posterior
from hpcal.methods.remarks import chain_doubts, mode_weights, remarks_on, some_of
from hpcal.methods.sampling.chains import Chains

ROUGH_WEIGHTS = 0.5  # the emulator's share of the error


def judged(posterior: Posterior, chains: Chains, rng: np.random.Generator) -> Conclusion:
    (draws,), prior = chains.segments, posterior.problem.prior
    points = draws.points.reshape(-1, len(prior))
    some, doubts = some_of(points, rng), chain_doubts(chains, posterior.problem.plan.draws)
    fit, weights = posterior.check_fit(some, rng), mode_weights(some)
    if not fit.is_measured:
        doubts.append("Too few runs to measure the emulator's error: allow more simulations.")
    if not posterior.covers(some):
        doubts.append("The posterior lies beyond the emulator's runs: allow more simulations.")
    diagnostics, remarks = posterior.diagnostics(some), remarks_on(prior, some, len(weights))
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
