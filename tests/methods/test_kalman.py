"""eki, eks and uki: one contract, against posteriors that are known exactly."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np
import pytest
import xarray
from closed_forms import CUBIC_VALUES, cubic_job
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import calibrated, draws_of, run_command
from threadpoolctl import threadpool_limits
from user_models import CUBIC, LONG

import hpcal
from hpcal.covariance import Covariance
from hpcal.job.method import MethodSettings
from hpcal.methods import Conclusion, Observed, Problem, Runs, eks, kalman
from hpcal.methods.kalman.approximation import SAMPLING_ERROR
from hpcal.priors import Marginal, Normal, Prior, Uniform
from hpcal.text.results import summary_text

NORMAL, UNIFORM = Marginal(Normal(0, 1)), Marginal(Uniform(0, 1))
SOUND = {"eki": "best_fit", "eks": "gaussian", "uki": "gaussian"}

every_method = pytest.mark.parametrize("name", SOUND)
samplers = pytest.mark.parametrize("name", ["eks", "uki"])


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


def linear(design):
    """Models here take a whole batch."""
    return lambda theta, rng: theta @ design.T


cubic = linear(CUBIC)


def flaky(theta, rng):
    return np.where(rng.random((len(theta), 1)) < 0.2, np.nan, cubic(theta, rng))


def first_fails(theta, rng):
    return np.r_[np.full((1, 5), np.nan), cubic(theta[1:], rng)]


def noisy(theta, rng):
    return rng.normal(cubic(theta, rng), 0.1)


@dataclass
class Result:
    conclusion: Conclusion
    state: kalman.State
    batches: list

    @property
    def verdict(self):
        return self.conclusion.verdict

    @property
    def warnings(self):
        return " ".join(self.conclusion.warnings)

    @property
    def draws(self):
        return np.concatenate(self.conclusion.draws)

    @property
    def centre(self):
        return self.conclusion.by_parameter.get("best_fit", self.draws.mean(axis=0))


def problem_of(name, priors, values, noise_sd, **options):
    values = np.asarray(values, float)
    noise = Covariance(np.full(len(values), noise_sd**2))
    observed = Observed([f"y{i}" for i in range(len(values))], values, noise, values)
    prior = Prior({f"x{i}": marginal for i, marginal in enumerate(priors)})
    return Problem(prior, observed, MethodSettings(name=name, **options).plan(len(priors)))


def simulated(model, theta, rng):
    outputs = model(theta, rng)
    return Runs(theta, outputs, np.isfinite(outputs).all(axis=1))


def run(
    name, model=cubic, priors=(NORMAL,) * 4, values=CUBIC_VALUES, noise_sd=0.1, seed=0, **options
):
    method, rng = import_module(f"hpcal.methods.{name}"), np.random.default_rng(seed)
    problem = problem_of(name, priors, values, noise_sd, **options)
    state, batches = method.start(problem, rng), []
    while (theta := method.propose(problem, state)) is not None:
        batches.append(simulated(model, theta, rng))
        assert len(theta) == problem.plan.ensemble
        floored = problem.with_noise_floor(batches[0])
        state = method.update(floored, state, batches, rng)
    return Result(method.conclude(floored, state, batches, rng), state, batches)


def exact(design=CUBIC, values=CUBIC_VALUES, noise_sd=0.1):
    """The posterior's mean, and a matrix that whitens it."""
    stacked = np.r_[design / noise_sd, np.eye(design.shape[1])]
    basis, root = np.linalg.qr(stacked)
    return np.linalg.solve(root, values / noise_sd @ basis[: len(values)]), root.T


def assert_posterior(draws, posterior=None, within=1e-3):
    """In every direction, so the covariance counts in full."""
    mean, whitening = posterior or exact()
    white = (draws - mean) @ whitening
    assert np.linalg.norm(white.mean(axis=0)) < within
    assert np.abs(np.linalg.eigvalsh(np.atleast_2d(np.cov(white.T))) ** 0.5 - 1).max() < within


