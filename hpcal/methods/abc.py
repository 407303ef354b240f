"""Rejection ABC: of draws of the prior, keep those whose noisy summaries come nearest.

No regression adjusts them, so the sample errs on the wide side. It is a baseline for the others.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from hpcal.arrays import Floats, Integers, Mask
from hpcal.methods import Conclusion, Observed, Problem, RoundsPlan, Runs
from hpcal.methods.failures import usable
from hpcal.methods.likelihood import ROUNDING, varying_outputs
from hpcal.methods.novelty import MOST_RUNS, Novelty
from hpcal.methods.peak import highest_point
from hpcal.methods.remarks import modes_of
from hpcal.methods.stock import first_batch
from hpcal.priors import Prior

BATCH_VALUES = 5_000_000  # of a batch's parameters and summaries, which are in memory together
SMALLEST_BATCH = 100
USUAL_SHARE = 0.01  # of the sound runs
MOST_SHARE = 0.1
USUAL_KEPT = 100  # at least
FEWEST_KEPT = 10
MOST_KERNELS = 2000  # the nearest runs, which stand for all in the MAP and the modes
RUNS_PER_PARAMETER = 10  # to tell modes apart
RELIABLE_KEPT = 30
RUNS_FOR_WIDTH = 200
NOTABLE_WIDTH = 1.2  # sds of the noise
QUARTILES_APART = 1.349  # sds of a normal distribution


@dataclass(frozen=True)
class State:
    batch: Floats | None  # None once the budget is spent
    proposed: int  # runs, with those of `batch`


def _after(problem: Problem[RoundsPlan], runs: int, rng: np.random.Generator) -> State:
    if not (left := problem.plan.simulations - runs):
        return State(None, runs)
    largest = BATCH_VALUES // (len(problem.prior) + len(problem.observed.values))
    # Equal batches: a last one of a few runs might fail as a whole, by chance.
    count = math.ceil(left / math.ceil(left / max(largest, SMALLEST_BATCH)))
    return State(first_batch(problem, count, rng, takes_others=False)[0], runs + count)


def start(problem: Problem[RoundsPlan], rng: np.random.Generator) -> State:
    return _after(problem, 0, rng)


def propose(problem: Problem[RoundsPlan], state: State) -> Floats | None:
    return state.batch


def prior_draws(problem: Problem[RoundsPlan], state: State) -> int:
    return 0 if state.batch is None else len(state.batch)


def update(
    problem: Problem[RoundsPlan], state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    if len(batches) == 1:
        varying_outputs(batches[0].summary[batches[0].sound])  # before more runs are spent
    return _after(problem, state.proposed, rng)


def _first_runs(batches: Sequence[Runs]) -> Runs:
    """Enough sound runs to set the scales, and to judge the fit."""
    sample = batches[0][:0]
    for batch in batches:
        most = min(MOST_RUNS, BATCH_VALUES // batch.summary.shape[1])
        sample = Runs.joined([sample, batch[np.flatnonzero(batch.sound)[: most - len(sample)]]])
        if len(sample) >= most:
            break
    return sample


@dataclass(frozen=True)
class _Ruler:
    """Constant outputs are left out, since their noise alone would blur the distance."""

    observed: Observed
    varying: Mask
    scale: Floats  # of each varying output under the prior, noise included

    @staticmethod
    def of(observed: Observed, sample: Runs) -> _Ruler:
        summaries = sample.summary[usable(sample, observed)]
        varying = varying_outputs(summaries)
        low, high = np.quantile(summaries := summaries[:, varying], [0.25, 0.75], axis=0)
        spread = np.where(high > low, (high - low) / QUARTILES_APART, summaries.std(axis=0))
        return _Ruler(observed, varying, np.sqrt(spread**2 + observed.noise.variances[varying]))

    def distances(self, summaries: Floats, rng: np.random.Generator) -> Floats:
        """With the noise added: the root mean square of the offsets, in their scales."""
        offsets = summaries - self.observed.values
        offsets += self.observed.noise.draw(rng, len(offsets))
        scaled = (offsets[:, self.varying] / self.scale).clip(-1e100, 1e100)
        return np.linalg.norm(scaled, axis=1) / math.sqrt(len(self.scale))

    def width_in_noise(self, summaries: Floats) -> float | None:
        """Their largest sd, in any combination of outputs, against that of the stated noise.

        Under the exact posterior of a linear model it is below 1.
        """
        observed = self.observed
        if not (stated := self.varying & (observed.noise.variances > observed.floor)).any():
            return None
        noise, centred = observed.noise.of(stated), (summaries - summaries.mean(axis=0))[:, stated]
        products = centred @ noise.plus(ROUNDING * noise.variances).solve(centred.T)
        return math.sqrt(max(np.linalg.eigvalsh(products)[-1], 0) / len(centred))


def _usual_keep(runs: int) -> int:
    return max(round(min(max(USUAL_SHARE * runs, USUAL_KEPT), MOST_SHARE * runs)), FEWEST_KEPT)


def _nearest(
    ruler: _Ruler, batches: Sequence[Runs], keep: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Integers, int]:
    """Their parameters, distances and (batch, member), the nearest first; and the sound runs."""
    theta, distances = batches[0].theta[:0], np.empty(0)
    places, sound = np.empty((0, 2), int), 0
    for index, batch in enumerate(batches):
        members = np.flatnonzero(batch.sound)
        theta, sound = np.r_[theta, batch.theta[members]], sound + len(members)
        places = np.r_[places, np.c_[np.full(len(members), index), members]]
        distances = np.r_[distances, ruler.distances(batch.summary[members], rng)]
        kept = np.argsort(distances, kind="stable")[:keep]
        theta, distances, places = theta[kept], distances[kept], places[kept]
    return theta, distances, places, sound


def _earliest_summaries(batches: Sequence[Runs], places: Integers) -> Floats:
    batch, member = np.unique(places, axis=0)[:RUNS_FOR_WIDTH].T
    return np.concatenate([batches[i].summary[member[batch == i]] for i in np.unique(batch)])


def conclude(
    problem: Problem[RoundsPlan], state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    plan, observed, sample = problem.plan, problem.observed, _first_runs(batches)
    ruler, most = _Ruler.of(observed, sample), plan.keep or _usual_keep(plan.simulations)
    theta, distances, places, sound = _nearest(ruler, batches, most, rng)
    kept = min(plan.keep or _usual_keep(sound), sound)
    tolerance, distinct = float(distances[kept - 1]), min(kept, plan.draws)
    width = ruler.width_in_noise(_earliest_summaries(batches, places[:kept]))
    # Each run as often as any other, so that the repeats add no error of their own.
    draws = rng.permutation(np.resize(rng.permutation(kept), plan.draws))

    fit, doubts = Novelty.of(observed.noise, sample.summary, rng).check(observed), []
    if kept < RELIABLE_KEPT or not fit.is_measured:
        doubts.append("Too few runs were kept to give intervals: allow more, or raise keep.")
    remarks = [
        f"abc kept {kept} of {sound} runs, so {distinct} of its {plan.draws} draws are distinct.",
        f"They miss the observations by up to {tolerance:.3g} of the outputs' spread under the "
        "prior. That acts as added noise, and widens the posterior.",
    ]
    if width is not None:
        excess = ", so the intervals may be that many times too wide" * (width > NOTABLE_WIDTH)
        remarks.append(f"Their outputs spread over {width:.3g} sds of the noise{excess}.")
    own: dict[str, Any] = {
        "kept": kept,
        "distinct_draws": distinct,
        "tolerance": tolerance,
        "tolerance_in_noise_sds": width,
    }
    prior, points = problem.prior, problem.prior.standardised(theta[: min(kept, MOST_KERNELS)])
    if kept >= RUNS_PER_PARAMETER * len(prior):
        own |= modes_of(prior, points)
    return Conclusion(
        theta[draws][None],
        fit.verdict(doubts, otherwise="ok"),
        fit.warnings() + doubts + remarks,
        fit.diagnostics() | own,
        {"map": _peak(prior, points), "ess": np.full(len(prior), float(distinct))},
        {"distance": distances[draws][None]},
    )


def _peak(prior: Prior, points: Floats) -> Floats:
    """Of a kernel density, with Scott's width."""
    widths = points.std(axis=0).clip(1e-12) * len(points) ** (-1 / (len(prior) + 4))

    def log_density(places: Floats) -> Floats:
        return logsumexp(-cdist(places / widths, points / widths, "sqeuclidean") / 2, axis=1)

    return highest_point(prior, log_density, points, log_density(points))
