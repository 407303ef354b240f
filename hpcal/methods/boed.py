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

from hpcal.arrays import Floats
from hpcal.errors import HpcalError
from hpcal.methods import Conclusion, DesignPlan, Problem, Runs
from hpcal.methods.design import outlook, search
from hpcal.methods.design.choosing import chosen
from hpcal.methods.design.information import information_gain
from hpcal.methods.design.joint import JointModel
from hpcal.methods.design.latent import Latents
from hpcal.methods.design.spreads import SPREADS, latin_hypercube
from hpcal.methods.design.trust import measured_trust
from hpcal.methods.emulation.patches import MOST_RUNS, Patch
from hpcal.methods.emulation.posterior import Posterior
from hpcal.methods.emulation.surrogate import UNWIDENED, Surrogate, Widening
from hpcal.methods.emulation.training import Training
from hpcal.methods.emulation.verdict import judged
from hpcal.methods.failures import usable
from hpcal.methods.linear import Cloud
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.sampler import Sampler
from hpcal.methods.sampling.tempering import Tempering
from hpcal.methods.seeding import seeded
from hpcal.methods.state import DERIVED

DESIGN_TRUST = 0.5  # as measured on rough models; with more, the runs may settle in a wrong place
GAIN_SAMPLES = 64
# Where nothing fits, the posterior flees to where the emulator knows least, and blames any output.
AMONG_THE_RUNS = Widening(most_scale=1.0)


@dataclass(frozen=True)
class Fits:
    """The emulators of the runs so far, and the search for their posterior."""

    patch: Patch
    latent_training: Training = field(default_factory=Training)
    search: Tempering | None = None
    trust: float | None = None  # measured after the last batch
    is_misfit: bool = False  # even where the emulator's doubt is greatest
    latents: Latents | None = field(default=None, metadata=DERIVED)

    @property
    def surrogate(self) -> Surrogate:
        assert self.patch.surrogate
        errors = replace(self.patch.surrogate.errors, trust=self.trust or DESIGN_TRUST)
        widening = AMONG_THE_RUNS if self.is_misfit else UNWIDENED
        return replace(self.patch.surrogate, errors=errors, widening=widening)

    @property
    def particles(self) -> Floats:
        assert self.search
        return self.search.walkers.points


@dataclass(frozen=True)
class State:
    batch: Floats | None  # in the user's units, while it waits for its runs
    queue: Floats  # chosen already, for later batches
    gains: tuple[float | None, ...] = ()  # expected of each batch; None if other runs were made
    fits: Fits | None = None
    sampler: Sampler = field(default_factory=Sampler)


def start(problem: Problem[DesignPlan], rng: np.random.Generator) -> State:
    none = np.empty((0, len(problem.prior)))
    stock = [
        x.reshape(-1, none.shape[1]) for x in (problem.stock.prior_draws, problem.stock.others)
    ]
    if len(stored := np.concatenate(stock)[-MOST_RUNS:]):
        return State(stored, none, (None,))
    return _dealt(problem, State(None, none), outlook.assumed(problem, none, rng), None, rng)


def propose(problem: Problem[DesignPlan], state: State) -> Floats | None:
    if state.batch is not None:
        return state.batch
    return None if state.sampler.is_finished else np.empty((0, len(problem.prior)))


def prior_draws(problem: Problem[DesignPlan], state: State) -> int:
    """A run that was chosen for any reason, or stratified, is no independent draw of the prior."""
    assert state.batch is not None
    return len(state.batch) * (problem.plan.design == "random" and state.gains[-1] is not None)