@every_method
def test_a_linear_model_gives_the_closed_form_for_every_seed(name):
    for seed in range(10):
        result = run(name, seed=seed)
        assert (result.verdict, result.state.converged) == (SOUND[name], True)
        assert result.conclusion.diagnostics["iterations"] == len(result.batches) <= 5
        assert_posterior(result.draws)
    with pytest.raises(AssertionError):
        assert_posterior(result.draws, exact(noise_sd=0.101))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    name=st.sampled_from(list(SOUND)),
    parameters=st.integers(1, 8),
    outputs=st.integers(1, 30),
    spare=st.integers(4, 30),
    digits=st.integers(-1, 6),
    seed=st.integers(0, 2**32),
)
def test_random_linear_problems_give_the_closed_form(
    name, parameters, outputs, spare, digits, seed
):
    rng, noise_sd = np.random.default_rng(seed), 10.0**-digits
    design = rng.standard_normal((outputs, parameters)) * 10 ** rng.uniform(-2, 1, parameters)
    values = design @ rng.standard_normal(parameters) + noise_sd * rng.standard_normal(outputs)
    priors, size = [NORMAL] * parameters, 2 * parameters + spare
    result = run(name, linear(design), priors, values, noise_sd, seed, ensemble=size)
    assert result.state.converged
    assert_posterior(result.draws, exact(design, values, noise_sd), within=0.01)


@every_method
@pytest.mark.parametrize("size", [9, 100])
def test_members_that_fail_at_random_change_nothing(name, size):
    result = run(name, flaky, ensemble=size, iterations=10)
    assert not Runs.joined(result.batches).sound.all()
    assert result.verdict == SOUND[name]
    assert_posterior(result.draws)


@every_method
@pytest.mark.parametrize("value", [0.0, 0.7])
def test_nothing_lies_where_the_model_fails(name, value):
    result = run(name, lambda x, rng: np.where(x < 0, x, np.nan), [NORMAL], [value], 0.5)
    assert all(batch.sound.mean() > 1 / 3 for batch in result.batches)  # or the job would end
    if name == "eki":
        assert -0.1 < result.centre[0] < 1e-9
        return
    mean, sd = 0.8 * value, 0.2**0.5
    truncated = stats.truncnorm(-np.inf, -mean / sd, mean, sd)
    assert np.mean(result.draws > 0) < 0.02
    assert stats.kstest(result.draws[:, 0], truncated.cdf).statistic < 0.04


@every_method
def test_units_offsets_constants_and_absurd_runs_change_nothing(name):
    units, offset = np.array([1e-4, 1e9, 1, 1]), np.array([1e9, 0, 0, 0, 0])

    def awkward(theta, rng):
        outputs = np.c_[cubic(theta / units, rng) + offset, np.full(len(theta), 7.0)]
        outputs[3] = 1e12
        return outputs

    priors = [Marginal(Normal(0, unit)) for unit in units]
    result = run(name, awkward, priors, np.r_[CUBIC_VALUES + offset, 7])
    assert result.verdict == SOUND[name]
    assert_posterior(result.draws / units)


@every_method
def test_a_noise_of_1e_8_is_reached(name):
    values = CUBIC @ [0.9, -0.5, -0.1, 0.3]
    result = run(name, values=values, noise_sd=1e-8)
    assert result.verdict == SOUND[name]
    assert len(result.batches) <= 10
    assert_posterior(result.draws, exact(values=values, noise_sd=1e-8))


@every_method
@pytest.mark.parametrize("size", [9, 40])
def test_three_steps_of_a_first_stage_reach_a_narrow_posterior(name, size):
    method, rng = import_module(f"hpcal.methods.{name}"), np.random.default_rng(0)
    values = CUBIC @ [0.9, -0.5, -0.1, 0.3]
    problem = problem_of(name, [NORMAL] * 4, values, 1e-8, ensemble=size)
    states = [method.start(problem, rng)]
    for steps_left in 3, 2, 1, 0:
        batch = simulated(cubic, states[-1].ensemble, rng)
        states.append(method.step(problem, states[-1], [batch], steps_left, rng))
    mean, whitening = exact(values=values, noise_sd=1e-8)
    assert 0.5 < np.sqrt(np.mean(((states[3].ensemble - mean) @ whitening) ** 2)) < 2
    assert (states[1].converged, states[4].converged) == (False, True)


