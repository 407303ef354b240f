"""Calibrate, emulate, sample in its classic form (Cleary et al. 2021; Röder 2022), for comparisons.

One ensemble moves by EKI throughout. The emulator learns from its last iterations, the likelihood
holds Γ alone, and random walks start from its last members.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Conclusion, Problem, Runs
from hpcal.methods.emulation.patches import GOOD_SHARE, MOST_RUNS
from hpcal.methods.emulation.posterior import Posterior
from hpcal.methods.emulation.selection import Selection, latest_runs
from hpcal.methods.emulation.surrogate import Surrogate
from hpcal.methods.emulation.training import Training, train
from hpcal.methods.emulation.verdict import judged
from hpcal.methods.failures import usable
from hpcal.methods.linear import Cloud
from hpcal.methods.sampling.chains import Chains, advance_chains, start_chains
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.moves import Moves
from hpcal.methods.state import DERIVED
from hpcal.methods.stock import first_batch


@dataclass(frozen=True)
class State:
    ensemble: Floats  # (J, p), where the prior is standard normal
    training: Training | None = None  # after the last batch
    chains: Chains | None = None
    first: Floats | None = None  # the first ensemble in the user's units, to the last bit
    surrogate: Surrogate | None = field(default=None, metadata=DERIVED)


def start(problem: Problem, rng: np.random.Generator) -> State:
    theta, _ = first_batch(problem, problem.plan.ensemble, rng, takes_others=False)
    return State(problem.prior.to_normal(theta), first=theta)


def propose(problem: Problem, state: State) -> Floats | None:
    if state.training is None:
        return problem.prior.from_normal(state.ensemble) if state.first is None else state.first
    return None if state.chains and state.chains.is_finished else np.empty((0, len(problem.prior)))


def prior_draws(problem: Problem, state: State) -> int:
    return 0 if state.first is None else len(state.first)


def _moved(problem: Problem, ensemble: Floats, batch: Runs, rng: np.random.Generator) -> Floats:
    """θⱼ - Δt Σₖ Dⱼₖ θₖ, with Dⱼₖ = ⟨Gₖ - Ḡ, Γ⁻¹(Gⱼ - y)⟩/J and Δt = 1/‖D‖."""
    sound = usable(batch, problem.observed)
    members, outputs = ensemble[sound], batch.summary[sound]
    residuals, varying = outputs - problem.observed.values, np.ptp(outputs, axis=0) > 0
    residuals = residuals[:, varying]
    weighted = problem.observed.noise.of(varying).solve((residuals - residuals.mean(axis=0)).T)
    size = np.linalg.norm(np.linalg.qr(residuals).R @ weighted) or 1
    members = members - residuals @ (weighted @ (members - members.mean(axis=0))) / size
    cloud = Cloud.of(members)
    moved = cloud.colour(rng.standard_normal((len(batch), len(cloud.axes))))  # for failed members
    moved[sound] = members
    return moved


def _trained(problem: Problem, state: State, batches: Sequence[Runs]) -> State:
    if state.surrogate:
        return state
    runs = latest_runs(batches[-problem.plan.train_on :])
    selection = Selection.latest(problem, runs, MOST_RUNS, runs)
    training, emulator = train(selection.examples, state.training or Training(may_refit=False))
    whole_prior = Mixture.standard(len(problem.prior))
    surrogate = None
    if emulator:
        surrogate = Surrogate.of(problem, whole_prior, selection, emulator, is_stiff=False)
    return replace(state, training=training, surrogate=surrogate)


def _on_noise_alone(surrogate: Surrogate) -> Surrogate:
    return replace(surrogate, errors=surrogate.errors.noise_alone())


def update(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    if len(batches) < problem.plan.iterations:
        return State(_moved(problem, state.ensemble, batches[-1], rng))
    state, prior, draws = _trained(problem, state, batches), problem.prior, problem.plan.draws
    if not state.surrogate:
        return state
    surrogate = _on_noise_alone(state.surrogate)
    if state.chains:
        sweeps = surrogate.sweeps_per_step(state.chains.walkers)
        chains = advance_chains(surrogate.log_posterior, state.chains, draws, sweeps, rng)
    else:
        members = prior.standardised(batches[-1].theta[batches[-1].sound])
        moves = Moves(members, surrogate.region, prior.walls, walks_only=True)
        chains = start_chains(surrogate.log_posterior, members, moves, draws, rng)
    return replace(state, chains=chains)


def conclude(
    problem: Problem, state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    surrogate = _trained(problem, state, batches).surrogate
    assert surrogate
    assert state.chains
    sampled = _on_noise_alone(surrogate).log_posterior
    result = judged(Posterior([surrogate]), state.chains, rng, sampled)
    warnings = [*result.warnings, "The classic form is for comparisons. It finds one mode at most."]
    if surrogate.errors.share.max() < GOOD_SHARE:
        return replace(result, warnings=warnings)
    doubt = "Its likelihood leaves out the emulator's error, which matters here: it is too narrow."
    return replace(result, verdict="unreliable", warnings=[*warnings, doubt])
