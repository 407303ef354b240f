"""Methods think in bounded steps, and a checkpoint after any step changes nothing."""

from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import get_args

import numpy as np
import pytest
from user_models import CUBIC, RAMP, cubic, fails_above_zero, scattered, square

from hpcal.covariance import Covariance
from hpcal.job.method import KALMAN, MethodSettings
from hpcal.methods import Observed, Problem, Runs
from hpcal.methods.design import ascent
from hpcal.methods.emulation import process, selection, surrogate
from hpcal.methods.sampling import chains, tempering
from hpcal.methods.state import DERIVED, flatten, restore
from hpcal.priors import Marginal, Normal, Prior
from hpcal.seeds import Stage, generator
from hpcal.store import hdf5

pytestmark = pytest.mark.usefixtures("one_thread")

NAMES = get_args(MethodSettings.model_fields["name"].annotation)
METHODS = {name: {"name": name} for name in NAMES} | {
    "classic": {"classic": True},
    "truncated": {"name": "snpe", "proposal": "truncated", "estimator": "mdn"},
    "random": {"name": "boed", "design": "random"},
    "hybrid": {"name": "snpe", "start": "eki", "estimator": "maf"},
}
COSTLY = "npe", "snpe", "nle", "nre", "truncated", "hybrid"


def stairs(theta, rng):
    """Level between its jumps, which are narrower than a supple emulator can follow."""
    return theta["x"] * RAMP + 0.3 * np.sin(np.floor(300 * theta["x"]) * np.arange(1, 21) ** 2)


def spreading(theta, rng):
    return scattered({"level": theta["x"], "spread": 10 ** np.tanh(theta["y"])}, rng)


# The model, its parameters, the observations and their noise.
LINEAR = cubic, "abcd", CUBIC @ [0.9, -0.5, -0.1, 0.3], 0.1
JUMPY = stairs, "x", stairs({"x": 0.4}, None), 0.02
NOISY = spreading, "xy", spreading({"x": 0.4, "y": 0}, np.random.default_rng(0)), 0.0
TWO_ROOTS = square, "x", np.array([2.0]), 0.05
FAILING = fails_above_zero, "x", np.zeros(1), 0.5


@dataclass
class Loop:
    """In memory. With a `checkpoint`, each step starts from what that file holds."""

    case: tuple
    settings: dict
    checkpoint: object = None
    batches: list = field(default_factory=list)
    states: list = field(default_factory=list)

    def run(self, state=None):
        """From the start, or from a state whose batch is already in."""
        model, names, values, noise_sd = self.case
        name, sizes = self.settings.get("name", "ces"), {"ensemble": 40, "iterations": 4}
        if name not in KALMAN:
            sizes = {"simulations": 240} | ({} if name in ("npe", "abc") else {"rounds": 2})
        if name == "boed":
            sizes = {"simulations": 24, "batch": 8}
        settings = MethodSettings(**{"name": name, "draws": 200} | sizes | self.settings)
        method = import_module(settings.module)
        prior = Prior(dict.fromkeys(names, Marginal(Normal(0, 1))))
        noise = Covariance(np.full(len(values), noise_sd**2))
        observed = Observed(["y"] * len(values), values, noise, values)
        problem = Problem(prior, observed, settings.plan(len(prior)))
        rng = generator(1, Stage.METHOD, len(self.batches))
        if state is None:
            state = method.start(problem, rng)
        else:
            state = method.update(problem, state, self.batches, rng)
        while (theta := method.propose(problem, state := self._kept(state))) is not None:
            if len(theta):
                noisy = generator(1, Stage.MODEL, len(self.batches))
                outputs = np.array([model(dict(zip(names, x, strict=True)), noisy) for x in theta])
                self.batches.append(Runs(theta, outputs, np.isfinite(outputs).all(axis=1)))
                rng = generator(1, Stage.METHOD, len(self.batches))
            floored = problem.with_noise_floor(self.batches[0])
            state = method.update(floored, state, self.batches, rng)
        return method.conclude(floored, state, self.batches, rng)

    def _kept(self, state):
        self.states.append(state)
        return state if self.checkpoint is None else round_trip(state, self.checkpoint)