@every_method
def test_a_model_that_ignores_its_parameters_is_reported(name):
    with pytest.raises(hpcal.HpcalError, match="ignores its parameters"):
        run(name, lambda theta, rng: np.ones((len(theta), 5)))
    noise = run(name, lambda theta, rng: rng.standard_normal((len(theta), 1)), [NORMAL], [0], 0)
    assert "no trend with any parameter" in noise.warnings


@every_method
def test_a_model_without_a_slope_is_doubted_and_gets_fresh_points(name):
    result = run(name, lambda x, rng: x**2, [NORMAL] * 2, [1, 1], 0.1)
    assert result.verdict == "unreliable"
    assert np.linalg.norm(result.state.ensemble - result.batches[-1].theta, axis=1).mean() > 0.8


@samplers
def test_a_curved_posterior_is_unreliable(name):
    result = run(name, lambda z, rng: z[:, 1:] + z[:, :1] ** 2, [NORMAL] * 2, [1], 0.3)
    assert result.verdict == "unreliable"
    assert "far from linear" in result.warnings


@every_method
def test_a_run_that_is_cut_short_says_so(name):
    result = run(name, iterations=1)
    assert not result.state.converged
    assert ("still moving" if name == "eki" else "never became stationary") in result.warnings
    assert result.verdict == ("best_fit" if name == "eki" else "unreliable")


@every_method
def test_a_model_that_cannot_fit_gets_the_misfit_verdict(name):
    values = LONG @ [0.3, -1] + 0.1 * np.random.default_rng(0).standard_normal(600)
    values[123] += 1.5
    result = run(name, linear(LONG), [NORMAL] * 2, values)
    assert result.verdict == "misfit"
    assert result.conclusion.diagnostics["outputs_at_fault"][0]["name"] == "y123"
    assert run(name, lambda x, rng: x, [UNIFORM], [3], 0.01).verdict == "misfit"


@samplers
def test_noise_that_the_model_draws_is_counted_once(name):
    result = run(name, noisy, noise_sd=0)
    assert result.verdict == "gaussian"
    # Five outputs' noise and slopes come from n runs: the sds are known to about √(5/n).
    runs = result.conclusion.diagnostics["pooled_runs"]
    assert runs > 200
    assert_posterior(result.draws, within=3 * (5 / runs) ** 0.5)


@samplers
def test_a_noisy_model_concludes_with_as_many_runs_as_it_waited_for(name):
    for seed in range(30):
        diagnostics = run(name, noisy, noise_sd=0, seed=seed).conclusion.diagnostics
        assert (5 / diagnostics["pooled_runs"]) ** 0.5 < SAMPLING_ERROR


@every_method
def test_a_small_ensemble_does_not_take_noise_for_information(name):
    """Thirteen runs leave six degrees of freedom for the scatter of thirty outputs."""
    rng = np.random.default_rng(0)
    design = rng.standard_normal((30, 6))
    values = rng.normal(design @ rng.standard_normal(6), 0.2)

    def model(theta, rng):
        return rng.normal(theta @ design.T, 0.2)

    result = run(name, model, [NORMAL] * 6, values, 0, ensemble=13, iterations=10)
    _, whitening = exact(design, values, 0.2)
    assert (result.draws @ whitening).std(axis=0).min() > 0.5


@every_method
def test_a_parameter_that_only_sets_the_noise_stays_in_its_prior(name):
    def spreading(theta, rng):
        return rng.normal(theta[:, :1], np.exp(theta[:, 1:]), (len(theta), 20))

    values = np.random.default_rng(0).normal(0.4, 1, 20)
    for seed in range(3):
        result = run(name, spreading, [NORMAL] * 2, values, 0, seed)
        assert abs(result.centre[1]) < 2
        assert abs(result.centre[0] - values.mean()) < 2 * result.draws[:, 0].std()
        assert name == "eki" or "noise changes with the parameters" in result.warnings


@every_method
def test_a_model_of_wide_plateaus_is_not_said_to_ignore_its_parameters(name):
    result = run(name, lambda x, rng: np.floor(10 * x) / 10, [NORMAL], [0.4], 1e-3, ensemble=8)
    assert 0.4 <= result.centre[0] <= 0.5