def update(
    problem: Problem[DesignPlan], state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    runs = Runs.joined(batches)
    problem, is_last = problem.with_noise_floor(runs), len(runs) >= problem.plan.simulations
    if state.batch is not None:
        return _taken_in(problem, state, runs, batches[-1], rng)
    assert state.fits
    fits, is_trained = _trained(problem, state.fits, runs)
    if not is_trained:
        return replace(state, fits=fits)
    if not (fits.search and fits.search.is_finished):
        found = search.searched(fits.surrogate, fits.search, rng)
        return replace(state, fits=replace(fits, search=found))
    if not is_last:
        model = outlook.learned(fits.surrogate, fits.latents, fits.particles)
        return _dealt(problem, state, model, runs, rng)
    if not fits.trust:
        trust = measured_trust(fits.surrogate, fits.particles, rng)
        is_misfit = Posterior([fits.surrogate]).check_fit(fits.particles, rng).failed
        return replace(state, fits=replace(fits, trust=trust, is_misfit=is_misfit))
    target = Posterior([fits.surrogate]).target(search.cover(fits.surrogate))
    return replace(state, fits=fits, sampler=state.sampler.advanced(target, rng))


def _taken_in(
    problem: Problem[DesignPlan], state: State, runs: Runs, batch: Runs, rng: np.random.Generator
) -> State:
    plan, prior = problem.plan, problem.prior
    assert state.batch is not None
    if not _are_alike(*map(prior.standardised, (state.batch, batch.theta))):
        state = State(None, state.queue[:0], (*state.gains[:-1], None))
    sound = runs.theta[usable(runs, problem.observed)] if runs.sound.any() else runs.theta[:0]
    points, fewest = prior.standardised(sound), plan.fewest_runs(len(prior))
    can_emulate = len(points) >= fewest and len(Cloud.of(points).axes) == len(prior)
    if can_emulate and len(runs) >= min(plan.opening, plan.simulations):
        return State(None, state.queue, state.gains, Fits(Patch(Mixture.standard(len(prior)))))
    if len(runs) >= plan.simulations:
        raise HpcalError(
            f"{len(points)} of the {len(runs)} runs can be used, and the emulator needs {fewest} "
            "in which each parameter varies by itself. Raise method.simulations to go on"
        )
    return _dealt(problem, state, outlook.assumed(problem, points, rng), runs, rng)


def _are_alike(proposed: Floats, made: Floats) -> bool:
    """But for rounding."""
    return proposed.shape == made.shape and np.allclose(proposed, made, 0, DesignPlan.ROUNDING)


def _trained(problem: Problem[DesignPlan], fits: Fits, runs: Runs) -> tuple[Fits, bool]:
    """A step further, and whether that is all. After a restart it rebuilds what was finished."""
    if not fits.patch.surrogate:
        fits = replace(fits, patch=fits.patch.trained(problem, [runs], MOST_RUNS, 1))
    if fits.patch.surrogate and problem.plan.latents and not fits.latents:
        training, latents = Latents.trained(fits.patch.surrogate, fits.latent_training)
        fits = replace(fits, latent_training=training, latents=latents)
    return fits, bool(fits.patch.surrogate and (fits.latents or not problem.plan.latents))


def _dealt(
    problem: Problem[DesignPlan],
    state: State,
    model: JointModel,
    runs: Runs | None,
    rng: np.random.Generator,
) -> State:
    """With the next batch, and what is expected of it."""
    plan, prior, done = problem.plan, problem.prior, len(runs) if runs else 0
    queue, left = state.queue, plan.simulations - done
    if len(queue):
        pass
    elif plan.design in SPREADS:
        queue = SPREADS[plan.design](prior, left, rng)
    elif plan.design == "adaptive" and not state.fits:
        batches = max(math.ceil((plan.opening - done) / plan.batch), 1)
        queue = latin_hypercube(prior, min(batches * plan.batch, left), rng)
    else:
        count = left if plan.design == "static" else min(plan.batch, left)
        queue = prior.from_standardised(chosen(problem, model, count, runs, rng))
    batch, queue = np.split(np.ascontiguousarray(queue), [plan.batch])
    with seeded(rng):
        gain = information_gain(model, torch.from_numpy(prior.standardised(batch)), GAIN_SAMPLES)
    return State(batch, queue, (*state.gains, gain))


def final_fits(problem: Problem[DesignPlan], state: State, batches: Sequence[Runs]) -> Fits:
    assert state.fits
    runs = Runs.joined(batches)
    return _trained(problem.with_noise_floor(runs), state.fits, runs)[0]


def conclude(
    problem: Problem[DesignPlan], state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    assert state.sampler.chains
    fits = final_fits(problem, state, batches)
    result = judged(Posterior([fits.surrogate]), state.sampler.chains, rng)
    diagnostics = result.diagnostics | {"information_gain": state.gains, "trust": fits.trust}
    latent = None
    if fits.latents:
        latent = fits.latents.draws(state.sampler.points, rng).reshape(*result.draws.shape[:2], -1)
    return replace(result, diagnostics=diagnostics, latent=latent)