def round_trip(state, path):
    hdf5.save(path, flat := flatten(state))
    # A strided view would come back packed, and might then round otherwise on another BLAS.
    assert all(x.flags.c_contiguous for x in flat.values() if isinstance(x, np.ndarray))
    return restore(type(state), hdf5.load(path))


def assert_same_bits(case, settings, checkpoint):
    unbroken, broken = Loop(case, settings), Loop(case, settings, checkpoint)
    ends = [loop.run() for loop in (broken, unbroken)]
    kept = [{"estimator": end.estimator and flatten(end.estimator)} for end in ends]
    np.testing.assert_equal(vars(ends[0]) | kept[0], vars(ends[1]) | kept[1])
    np.testing.assert_equal(*([*map(flatten, loop.states)] for loop in (broken, unbroken)))
    return unbroken.states


def assert_cubic(draws):
    """To four standard errors."""
    covariance = np.linalg.inv(np.eye(4) + CUBIC.T @ CUBIC / 0.01)
    offsets = draws.reshape(-1, 4) - covariance @ CUBIC.T @ LINEAR[2] / 0.01
    white = np.linalg.solve(np.linalg.cholesky(covariance), offsets.T)
    assert np.abs(white.mean(axis=1)).max() < 4 / len(offsets) ** 0.5
    assert np.abs(white.std(axis=1) - 1).max() < 4 / len(offsets) ** 0.5


@pytest.fixture
def short_steps(monkeypatch):
    """So that small problems stop within a fit, a tempering stage and a thinning interval."""
    monkeypatch.setattr(process, "TUNING_WORK_PER_STEP", 50_000)
    monkeypatch.setattr(surrogate, "WORK_PER_STEP", 6 * 10**7)
    monkeypatch.setattr(chains, "DIAGNOSED_PER_STEP", 1)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in COSTLY)) for name in METHODS]
)
@pytest.mark.parametrize(
    "case",
    [pytest.param(LINEAR, marks=pytest.mark.exhaustive), FAILING],
    ids=["linear", "failing"],
)
def test_a_restart_at_every_step_gives_the_same_bits(tmp_path, name, case):
    assert_same_bits(case, METHODS[name], tmp_path / "state.h5")


@pytest.mark.slow
@pytest.mark.usefixtures("short_steps")
@pytest.mark.parametrize("name", KALMAN)
@pytest.mark.parametrize("case", [JUMPY, NOISY], ids=["jumpy", "noisy"])
def test_restarts_within_fits_and_chains_give_the_same_bits(tmp_path, name, case):
    states = assert_same_bits(case, {"name": name, "ensemble": 60}, tmp_path / "state.h5")
    if name == "ces":
        last = states[-1].patches[0].training
        assert last.is_stiff if case is JUMPY else last.scatter_refits
        assert any(state.patches[0].training.losses for state in states)
        assert any(
            state.sampler.chains and len(state.sampler.chains.segments) > 1 for state in states
        )


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"rule": "pce"}, {"design": "static"}], ids=str)
def test_restarts_within_a_designs_fits_and_search_give_the_same_bits(
    tmp_path, monkeypatch, settings
):
    monkeypatch.setattr(process, "TUNING_WORK_PER_STEP", 5000)
    monkeypatch.setattr(surrogate, "WORK_PER_STEP", 1)
    monkeypatch.setattr(ascent, "STEPS", 5)
    settings = {"name": "boed", "simulations": 24, "batch": 12, "draws": 100} | settings
    fits = [state.fits for state in assert_same_bits(TWO_ROOTS, settings, tmp_path / "state.h5")]
    assert any(each and each.patch.training.losses for each in fits)
    assert any(each and each.search and each.search.sweeps_left for each in fits)