@samplers
@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (Marginal(Uniform(0.4, 3)), stats.uniform(0.4, 2.6)),
        (Marginal(Normal(0, 1), logarithmic=True), stats.lognorm(1)),
    ],
)
@pytest.mark.parametrize("value", [0.5, 1.5])
def test_bounded_and_log_priors_are_not_overconfident(name, prior, distribution, value):
    grid = np.linspace(0, 4, 4001)
    weights = distribution.pdf(grid) * stats.norm(value, 0.3).pdf(grid)
    mean, sd = np.average(grid, weights=weights), np.cov(grid, aweights=weights, ddof=0) ** 0.5
    result = run(name, lambda x, rng: x, [prior], [value], 0.3)
    assert result.verdict == "gaussian"
    assert abs(result.centre[0] - mean) < 0.5 * result.draws.std()
    assert 0.85 < result.draws.std() / sd < 2


@every_method
def test_24_bounded_parameters_end_within_their_bounds(name):
    rng = np.random.default_rng(0)
    design, truth = rng.standard_normal((60, 24)), rng.uniform(0.2, 0.8, 24)
    values = design @ truth + 0.02 * rng.standard_normal(60)
    result = run(name, linear(design), [UNIFORM] * 24, values, 0.02)
    assert result.verdict == SOUND[name]
    assert 0 < result.draws.min() < result.draws.max() < 1
    # The bounds are dozens of sds away, so the posterior is that of least squares.
    basis, root = np.linalg.qr(design)
    mean = np.linalg.solve(root, values @ basis)
    assert (np.abs(result.centre - mean) < 0.02 * np.linalg.norm(np.linalg.inv(root), axis=1)).all()
    if name != "eki":
        assert_posterior(result.draws, (mean, root.T / 0.02), within=0.15)


def test_aldi_keeps_a_small_ensemble_as_wide_as_the_posterior(monkeypatch):
    def variance():
        rng, (mean, whitening) = np.random.default_rng(0), exact()
        problem = problem_of("eks", [NORMAL] * 4, CUBIC_VALUES, 0.1, ensemble=10)
        states = [eks.start(problem, rng)]
        for _ in range(400):
            batch = simulated(cubic, states[-1].ensemble, rng)
            states.append(eks.step(problem, states[-1], [batch], 0, rng))
        return np.mean([((state.ensemble - mean) @ whitening) ** 2 for state in states[20:]])

    assert variance() == pytest.approx(1, abs=0.1)
    monkeypatch.setattr(eks, "finite_size_drift", np.zeros_like)
    assert variance() < 0.8


@pytest.mark.parametrize("size", [2, 4])
def test_eks_with_fewer_members_than_parameters_is_unreliable(size):
    result = run("eks", ensemble=size)
    assert result.verdict == "unreliable"
    assert "too small to span" in result.warnings
    assert np.isfinite(result.draws).all()


@pytest.mark.parametrize("size", [3, 100])
@pytest.mark.parametrize("bend", [0, 0.3])
def test_the_steps_of_eki_sum_to_one(bend, size):
    result = run("eki", lambda x, rng: cubic(x + bend * np.sin(x), rng), ensemble=size)
    steps = result.conclusion.diagnostics["step_sizes"]
    assert result.state.converged
    assert len(steps) == len(result.batches) < 30
    assert min(steps) >= 0
    assert sum(steps) == pytest.approx(1)


def small_ensemble_error(is_banded, **options):
    """With 50 parameters: the distance from the exact best fit, as a share of its length."""
    rng, apart = np.random.default_rng(0), np.subtract.outer(np.arange(50), np.arange(50))
    design = np.exp(-(apart**2) / 2) if is_banded else rng.standard_normal((50, 50)) / 7
    values = design @ rng.standard_normal(50) + 0.1 * rng.standard_normal(50)
    result = run("eki", linear(design), [NORMAL] * 50, values, **options)
    best, _ = exact(design, values)
    return np.linalg.norm(result.centre - best) / np.linalg.norm(best)


