"""Bayesian optimal experimental design (Reichelt et al. 2024), for models that are costly to run.

An adaptive design opens with a Latin hypercube. After each later batch it fits the emulators, finds
their posterior, and chooses the next runs for what they will teach about θ and the latent
quantities. Any other design is fixed beforehand, and dealt out in batches.

A batch need not be the one that was proposed: every run that the store holds is used.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.spatial.distance import cdist

from hpcal.arrays import Floats
from hpcal.errors import NoResult
from hpcal.methods import Conclusion, DesignPlan, Problem, Runs, Traces
from hpcal.methods.design import outlook, search
from hpcal.methods.design.choosing import chosen
from hpcal.methods.design.fits import Fits
from hpcal.methods.design.information import information_gain
from hpcal.methods.design.joint import JointModel
from hpcal.methods.design.screening import cover_the_prior, screened
from hpcal.methods.design.spreads import SPREADS, latin_hypercube
from hpcal.methods.emulation.patches import MOST_RUNS
from hpcal.methods.emulation.posterior import Posterior
from hpcal.methods.emulation.verdict import judged
from hpcal.methods.failures import usable
from hpcal.methods.linear import Cloud
from hpcal.methods.sampling.sampler import Sampler
from hpcal.methods.seeding import seeded

GAIN_SAMPLES = 64


@dataclass(frozen=True)
class State:
    batch: Floats | None  # in the user's units, while it waits for its runs
    queue: Floats  # chosen already, for later batches
    gains: tuple[float | None, ...] = ()  # expected of each batch; None if other runs were made
    fits: Fits | None = None
    sampler: Sampler = field(default_factory=Sampler)


def start(problem: Problem[DesignPlan], rng: np.random.Generator) -> State:
    none = np.empty((0, len(problem.prior)))
    if len(stored := problem.stock.joined(len(problem.prior))[-MOST_RUNS:]):
        return State(stored, none, (None,))
    return _dealt(problem, State(None, none), outlook.assumed(problem, none, rng), None, 0, rng)


def propose(problem: Problem[DesignPlan], state: State) -> Floats | None:
    if state.batch is not None:
        return state.batch
    return None if state.sampler.is_finished else np.empty((0, len(problem.prior)))


def prior_draws(problem: Problem[DesignPlan], state: State) -> int:
    """A run that was chosen for any reason, or stratified, is no independent draw of the prior."""
    assert state.batch is not None
    return len(state.batch) * (problem.plan.design == "random" and state.gains[-1] is not None)


def traces(state: State) -> Traces:
    gains = np.array(state.gains, float)
    return {"design": {"round": 1 + np.arange(len(gains)), "information_gain": gains}}


def update(
    problem: Problem[DesignPlan], state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    if state.batch is not None:
        return _taken_in(problem, state, batches, rng)
    fits = trained_fits(problem, state, batches)
    if not fits.surrogate:
        return replace(state, fits=fits)
    if not (fits.search and fits.search.is_finished):
        found = search.searched(fits.surrogate, fits.search, rng)
        return replace(state, fits=replace(fits, search=found))
    if (done := sum(map(len, batches))) < problem.plan.simulations:
        problem, runs = _learning_from(problem, batches)
        model = outlook.learned(fits.surrogate, fits.latents, fits.particles)
        return _dealt(problem, state, model, runs, done, rng)
    if not fits.reading:
        return replace(state, fits=fits.read(rng))
    target = Posterior([fits.surrogate]).target(search.cover(fits.surrogate))
    return replace(state, fits=fits, sampler=state.sampler.advanced(target, rng))


def _learning_from(
    problem: Problem[DesignPlan], batches: Sequence[Runs]
) -> tuple[Problem[DesignPlan], Runs]:
    """The first batch may have been too small to give the noise its floor."""
    runs = screened(Runs.joined(batches), problem.prior)
    return problem.with_noise_floor(runs), runs


def trained_fits(problem: Problem[DesignPlan], state: State, batches: Sequence[Runs]) -> Fits:
    """A step further, unless they are trained."""
    assert state.fits
    if state.fits.surrogate:
        return state.fits
    return state.fits.trained(*_learning_from(problem, batches))


def _taken_in(
    problem: Problem[DesignPlan], state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    problem, runs = _learning_from(problem, batches)
    plan, prior, done = problem.plan, problem.prior, sum(map(len, batches))
    assert state.batch is not None
    if not _are_alike(*map(prior.standardised, (state.batch, batches[-1].theta))):
        state = State(None, state.queue[:0], (*state.gains[:-1], None))
    sound = runs.theta[usable(runs, problem.observed)] if runs.sound.any() else runs.theta[:0]
    points, fewest = prior.standardised(sound), plan.fewest_runs(len(prior))
    can_emulate = len(points) >= fewest and len(Cloud.of(points).axes) == len(prior)
    has_opened = done >= plan.opening and cover_the_prior(prior.standardised(runs.theta))
    if can_emulate and (has_opened or done >= plan.simulations):
        return State(None, state.queue, state.gains, Fits.begun(len(prior)))
    if done >= plan.simulations:
        raise NoResult(
            f"{len(points)} of the {done} runs can be used, and the emulator needs {fewest} "
            "in which each parameter varies by itself. Raise method.simulations to go on"
        )
    return _dealt(problem, state, outlook.assumed(problem, points, rng), runs, done, rng)


def _are_alike(proposed: Floats, made: Floats) -> bool:
    """But for rounding."""
    return proposed.shape == made.shape and np.allclose(proposed, made, 0, DesignPlan.ROUNDING)


def _dealt(
    problem: Problem[DesignPlan],
    state: State,
    model: JointModel,
    runs: Runs | None,
    done: int,
    rng: np.random.Generator,
) -> State:
    """With the next batch, and what is expected of it."""
    plan, prior, left = problem.plan, problem.prior, problem.plan.simulations - done

    def planned() -> Floats:
        if plan.design in SPREADS:
            return SPREADS[plan.design](prior, left, rng)
        if plan.design == "adaptive" and not state.fits:
            batches = max(math.ceil((plan.opening - done) / plan.batch), 1)
            return latin_hypercube(prior, min(batches * plan.batch, left), rng)
        count = left if plan.design == "static" else min(plan.batch, left)
        return prior.from_standardised(chosen(problem, model, count, runs, rng))

    queue = state.queue if len(state.queue) else np.ascontiguousarray(planned())
    batch, queue = np.split(queue, [plan.batch])
    with seeded(rng):
        gain = information_gain(model, torch.from_numpy(prior.standardised(batch)), GAIN_SAMPLES)
    return State(batch, queue, (*state.gains, gain))


def conclude(
    problem: Problem[DesignPlan], state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    assert state.sampler.chains
    fits = trained_fits(problem, state, batches)
    assert fits.surrogate
    assert fits.reading
    result = judged(Posterior([fits.surrogate]), state.sampler.chains, rng)
    diagnostics = result.diagnostics | {
        "information_gain": state.gains,
        "trust": fits.reading.trust,
    }
    runs = _learning_from(problem, batches)[1]
    if left_out := sum(map(len, batches)) - len(runs):
        remark = f"Runs left out, as repeats or for a wild latent value: {left_out}."
        result = replace(result, warnings=[*result.warnings, remark])
    if not cover_the_prior(problem.prior.standardised(runs.theta)):
        doubt = "The runs do not cover the prior: raise method.simulations, and hpcal adds to them."
        result = replace(result, verdict="unreliable", warnings=[doubt, *result.warnings])
    if fits.latents:
        latent = fits.latents.draws(state.sampler.points, rng).reshape(*result.draws.shape[:2], -1)
        result = replace(result, latent=latent, latent_prior=_under_prior(problem, runs))
    return replace(result, diagnostics=diagnostics)


def _under_prior(problem: Problem[DesignPlan], runs: Runs) -> Floats:
    """Each draw of the prior takes its nearest run's latent values, however the runs crowd."""
    prior, runs = problem.prior, runs[runs.sound]
    assert runs.latent is not None
    distances = cdist(*map(prior.standardised, (prior.even_draws, runs.theta)))
    return runs.latent[distances.argmin(axis=1)]
