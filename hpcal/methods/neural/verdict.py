"""What the draws of a neural posterior show, and whether to trust them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Conclusion
from hpcal.methods.neural.examples import Table, held_out
from hpcal.methods.neural.posterior import Posterior
from hpcal.methods.neural.region import within
from hpcal.methods.neural.training import Training
from hpcal.methods.novelty import Novelty, most_runs
from hpcal.methods.peak import highest_point, in_pieces, standardised_density
from hpcal.methods.remarks import chain_doubts, modes_of, remarks_on, some_of
from hpcal.methods.sampling.sampler import Sampler

CHAINS = 4  # into which independent draws are dealt, for ArviZ's diagnostics
RANKED_RUNS = 1000  # over the number of parameters, and at least:
FEWEST_RANKED = 100
RANKED_DRAWS = 19  # their range is a 90% interval
OVERCONFIDENT = 0.8, 3.0  # a coverage, and the standard errors by which it misses 90%
FEWEST_NEAR = 100  # runs
BRIDGES = 0.03  # a share of the draws: a flow joins its modes by thin threads
SAME_AS_PRIOR = 4.0  # standard errors, of a mean or a variance


@dataclass(frozen=True)
class Checks:
    """What holds for any observations."""

    outputs: Floats  # of runs that the observations should resemble
    training_runs: int
    training_steps: int
    units: int
    held_out_coverage: float | None  # of 90% intervals; only a plain loss has one
    is_overconfident: bool

    @staticmethod
    def of(
        posterior: Posterior, table: Table, training: Training, rng: np.random.Generator
    ) -> Checks:
        near = np.flatnonzero(within(posterior.regions, table.z))
        rows = rng.permutation(near if len(near) >= FEWEST_NEAR else len(table.z))
        outputs = table.outputs(rows[: most_runs(table.summaries.shape[1])])
        sizes = len(table.z), training.steps, training.best.shape.width
        if not posterior.is_flow or posterior.learned.is_contrastive:
            return Checks(outputs, *sizes, None, False)
        is_held = _held_by_intervals(posterior, table, rng)
        coverage, (lowest, errors) = is_held.mean(axis=0), OVERCONFIDENT
        bar = min(lowest, 0.9 - (errors + math.log10(len(coverage))) * 0.3 / len(is_held) ** 0.5)
        return Checks(outputs, *sizes, float(coverage.mean()), bool(coverage.min() < bar))

    def diagnostics(self) -> dict[str, Any]:
        keys = "training_runs", "training_steps", "units", "held_out_coverage"
        return {key: getattr(self, key) for key in keys}


def _held_by_intervals(posterior: Posterior, table: Table, rng: np.random.Generator) -> Floats:
    """(runs, p): whether the network's 90% intervals hold the parameters of held-out runs."""
    count = max(RANKED_RUNS // table.z.shape[1], FEWEST_RANKED)
    rows = rng.permutation(np.flatnonzero(held_out(len(table.z))))[:count]
    noisy = table.outputs(rows) + posterior.problem.observed.noise.draw(rng, len(rows))
    draws = posterior.flow_draws(RANKED_DRAWS, posterior.learned.frame.scaling(noisy), rng)
    return (draws.min(axis=0) < table.z[rows]) & (table.z[rows] < draws.max(axis=0))


def _is_prior(z: Floats) -> bool:
    moments = np.r_[z.mean(axis=0), np.ravel(np.cov(z.T) - np.eye(z.shape[1])) / 2**0.5]
    return bool(np.abs(moments).max() < SAME_AS_PRIOR / len(z) ** 0.5)


def judged(
    posterior: Posterior,
    checks: Checks,
    novelty: Novelty,
    draws: Floats,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Conclusion:
    """`draws` are in z. They come from the `sampler`, if that has begun."""
    problem, chains, some = posterior.problem, sampler.chains, some_of(draws, rng)
    fit, prior = novelty.check(problem.observed), problem.prior
    doubts = chain_doubts(chains, problem.plan.draws) if chains else []
    if any(region.cuts(some) for region in posterior.regions):
        doubts.append("The posterior presses on the edge of the runs: allow more simulations.")
    if checks.is_overconfident:
        doubts.append("On held-out runs, the intervals are too narrow: allow more simulations.")
    if not fit.is_measured:
        doubts.append("Too few runs to check the result: allow more simulations.")

    points = prior.standardised(prior.from_normal(some))
    density = posterior.log_density(some)
    modes = modes_of(prior, points, density >= np.quantile(density, BRIDGES, method="lower"))
    remarks = remarks_on(prior, points, len(modes["mode_weights"]))
    if fit.failed:
        remarks = ["The observations are unlike anything simulated, so the network only guesses."]
    elif _is_prior(some):
        remarks.append(
            "The posterior is the prior: the model ignores its parameters, or noise hides them."
        )
    count = len(chains.walkers) if chains else math.gcd(len(draws), CHAINS)
    log_density, theta = (
        standardised_density(prior, posterior.log_density),
        prior.from_normal(draws),
    )
    heights = in_pieces(log_density, all_points := prior.standardised(theta))
    peak = {"map": highest_point(prior, log_density, all_points, heights)}
    return Conclusion(
        theta.reshape(count, -1, len(prior)),
        fit.verdict(doubts, otherwise="ok"),
        fit.warnings() + doubts + remarks,
        fit.diagnostics() | checks.diagnostics() | modes,
        peak | ({"r_hat": chains.r_hat, "ess": chains.ess} if chains else {}),
        {"lp": heights.reshape(count, -1)},
    )