@pytest.mark.parametrize("is_banded", [True, False])
def test_inflation_takes_a_small_ensemble_out_of_its_span(is_banded):
    sizes = {"ensemble": 10, "iterations": 10}
    assert small_ensemble_error(is_banded, **sizes) < 0.01
    assert small_ensemble_error(is_banded, **sizes, localisation=False, inflation=False) > 0.8


@pytest.mark.parametrize(("is_banded", "most"), [(True, 0.5), (False, 1.2)])
def test_localisation_helps_a_local_model_and_spares_a_dense_one(is_banded, most):
    sizes = {"ensemble": 10, "iterations": 5}
    without = small_ensemble_error(is_banded, **sizes, localisation=False)
    assert small_ensemble_error(is_banded, **sizes) < most * without


@pytest.mark.parametrize(
    ("model", "noise_sd", "size"),
    [(cubic, 0.1, 2), (first_fails, 0.1, 4), (noisy, 0, 4)],
    ids=["two members", "failing", "noisy"],
)
def test_eki_finds_the_fit_with_fewer_members_than_parameters(model, noise_sd, size):
    mean, whitening = exact()
    result = run("eki", model, noise_sd=noise_sd, ensemble=size)
    assert np.linalg.norm((result.centre - mean) @ whitening) < 3.1  # the posterior's 95% region


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"name": "eks", "ensemble": 1}, "greater than or equal to 2"),
        ({"name": "uki", "ensemble": 8}, "uki needs an ensemble of at least 9"),
        ({"start": "uki", "ensemble": 8}, "ces with start = uki needs an ensemble of at least 9"),
        ({"name": "eki", "start": "eks"}, "start is a setting of ces, .* is eki"),
        ({"name": "uki", "kernel": "rbf"}, "kernel is a setting of ces"),
        ({"name": "eks", "classic": False}, "classic is a setting of ces"),
        ({"name": "eks", "localisation": True}, "localisation is a setting of eki"),
        ({"inflation": True}, "inflation is a setting of eki"),
        ({"train_on": 2}, "train_on needs classic = true"),
        ({"classic": True, "start": "eks"}, "classic = true starts with eki"),
    ],
)
def test_settings_that_do_not_suit_the_method_are_refused(tmp_path, method, message):
    with pytest.raises(hpcal.BadInput, match=message):
        calibrated(cubic_job(**method), tmp_path)


@every_method
@pytest.mark.parametrize("budget", [30, 200, 5000])
def test_sizes_keep_to_the_budget(name, budget):
    assert budget / 2 < MethodSettings(name=name, simulations=budget).plan(4).simulations <= budget
    assert run(name, simulations=budget).centre == pytest.approx(exact()[0], abs=1e-6)


@every_method
def test_a_job_is_labelled_and_extended_only_until_it_converges(tmp_path, name):
    assert not calibrated(cubic_job(name=name, iterations=1), tmp_path).diagnostics["converged"]
    result = calibrated(cubic_job(name=name, iterations=10), tmp_path)
    assert (result.verdict, result.diagnostics["converged"]) == (SOUND[name], True)
    assert result.status.simulations == 40 * result.diagnostics["iterations"] < 400
    assert_posterior(draws_of(result))
    if name == "eki":
        assert "not a posterior" in result.status.warnings[0]
        best = [{"best_fit": pytest.approx(x, 1e-6)} for x in exact()[0]]
        assert list(result.parameters.values()) == best
    else:
        assert summary_text(result).startswith("Verdict: Gaussian approximation")
        posterior = xarray.load_dataset(tmp_path / "run" / "posterior.nc", group="posterior")
        assert dict(posterior.sizes) == {"chain": 4, "draw": 1000}

    longer = calibrated(cubic_job(name=name, iterations=20), tmp_path)
    assert (longer.status.state, longer.verdict) == ("finished", result.verdict)
    assert longer.status.simulations == result.status.simulations
    assert_posterior(draws_of(longer))


def test_the_methods_import_neither_torch_nor_scipy_stats():
    code = "import sys; from hpcal.methods import eki, eks, uki; print(*sys.modules)"
    assert not {"torch", "scipy.stats"} & set(run_command(python=code).stdout.split())
