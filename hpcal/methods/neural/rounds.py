"""The neural methods' loop: simulate a round, learn, draw from the posterior, and narrow the prior.

With the atomic loss, each round after the first is drawn from the last posterior (Greenberg et al.
2019). Otherwise it is drawn from the prior, cut to a region around that (Deistler et al. 2022).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import NoResult
from hpcal.methods import Conclusion, Problem, RoundsPlan, Runs, Traces
from hpcal.methods.neural.amortised import Amortised
from hpcal.methods.neural.examples import device_for
from hpcal.methods.neural.fitting import Data, Fitting, fitted, start_fitting
from hpcal.methods.neural.hybrid import Search, search_remark, searched, start_search
from hpcal.methods.neural.posterior import Posterior, cut_prior
from hpcal.methods.neural.region import Region
from hpcal.methods.neural.verdict import Checks, judged
from hpcal.methods.novelty import Novelty
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.sampler import Sampler
from hpcal.methods.state import DERIVED
from hpcal.methods.stock import first_batch

REGION_DRAWS = 3000
FEWEST_CHAIN_DRAWS = 1000
NOT_DRAWN = -1
CURVE = "round", "step", "loss", "held_out_loss"


@dataclass(frozen=True)
class State:
    batch: Floats | None = None  # in the user's units, while it waits for its runs
    prior_draws: int = 0  # its leading rows that are independent draws of the whole prior
    # For each batch, the number of regions that cut the prior from which it came, or NOT_DRAWN.
    depths: tuple[int, ...] = ()
    rounds: int = 0  # that have been proposed
    regions: tuple[Region, ...] = ()
    search: Search | None = None
    fitting: Fitting | None = None
    sampler: Sampler = field(default_factory=Sampler)
    draws: Floats | None = None  # of the posterior, in z
    is_over: bool = False
    curve: Floats = field(default_factory=lambda: np.empty((0, len(CURVE))))  # a row a lesson
    data: Data | None = field(default=None, metadata=DERIVED)
    posterior: Posterior | None = field(default=None, metadata=DERIVED)


def start(problem: Problem[RoundsPlan], rng: np.random.Generator) -> State:
    device_for(problem)
    if problem.plan.start == "eki":
        return _searching(problem, State(), start_search(problem, rng))
    return _from_whole_prior(problem, State(), 0, rng)


def propose(problem: Problem[RoundsPlan], state: State) -> Floats | None:
    if state.is_over:
        return None
    return np.empty((0, len(problem.prior))) if state.batch is None else state.batch


def prior_draws(problem: Problem[RoundsPlan], state: State) -> int:
    return state.prior_draws


def update(
    problem: Problem[RoundsPlan], state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> State:
    if state.batch is not None:
        state = replace(state, batch=None, prior_draws=0)
        if state.search and state.search.stage:
            return _searching(problem, state, searched(problem, state.search, batches, rng))
    runs = sum(map(len, batches))
    if problem.plan.is_amortised and runs < problem.plan.simulations:
        return _from_whole_prior(problem, state, runs, rng)
    if not state.rounds or state.draws is not None:
        return _from_cut_prior(problem, state, runs, rng)
    state = _with_derived(problem, state, batches)
    if state.posterior:
        return _drawn(problem, state, runs, rng)
    assert state.data
    is_last = runs >= problem.plan.simulations
    if not state.data.is_enough:
        if not is_last:
            return _from_cut_prior(problem, state, runs, rng)
        count = len(state.data.table.z)
        raise NoResult(f"only {count} runs are fit to train on: allow more simulations")
    fitting = state.fitting or start_fitting(problem, state.data, rng)
    fitting, curve = fitted(problem, fitting, state.data, is_last, rng), state.curve
    if (training := fitting.training) and not fitting.is_on_failures:
        curve = np.r_[curve, [[state.rounds, training.steps, *training.last_losses]]]
    return replace(state, fitting=fitting, curve=curve)


def traces(state: State) -> Traces:
    return {"training": dict(zip(CURVE, state.curve.T, strict=True))} if len(state.curve) else {}


def conclude(
    problem: Problem[RoundsPlan], state: State, batches: Sequence[Runs], rng: np.random.Generator
) -> Conclusion:
    state = _with_derived(problem, state, batches)
    posterior, data, draws = state.posterior, state.data, state.draws
    training = state.fitting.training if state.fitting else None
    assert posterior
    assert data
    assert training
    assert draws is not None
    checks = Checks.of(posterior, data.table, training, rng)
    novelty = Novelty.of(problem.observed.noise, checks.outputs, rng)
    conclusion = judged(posterior, checks, novelty, draws, state.sampler, rng)
    if state.search:
        return replace(conclusion, warnings=[*conclusion.warnings, search_remark(state.search)])
    if not problem.plan.is_amortised:
        return conclusion
    return replace(
        conclusion,
        estimator=Amortised(posterior.learned, checks, np.asarray(problem.observed.floor)),
    )


def _with_derived(problem: Problem[RoundsPlan], state: State, batches: Sequence[Runs]) -> State:
    is_drawn = [depth != NOT_DRAWN for depth in state.depths]
    data = state.data or Data.of(problem, batches, is_drawn, state.regions)
    posterior = state.posterior
    if not posterior and state.fitting and state.fitting.is_finished:
        posterior = Posterior.of(problem, state.fitting.learned(problem, data), state.regions)
    return replace(state, data=data, posterior=posterior)


def _searching(problem: Problem[RoundsPlan], state: State, search: Search) -> State:
    if not search.stage:
        return replace(state, search=search, regions=(search.region,) if search.region else ())
    batch = problem.prior.from_normal(search.stage.ensemble)
    return State(batch, depths=(*state.depths, NOT_DRAWN), search=search)


def _round_size(problem: Problem[RoundsPlan], state: State, runs: int) -> int:
    left = problem.plan.simulations - runs
    rounds = min(
        problem.plan.rounds - state.rounds, left // RoundsPlan.smallest_round(len(problem.prior))
    )
    return left // max(rounds, 1)


def _proposing(state: State, batch: Floats, depth: int, prior_draws: int = 0) -> State:
    depths, rounds = (*state.depths, depth), state.rounds + 1
    return State(batch, prior_draws, depths, rounds, state.regions, state.search, curve=state.curve)


def _from_whole_prior(
    problem: Problem[RoundsPlan], state: State, runs: int, rng: np.random.Generator
) -> State:
    plan, size = problem.plan, _round_size(problem, state, runs)
    takes_others = plan.name in ("nle", "nre")
    stored = len(problem.stock.prior_draws) + takes_others * len(problem.stock.others)
    # Stored runs may take up to half of what the later rounds would have had.
    size = max(size, min(stored, (plan.simulations - runs + size) // 2))
    batch, drawn = first_batch(problem, size, rng, takes_others)
    return _proposing(state, batch, 0 if drawn == size else NOT_DRAWN, drawn)


def _from_cut_prior(
    problem: Problem[RoundsPlan], state: State, runs: int, rng: np.random.Generator
) -> State:
    if not state.regions:
        return _from_whole_prior(problem, state, runs, rng)
    size = _round_size(problem, state, runs)
    soundness = state.fitting.soundness if state.fitting else None
    target = cut_prior(state.regions, soundness, len(problem.prior), max(size, FEWEST_CHAIN_DRAWS))
    if not (sampler := state.sampler.advanced(target, rng)).is_finished:
        return replace(state, sampler=sampler)
    z = rng.permutation(sampler.points)[:size]
    return _proposing(state, problem.prior.from_normal(z), len(state.regions))


def _drawn(
    problem: Problem[RoundsPlan], state: State, runs: int, rng: np.random.Generator
) -> State:
    """A step toward the posterior's draws. With them the run ends, or the next round is placed."""
    plan, posterior, size = problem.plan, state.posterior, _round_size(problem, state, runs)
    assert posterior
    is_atomic = plan.proposal == "atomic"
    count = max(REGION_DRAWS, size * is_atomic) if size else plan.draws
    draws, sampler = posterior.drawn(count, state.sampler, rng)
    state = replace(state, sampler=sampler)
    if draws is None:
        return state
    if not size:
        return replace(state, draws=draws, is_over=True)
    draws = rng.permutation(draws)
    state = _narrowed(state, draws[:REGION_DRAWS])
    if is_atomic and not any(region.cuts(draws) for region in posterior.regions):
        return _proposing(state, problem.prior.from_normal(draws[:size]), NOT_DRAWN)
    return replace(state, draws=draws, sampler=Sampler())


def _narrowed(state: State, draws: Floats) -> State:
    """A region that cuts the posterior is given up, with all that came after it."""
    cuts = [region.cuts(draws) for region in state.regions]
    kept = cuts.index(True) if any(cuts) else len(cuts)
    if any(cuts):
        region = state.regions[kept].widened_to(draws)
    else:
        region = Region.around(Mixture.of(draws), draws)
    depths = tuple(depth if depth <= kept else NOT_DRAWN for depth in state.depths)
    return replace(state, regions=(*state.regions[:kept], region), depths=depths)
