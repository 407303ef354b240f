"""Calibrate, emulate, sample (Cleary et al. 2021).

EKI brings the ensemble to the posterior, in half of the iterations at most. Each later ensemble is
drawn from the emulator's posterior, widened, so that the last emulator has runs on all sides of the
answer and measures its own error there.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Conclusion, Problem, Runs, eki
from hpcal.methods.diagnostics import effective_sample_size, r_hat
from hpcal.methods.sampler import highest_r_hat, populate, run_chains
from hpcal.methods.surrogate import Surrogate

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

State = eki.State
start = eki.start


def propose(problem: Problem, state: State) -> Floats | None:
    return eki.propose(problem, replace(state, converged=False))


def _surrogate(
    problem: Problem, batches: Sequence[Runs], most: int, overview: bool = False
) -> Surrogate:
    most = min(most + MORE_RUNS_PER_PARAMETER * len(problem.prior), MOST_RUNS)
    return Surrogate.from_runs(problem, Runs.joined(batches), most, overview)


def _guide(problem: Problem, state: State, batches: Sequence[Runs]) -> tuple[Surrogate, Floats]:
    """The emulator that places the next ensemble, and points from which to search it."""
    if not state.converged:
        # EKI follows one mode. An emulator that is good over the whole prior also knows the others.
        overview = _surrogate(problem, batches, DESIGN_RUNS, overview=True)
        if not overview.emulator.is_stiff and overview.errors.share.max() < GOOD_SHARE:
            return overview, problem.prior.to_normal(batches[0].theta)
    return _surrogate(problem, batches, DESIGN_RUNS), state.ensemble


def update(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    plan, after = problem.plan, state.iteration + 1
    if after == plan.iterations:
        return replace(state, iteration=after)
    kalman_steps_left = plan.iterations // 2 - state.iteration
    if not state.converged and kalman_steps_left > 0:
        stepped = eki.step(problem, state, batches[-1], kalman_steps_left, rng)
        if not stepped.converged:
            return stepped
    surrogate, near = _guide(problem, state, batches)
    power = STIFF_DESIGN_POWER if surrogate.emulator.is_stiff else DESIGN_POWER
    widened = partial(surrogate.log_posterior, power=power)
    ensemble = populate(widened, near, plan.ensemble, rng)[: plan.ensemble]
    return replace(state, ensemble=ensemble, iteration=after, converged=True)


def conclude(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    surrogate = _surrogate(problem, batches, FINAL_RUNS)
    population = populate(surrogate.log_posterior, state.ensemble, 0, rng)
    points, log_density = run_chains(surrogate.log_posterior, population, problem.plan.draws, rng)

    fit, r_hats = surrogate.check_fit(population, rng), r_hat(points)
    doubts = []
    if r_hats.max() > highest_r_hat(problem.plan.draws):
        doubts.append(
            f"The chains disagree (R-hat {r_hats.max():.3f}): raise method.draws, or fix one of "
            "any parameters that trade off against each other."
        )
    if not fit.is_measured:
        doubts.append("Too few runs to measure the emulator's error: allow more simulations.")
    if not surrogate.covers(population):
        doubts.append("The posterior lies beyond the emulator's runs: allow more iterations.")
    remarks = [
        f"{name} lies {abs(z):.1f} sds out in its prior: is that prior right?"
        for name, z in zip(problem.prior.names, np.median(population, axis=0), strict=True)
        if abs(z) > FAR_IN_PRIOR
    ]
    return Conclusion(
        problem.prior.from_normal(points),
        fit.verdict(doubts, otherwise="ok"),
        fit.warnings() + doubts + remarks,
        fit.diagnostics()
        | {
            "emulator_runs": len(surrogate.emulator.inputs),
            "model_jumps": surrogate.emulator.is_stiff,
        },
        {"r_hat": r_hats, "ess": effective_sample_size(points)},
        log_density,
    )