@pytest.mark.usefixtures("short_steps")
def test_restarts_among_several_modes_give_the_same_bits(tmp_path):
    states = assert_same_bits(TWO_ROOTS, {}, tmp_path / "state.h5")
    assert any(len(state.patches[0].branches) == 2 for state in states)
    assert len(states[-1].patches) == 2


def test_the_size_of_the_steps_does_not_change_the_result(monkeypatch):
    usual, short = Loop(NOISY, {}), Loop(NOISY, {})
    expected = usual.run()
    monkeypatch.setattr(process, "TUNING_WORK_PER_STEP", 1)
    monkeypatch.setattr(surrogate, "WORK_PER_STEP", 1)
    np.testing.assert_equal(vars(short.run()), vars(expected))
    assert any(
        state.sampler.tempering and state.sampler.tempering.sweeps_left for state in short.states
    )


@pytest.mark.usefixtures("short_steps")
def test_many_draws_take_many_steps_and_few_segments():
    loop = Loop(LINEAR, {"draws": 32_000})
    assert_cubic(loop.run().draws)
    steps = [state.sampler.chains for state in loop.states if state.sampler.chains]
    assert np.diff([each.sweeps for each in steps]).max() <= 20
    assert len(steps) > 32_000 / chains.MOST_CHAINS / 20
    assert max(len(each.segments) for each in steps) <= np.log2(len(steps)) + 1
    assert [len(each.r_hat) for each in steps[-4:]] == [1, 2, 3, 4]


def test_a_run_goes_on_from_the_state_that_proposed_its_last_batch():
    loop = Loop(LINEAR, {})
    loop.run()
    proposer = [state for state in loop.states if state.ensemble is not None][-1]
    assert not any(
        key.startswith(("sampler.chains.", "patches.0.branches.0")) for key in flatten(proposer)
    )
    longer = replace(loop, settings={"iterations": 6, "draws": 2000})
    assert_cubic(longer.run(proposer).draws)
    assert len(longer.batches) == 6


def test_a_huge_ensemble_is_placed_by_fewer_particles_and_runs(monkeypatch):
    monkeypatch.setattr(tempering, "MOST_PARTICLES", 500)
    monkeypatch.setattr(surrogate, "WORK_PER_STEP", 1)
    monkeypatch.setattr(selection, "MOST_CANDIDATES", 1000)
    loop = Loop(LINEAR, {"ensemble": 3000, "draws": 2000})
    assert_cubic(loop.run().draws)
    branches = [branch for state in loop.states for branch in state.patches[0].branches]
    assert max(len(branch.walkers) for branch in branches) == 500
    theta = loop.batches[-1].theta
    assert len(np.unique(theta, axis=0)) == 3000
    widened = np.linalg.inv(0.65 * np.eye(4) + 0.25 * CUBIC.T @ CUBIC / 0.01)
    assert theta.var(axis=0) == pytest.approx(np.diag(widened), rel=4 * (2 / 500) ** 0.5)


@dataclass(frozen=True)
class Inner:
    values: np.ndarray
    limits: tuple[float, float] = (0.1, np.inf)


@dataclass(frozen=True)
class Outer:
    present: Inner | None
    absent: Inner | None
    several: tuple[Inner, ...]
    flag: bool
    cache: object = field(default=None, metadata=DERIVED)


def test_a_nested_state_comes_back_in_its_memory_order_and_without_its_cache(tmp_path):
    fortran = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    state = Outer(Inner(fortran), None, (Inner(np.empty((0, 2))),) * 2, np.True_, cache=print)
    back = round_trip(state, tmp_path / "state.h5")
    np.testing.assert_equal(flatten(back), flatten(state))
    assert back.present.values.strides == fortran.strides
    assert (back.present.limits, back.absent, back.cache) == ((0.1, np.inf), None, None)
