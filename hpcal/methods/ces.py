"""Calibrate, emulate, sample (Cleary et al. 2021).

EKI brings the ensemble to the posterior, in half of the iterations at most. Each later ensemble is
drawn from the emulator's posterior, widened, so that the last emulator has runs on all sides of the
answer and measures its own error there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Conclusion, Problem, Runs, eki
from hpcal.methods.chains import Chains, advance_chains, highest_r_hat, start_chains
from hpcal.methods.state import DERIVED
from hpcal.methods.surrogate import Selection, Surrogate
from hpcal.methods.tempering import Tempering, population, start_tempering, temper
from hpcal.methods.training import Training, train

# Powers of the likelihood. Runs spread twice as wide as the posterior, or three times where the
# model jumps: S has to see many plateaus.
DESIGN_POWER = 0.25
STIFF_DESIGN_POWER = 0.1
DESIGN_RUNS = 250  # at most, for an emulator that only places the next ensemble
FINAL_RUNS = 500
MORE_RUNS_PER_PARAMETER = 50
MOST_RUNS = 2500
GOOD_SHARE = 0.5  # the emulator's error is no larger than the noise
FAR_IN_PRIOR = 4.0  # sds


@dataclass(frozen=True)
class State:
    """After a batch it trains, then tempers, and after the last batch it runs chains too."""

    kalman: eki.State
    training: Training | None = None  # None while the ensemble waits for its runs
    is_overview: bool = False  # the emulator is of the whole prior
    tempering: Tempering | None = None
    chains: Chains | None = None
    selection: Selection | None = field(default=None, metadata=DERIVED)
    surrogate: Surrogate | None = field(default=None, metadata=DERIVED)


def start(problem: Problem, rng: np.random.Generator) -> State:
    return State(eki.start(problem, rng))


def propose(problem: Problem, state: State) -> Floats | None:
    if state.training is None:
        return problem.prior.from_normal(state.kalman.ensemble)
    if state.chains and state.chains.is_finished:
        return None
    return np.empty((0, len(problem.prior)))


def update(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    if state.training is None:
        return _take_in_batch(problem, state.kalman, batches, rng)
    state = _trained(problem, state, batches)
    if state.surrogate is None:
        return state
    if state.tempering is None:
        return _start_search(problem, state, batches, rng)
    if _is_last(problem, batches):
        return _sample_posterior(problem, state, rng)
    return _place_ensemble(problem, state, rng)


def _is_last(problem: Problem, batches: Sequence[Runs]) -> bool:
    return len(batches) >= problem.plan.iterations


def _take_in_batch(
    problem: Problem, kalman: eki.State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    if kalman.converged or _is_last(problem, batches):
        return State(kalman, Training())
    if (steps_left := problem.plan.iterations // 2 - kalman.iteration) > 0:
        stepped = eki.step(problem, kalman, batches[-1], steps_left, rng)
        if not stepped.converged:
            return State(stepped)
    # EKI follows one mode. An emulator that is good over the whole prior also knows the others.
    return State(kalman, Training(), is_overview=True)


def _trained(problem: Problem, state: State, batches: Sequence[Runs]) -> State:
    """A step further toward a surrogate. After a restart, this rebuilds one that was finished."""
    assert state.training
    if state.surrogate:
        return state
    most = FINAL_RUNS if _is_last(problem, batches) else DESIGN_RUNS
    most = min(most + MORE_RUNS_PER_PARAMETER * len(problem.prior), MOST_RUNS)
    selection = state.selection or Selection.of(problem, batches, most, state.is_overview)
    training, emulator = train(selection.examples, state.training)
    if emulator is None:
        return replace(state, training=training, selection=selection)
    surrogate = Surrogate.of(problem, selection, emulator, training.is_stiff)
    return replace(state, training=training, selection=None, surrogate=surrogate)


def _start_search(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    assert state.training
    assert state.surrogate
    near = state.kalman.ensemble
    if state.is_overview:
        if state.training.is_stiff or state.surrogate.errors.share.max() >= GOOD_SHARE:
            return State(state.kalman, Training())
        near = problem.prior.to_normal(batches[0].theta)
    count = 0 if _is_last(problem, batches) else problem.plan.ensemble
    return replace(state, tempering=start_tempering(near, count, rng))


def _tempered(state: State, power: float, rng: np.random.Generator) -> Tempering:
    assert state.surrogate
    assert state.tempering
    density = partial(state.surrogate.log_posterior, power=power)
    sweeps = state.surrogate.sweeps_per_step(state.tempering.walkers)
    return temper(density, state.tempering, sweeps, rng)


def _place_ensemble(problem: Problem, state: State, rng: np.random.Generator) -> State:
    assert state.training
    power = STIFF_DESIGN_POWER if state.training.is_stiff else DESIGN_POWER
    tempering = _tempered(state, power, rng)
    if not tempering.is_finished:
        return replace(state, tempering=tempering)
    size, after = problem.plan.ensemble, state.kalman.iteration + 1
    ensemble = population(tempering, size, rng)[:size]
    return State(replace(state.kalman, ensemble=ensemble, iteration=after, converged=True))


def _sample_posterior(problem: Problem, state: State, rng: np.random.Generator) -> State:
    assert state.surrogate
    assert state.tempering
    if not state.tempering.is_finished:
        return replace(state, tempering=_tempered(state, 1.0, rng))
    density, draws = state.surrogate.log_posterior, problem.plan.draws
    if state.chains is None:
        particles = population(state.tempering, 0, rng)
        return replace(state, chains=start_chains(density, particles, draws, rng))
    sweeps = state.surrogate.sweeps_per_step(state.chains.walkers)
    return replace(state, chains=advance_chains(density, state.chains, draws, sweeps, rng))


def conclude(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    surrogate, chains = _trained(problem, state, batches).surrogate, state.chains
    assert state.training
    assert surrogate
    assert chains
    particles, (draws,), r_hats = chains.moves.sample, chains.segments, chains.r_hat
    fit = surrogate.check_fit(particles, rng)
    doubts = []
    if r_hats.max() > highest_r_hat(problem.plan.draws):
        doubts.append(
            f"The chains disagree (R-hat {r_hats.max():.3f}): raise method.draws, or fix one of "
            "any parameters that trade off against each other."
        )
    if not fit.is_measured:
        doubts.append("Too few runs to measure the emulator's error: allow more simulations.")
    if not surrogate.covers(particles):
        doubts.append("The posterior lies beyond the emulator's runs: allow more iterations.")
    remarks = [
        f"{name} lies {abs(z):.1f} sds out in its prior: is that prior right?"
        for name, z in zip(problem.prior.names, np.median(particles, axis=0), strict=True)
        if abs(z) > FAR_IN_PRIOR
    ]
    return Conclusion(
        problem.prior.from_normal(draws.points),
        fit.verdict(doubts, otherwise="ok"),
        fit.warnings() + doubts + remarks,
        fit.diagnostics()
        | {
            "emulator_runs": len(surrogate.emulator.inputs),
            "model_jumps": state.training.is_stiff,
        },
        {"r_hat": r_hats, "ess": chains.ess},
        draws.log_density,
    )
