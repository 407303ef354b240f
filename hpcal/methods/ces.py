"""Calibrate, emulate, sample (Cleary et al. 2021).

A Kalman method moves the first ensembles, for as long as it leaves behind nothing that the emulator
finds plausible. Where it finds no slope, they survey the prior. Each later ensemble is drawn
from the emulators' posterior, widened. So every mode gets runs on all its sides, and its last
emulator measures its own error there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Conclusion, Problem, Runs, eki, eks, kalman, uki
from hpcal.methods.emulation.patches import DESIGN, Patch, still_running, survey
from hpcal.methods.emulation.placing import next_patches, plausible_modes, survey_ensemble
from hpcal.methods.emulation.posterior import Posterior
from hpcal.methods.emulation.selection import remoteness, runs_to_rule_out
from hpcal.methods.emulation.verdict import judged
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.sampler import Sampler
from hpcal.methods.state import DERIVED
from hpcal.methods.stock import with_stand_ins

STARTS = {"eki": eki, "eks": eks, "uki": uki}
DESIGN_RUNS = 300, 20  # at most, and for each parameter, where the emulator only places an ensemble
FINAL_RUNS = 500, 50
EARLY_SHARE = 0.35  # of the iterations: for the Kalman method or the survey
LEFT_BEHIND = 0.02  # of what is plausible
KALMAN_CHECK = replace(DESIGN, prior_power=1.0)  # a Kalman ensemble is never wider than the prior
SURVEY = replace(DESIGN, most_scale=np.inf)


@dataclass(frozen=True)
class State:
    """After a batch it trains and tempers, and after the last batch it runs chains too."""

    first_stage: kalman.State | None  # until the emulators place the ensembles
    patches: tuple[Patch, ...]
    ensemble: Floats | None  # in the user's units, while it waits for its runs
    sampler: Sampler = field(default_factory=Sampler)  # of the posterior itself
    posterior: Posterior | None = field(default=None, metadata=DERIVED)


def start(problem: Problem, rng: np.random.Generator) -> State:
    stage, prior = STARTS[problem.plan.start].start(problem, rng), problem.prior
    spans_prior = problem.plan.ensemble > len(prior)
    whole_prior = Patch(Mixture.standard(len(prior)))
    return State(stage if spans_prior else None, (whole_prior,), prior.from_normal(stage.ensemble))


def propose(problem: Problem, state: State) -> Floats | None:
    if state.ensemble is not None:
        return with_stand_ins(problem, state.ensemble)
    if state.sampler.is_finished:
        return None
    return np.empty((0, len(problem.prior)))


def update(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    if state.ensemble is not None:
        return _take_in_batch(problem, state, batches, rng)
    state = _trained(problem, state, batches)
    if state.posterior:
        target = state.posterior.target(state.posterior.region)
        return replace(state, sampler=state.sampler.advanced(target, rng))
    if all(patch.surrogate for patch in state.patches):
        return _place_ensemble(problem, state, batches, rng)
    return state


def _has_no_plane_yet(problem: Problem, batches: Sequence[Runs]) -> bool:
    plan = problem.plan
    if len(batches) * plan.ensemble >= min(plan.simulations, runs_to_rule_out(problem)):
        return False
    return sum(int(batch.sound.sum()) for batch in batches) <= len(problem.prior)


def _take_in_batch(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    """The first stage takes its step, which stands or falls by what the emulator then finds."""
    if _has_no_plane_yet(problem, batches):
        return start(problem, rng)
    patches, before = still_running(problem, state.patches, batches[-1]), state.first_stage
    if not before or len(batches) >= problem.plan.iterations:
        return State(None, patches, None)
    steps_left = _early_iterations(problem) - before.iteration
    stage = STARTS[problem.plan.start].step(problem, before, batches, steps_left, rng)
    if kalman.has_moved(before, stage):
        return State(stage, patches, None)
    # Without a slope there may be many modes, and only a close survey will hint at them all.
    return State(None, patches if before.iteration else (survey(problem),), None)


def _early_iterations(problem: Problem) -> int:
    return round(EARLY_SHARE * problem.plan.iterations)


def _trained(problem: Problem, state: State, batches: Sequence[Runs]) -> State:
    """A step further. After a restart, this first rebuilds the surrogates that were finished."""
    is_last, patches = len(batches) >= problem.plan.iterations, list(state.patches)
    base, each = FINAL_RUNS if is_last else DESIGN_RUNS
    most = base + each * len(problem.prior)
    for index, patch in enumerate(patches):
        if not patch.surrogate:
            patches[index] = patch.trained(problem, batches, most, len(patches))
        if not patches[index].surrogate:
            return replace(state, patches=tuple(patches))
    posterior = (state.posterior or Posterior.of(patches)) if is_last else None
    return replace(state, patches=tuple(patches), posterior=posterior)


def _place_ensemble(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    plan, patches = problem.plan, list(state.patches)
    is_surveying = patches[0].is_survey and len(batches) < _early_iterations(problem)
    # An emulator that is only a plane knows no more than the Kalman method does.
    if not state.first_stage or patches[0].is_curved:
        index = next(index for index, patch in enumerate(patches) if not patch.is_searched)
        widening = KALMAN_CHECK if state.first_stage else SURVEY if is_surveying else DESIGN
        patches[index] = patches[index].searched(plan.ensemble // len(patches), widening, rng)
        if not patches[-1].is_searched:
            return replace(state, patches=tuple(patches))
    modes, runs = plausible_modes(patches), len(batches) * plan.ensemble
    placed = _by_kalman(problem, state.first_stage, modes) if state.first_stage else None
    if not placed and is_surveying:
        return State(None, (survey(problem),), survey_ensemble(problem, modes, rng))
    if not placed:
        placed = State(None, *next_patches(problem, patches, modes, plan.simulations - runs, rng))
    # So few runs may have missed any amount of curvature, so they rule nothing out.
    if runs < runs_to_rule_out(problem):
        return replace(placed, patches=(Patch(patches[0].region),))
    return placed


def _by_kalman(problem: Problem, stage: kalman.State, modes: list[Floats]) -> State | None:
    """None if its ensemble would leave some of the `modes` behind."""
    ensemble = problem.prior.from_normal(stage.ensemble)
    region = Mixture.of_groups([problem.prior.standardised(ensemble)])
    if any(np.mean(remoteness(region, points) > 1) > LEFT_BEHIND for points in modes):
        return None
    is_over = stage.converged or stage.iteration >= _early_iterations(problem)
    return State(None if is_over else stage, (Patch(region),), ensemble)


def conclude(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    posterior = _trained(problem, state, batches).posterior
    assert posterior
    assert state.sampler.chains
    return judged(posterior, state.sampler.chains, rng)
