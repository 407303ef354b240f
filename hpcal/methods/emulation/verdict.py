"""What a sample of an emulated posterior shows, and whether to trust it."""

import math
from typing import Any

import numpy as np

from hpcal.arrays import evenly
from hpcal.methods import Conclusion
from hpcal.methods.emulation.posterior import Posterior
from hpcal.methods.peak import highest_point
from hpcal.methods.remarks import chain_doubts, modes_of, remarks_on, some_of
from hpcal.methods.sampling.chains import Chains
from hpcal.methods.sampling.moves import LogDensity

ROUGH_WEIGHTS = 0.5  # the emulator's share of the error
KEPT_RUNS, KEPT_OUTPUTS = 500, 60  # of the held-out predictions


def judged(
    posterior: Posterior,
    chains: Chains,
    rng: np.random.Generator,
    sampled: LogDensity | None = None,
) -> Conclusion:
    """`sampled` is the chains' density, if that is not the posterior's own."""
    (draws,), prior = chains.segments, posterior.problem.prior
    points = draws.points.reshape(-1, len(prior))
    some, doubts = some_of(points, rng), chain_doubts(chains, posterior.problem.plan.draws)
    fit, modes = posterior.check_fit(some, rng), modes_of(prior, some)
    weights = modes["mode_weights"]
    if not fit.is_measured:
        doubts.append("Too few runs to measure the emulator's error: allow more simulations.")
    if not posterior.covers(some):
        doubts.append("The posterior lies beyond the emulator's runs: allow more simulations.")
    diagnostics, remarks = posterior.diagnostics(some), remarks_on(prior, some, len(weights))
    if len(weights) > 1 and diagnostics["emulator_share"] > ROUGH_WEIGHTS:
        remarks.append("The modes' weights are rough, since the emulator's error matters.")
    peak = highest_point(prior, sampled or posterior.log_density, points, draws.log_density.ravel())
    return Conclusion(
        prior.from_standardised(draws.points),
        fit.verdict(doubts, otherwise="ok"),
        fit.warnings() + doubts + remarks,
        fit.diagnostics() | diagnostics | modes,
        {"map": peak, "r_hat": chains.r_hat, "ess": chains.ess},
        {"lp": draws.log_density},
        {"emulator": _held_out(posterior)},
    )


def _held_out(posterior: Posterior) -> dict[str, Any]:
    """Runs of each emulator, beside what it predicts for them from all the others."""
    observed, parts = posterior.problem.observed, []
    outputs = evenly(len(observed.values), KEPT_OUTPUTS)
    for each in posterior.surrogates:
        rows = slice(-math.ceil(KEPT_RUNS / len(posterior.surrogates)), None)
        simulated = each.examples.outputs[rows, outputs] + observed.values[outputs]
        scatter = np.mean(each.errors.held_out[:, outputs] ** 2, axis=0)
        variances = np.outer(each.emulator.held_out_scale[rows] / each.usual_scale, scatter)
        predicted = simulated - each.emulator.held_out_errors[rows, outputs]
        parts.append([simulated, predicted, np.sqrt(variances)])
    columns = zip(("simulated", "predicted", "sd"), np.concatenate(parts, axis=1), strict=True)
    return {"output": outputs, **dict(columns)}
