"""The neural methods against posteriors that are known exactly.

A posterior is learned from about 1,000 runs, of which some hundreds are near the observations.
That gives a whitened moment to about 0.05, so `CLOSE` is four standard errors.
"""

import numpy as np
import pytest
import torch
from closed_forms import (
    CUBIC_VALUES,
    assert_cubic,
    assert_gaussian,
    awkward_cubic_job,
    banana_case,
    correlated_case,
    cubic_job,
    long_case,
    narrow_case,
    rough_case,
)
from scipy import stats
from support import STANDARD_NORMAL, calibrated, draws_of, python_job, tiered
from user_models import LINE, noisy_line, red_noise, two_sums

import hpcal
from hpcal.methods.neural import fitting

CLOSE = 0.2
UNIT = {"prior": "uniform", "lower": 0, "upper": 1}
MEMORY = {"prior": "uniform", "lower": -0.9, "upper": 0.9}
METHODS = {
    "npe": {"name": "npe"},
    "maf": {"name": "npe", "estimator": "maf"},
    "mdn": {"name": "npe", "estimator": "mdn"},
    "snpe": {"name": "snpe"},
    "truncated": {"name": "snpe", "proposal": "truncated"},
    "hybrid": {"name": "snpe", "start": "eki"},
    "one round after eki": {"name": "npe", "start": "eki"},
    "nle": {"name": "nle"},
    "nre": {"name": "nre"},
}


def methods(*tiers):
    return pytest.mark.parametrize("method", tiered(*tiers))


def every_loss(*slow):
    others = [name for name in ("snpe", "truncated", "hybrid", "nle", "nre") if name not in slow]
    return methods(["npe"], slow, others)


def learned(job, method, folder, simulations=1000):
    return calibrated(job | {"method": METHODS[method] | {"simulations": simulations}}, folder)


@methods(
    ["npe", "maf", "mdn", "snpe"], ["truncated", "hybrid", "one round after eki", "nle", "nre"]
)
def test_a_linear_model_gives_the_closed_form_and_nothing_else(
    tmp_path, method, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    result = learned(cubic_job(), method, tmp_path)
    assert (result.verdict, result.status.simulations) == ("ok", 1000)
    assert_cubic(draws_of(result), within=CLOSE)
    with pytest.raises(AssertionError):
        assert_cubic(draws_of(result), noise_sd=0.14, within=CLOSE)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert not any(capsys.readouterr())


@every_loss("nle")
@pytest.mark.parametrize("model", ["flaky_cubic", "wild_cubic"])
def test_failed_and_absurd_runs_leave_the_posterior_alone(tmp_path, method, model):
    assert_cubic(draws_of(learned(cubic_job(model), method, tmp_path)), within=CLOSE)


@every_loss("hybrid")
def test_no_posterior_lies_where_the_model_fails(tmp_path, method):
    observations = {"values": [0.0], "noise_sd": 0.5}
    job = python_job("fails_above_zero", {"x": STANDARD_NORMAL}, observations)
    x, exact = draws_of(learned(job, method, tmp_path)), stats.halfnorm(scale=0.2**0.5)
    assert np.mean(x > 0) < 0.02
    assert_gaussian(x, -exact.mean(), np.array([[exact.var()]]), within=CLOSE)


@every_loss("nre")
def test_units_offsets_and_constant_outputs_change_nothing(tmp_path, method):
    job, units = awkward_cubic_job()
    assert_cubic(draws_of(learned(job, method, tmp_path)) * units, within=CLOSE)


@every_loss("snpe")
def test_a_posterior_far_narrower_than_the_prior_is_found(tmp_path, method):
    job, exact = narrow_case()
    assert_gaussian(draws_of(learned(job, method, tmp_path)), *exact, within=CLOSE)


@every_loss("truncated")
def test_correlated_noise_and_discrepancy_add_up(tmp_path, method):
    job, exact = correlated_case()
    assert_gaussian(draws_of(learned(job, method, tmp_path)), *exact, within=CLOSE)


@methods(["npe"], ["nle"], ["snpe"])
def test_noise_that_the_model_draws_is_counted_once(tmp_path, method):
    job = cubic_job("noisy_cubic")
    del job["observations"]["noise_sd"]
    assert_cubic(draws_of(learned(job, method, tmp_path, 3000)), within=CLOSE)


def noisy_line_job():
    """With its exact posterior, which is far from the priors' bounds."""
    values = noisy_line({"x": 1, "y": -1}, np.random.default_rng(0))
    priors = dict.fromkeys("xy", UNIT | {"lower": -3, "upper": 3})
    exact = np.linalg.lstsq(LINE, values)[0], 0.5**2 * np.linalg.inv(LINE.T @ LINE)
    return python_job("noisy_line", priors, {"values": values}), *exact


@pytest.mark.slow
@pytest.mark.parametrize(("method", "runs"), [("npe", 50), ("nre", 70), ("snpe", 280)])
def test_fewer_runs_than_noisy_outputs_give_a_wide_posterior(tmp_path, method, runs):
    job, mean, covariance = noisy_line_job()
    draws = draws_of(learned(job, method, tmp_path, runs))
    assert np.all(draws.std(axis=0) > np.diag(covariance) ** 0.5 * (1 - CLOSE))
    assert np.all(np.abs(draws.mean(axis=0) - mean) < 3 * draws.std(axis=0))


@pytest.mark.slow
def test_outputs_of_pure_noise_do_not_drown_the_others(tmp_path):
    job, *exact = noisy_line_job()
    # Three times √(features/runs in a later round).
    assert_gaussian(draws_of(learned(job, "snpe", tmp_path, 2000)), *exact, within=0.45)


@methods([], ["nle"], ["npe", "snpe"])
def test_counts_give_the_conjugate_posterior(tmp_path, method):
    priors = {"rate": {"prior": "loguniform", "lower": 0.01, "upper": 100}}
    job = python_job("counts", priors, {"values": [0, 1, 0, 2, 0]})
    rate = draws_of(learned(job, method, tmp_path, 4000))[:, 0]
    assert stats.kstest(rate, stats.gamma(3, scale=1 / 5).cdf).statistic < 0.12  # 0.3 sds


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "runs"),
    [("npe", 1000), ("snpe", 200), ("hybrid", 1000)],
)
def test_a_model_that_fails_on_most_of_the_prior_is_calibrated(tmp_path, method, runs):
    priors = {"x": STANDARD_NORMAL | {"mean": 0.7}}
    job = python_job("fails_above_zero", priors, {"values": [-0.1], "noise_sd": 0.1})
    result = learned(job, method, tmp_path, runs)
    low, middle, high = np.quantile(draws_of(result), [0.05, 0.5, 0.95])
    assert result.status.simulations == runs
    assert low < -0.11 < high < 0.1  # the exact median
    assert middle == pytest.approx(-0.11, abs=0.08)  # the exact sd


@pytest.mark.parametrize("observations", [{"values": [1, -2, 0.5]}, {"truth": {"x": 0}}])
def test_noise_that_vanishes_in_one_place_is_still_noise(tmp_path, observations):
    job = python_job("quiet_at_zero", {"x": STANDARD_NORMAL}, observations)
    assert learned(job, "npe", tmp_path, 100).status.simulations == 100


def test_noise_that_carries_an_observation_past_a_bound_is_no_misfit(tmp_path):
    job = python_job("identity", {"x": UNIT}, {"values": [1.025], "noise_sd": 0.01})
    trained = hpcal.TrainedRun(learned(job, "npe", tmp_path, 2000).status.run)
    assert [trained.infer([x]).verdict for x in (-0.025, 1.025, 1.1)] == ["ok", "ok", "misfit"]


@methods(["npe"], ["nre"], ["snpe"])
def test_a_series_shorter_than_a_window_needs_no_learned_summary(tmp_path, method):
    job = cubic_job() | {"summary": {"kind": "learned"}}
    assert_cubic(draws_of(learned(job, method, tmp_path)), within=CLOSE)


@methods(["npe"], ["snpe"], ["hybrid"])
def test_roughness_counts_with_its_full_covariance(tmp_path, method):
    job, exact = rough_case()
    # Three times √(outputs/runs).
    assert_gaussian(draws_of(learned(job, method, tmp_path, 2000)), *exact, within=0.3)


@methods(["npe"], ["nle"], ["snpe"])
def test_600_outputs_are_reduced_without_loss(tmp_path, method):
    job, exact = long_case()
    assert_gaussian(draws_of(learned(job, method, tmp_path)), *exact, within=CLOSE)


@methods(["npe"], ["hybrid", "truncated"], ["snpe", "one round after eki", "nle", "nre"])
def test_the_posterior_is_for_the_prior_that_was_written(tmp_path, method):
    prior = {"prior": "loguniform", "lower": 0.01, "upper": 10}
    job = python_job("identity", {"x": prior}, {"values": [0.5], "noise_sd": 0.3})
    grid = np.linspace(0, 3, 30_001)
    mass = np.cumsum(stats.loguniform(0.01, 10).pdf(grid) * stats.norm(0.5, 0.3).pdf(grid))
    x = draws_of(learned(job, method, tmp_path, 2000))[:, 0]
    # A shift of CLOSE sds moves a normal distribution function by 0.08.
    assert stats.kstest(x, lambda at: np.interp(at, grid, mass / mass[-1])).statistic < 0.08


@methods(["npe"], ["mdn", "nre"], ["snpe", "hybrid", "nle"])
def test_a_curved_posterior_matches_quadrature(tmp_path, method):
    job, (mean, covariance) = banana_case()
    draws = draws_of(learned(job, method, tmp_path, 2000))
    assert_gaussian(draws, mean, covariance, within=CLOSE)
    across = stats.median_abs_deviation(draws[:, 1] + draws[:, 0] ** 2, scale="normal")
    assert across == pytest.approx(0.1, rel=CLOSE)


@methods([], ["snpe"], ["hybrid", "nle"])
def test_both_roots_of_a_square_are_found_and_reported(tmp_path, method):
    job = python_job("square", {"x": STANDARD_NORMAL}, {"values": [2], "noise_sd": 0.05})
    result = learned(job, method, tmp_path)
    x = draws_of(result)[:, 0]
    assert np.mean(x > 0) == pytest.approx(0.5, abs=0.1)
    width = stats.median_abs_deviation(np.abs(x), scale="normal")
    assert width == pytest.approx(0.05 / 8**0.5, rel=CLOSE)
    assert "2 separate modes" in result.status.warnings[0]


@methods([], ["truncated"], ["snpe", "nle"])
def test_later_rounds_end_among_24_bounded_parameters(tmp_path, method):
    priors = {f"x{i}": UNIT for i in range(24)}
    values = np.array([2.3, 11])
    job = python_job("two_sums", priors, {"values": values, "noise_sd": 0.1})
    draws = draws_of(learned(job, method, tmp_path))
    sums = np.array([two_sums(dict(enumerate(row)), None) for row in draws])
    assert np.all((draws > 0) & (draws < 1))
    assert np.all(np.abs(sums.mean(axis=0) - values) < sums.std(axis=0))
    assert np.all(sums.std(axis=0) > 0.1 * (1 - CLOSE))


@pytest.mark.slow
def test_the_runs_of_eki_never_enter_the_plain_loss(tmp_path, monkeypatch):
    tables = []

    def examples_for(problem, table, *rest, original=fitting.examples_for):
        examples = original(problem, table, *rest)
        pairs = examples.pairs(np.arange(len(table.z)), np.random.default_rng(0))
        tables.append((table.places, np.broadcast_to(pairs.is_plain, len(table.z))))
        return examples

    monkeypatch.setattr(fitting, "examples_for", examples_for)
    for proposal in "atomic", "truncated":
        sizes = {"ensemble": 50, "iterations": 2, "simulations": 300, "rounds": 1}
        method = METHODS["hybrid"] | sizes | {"proposal": proposal}
        result = calibrated(cubic_job() | {"method": method}, tmp_path / proposal)
        places, is_plain = tables.pop()
        assert places[is_plain].tolist() == list(range(100, 300))
        assert np.any(places < 100) == (proposal == "atomic")
        assert "around the ensemble of eki" in result.status.warnings[0]


@methods(["npe"], ["snpe"], ["hybrid", "nle", "nre"])
def test_an_observation_unlike_any_run_is_a_misfit(tmp_path, method):
    job = cubic_job()
    job["observations"]["values"] = CUBIC_VALUES + 0.3 * np.array([1, -4, 6, -4, 1])  # no cubic
    result = learned(job, method, tmp_path)
    assert result.verdict == "misfit"
    assert "unlike anything simulated" in " ".join(result.status.warnings)


@methods(["npe", "snpe", "hybrid", "nle", "nre"])
def test_a_model_that_ignores_its_parameters_is_reported(tmp_path, method):
    job = python_job("constant", {"x": STANDARD_NORMAL}, {"values": [1, 2], "noise_sd": 0.1})
    with pytest.raises(hpcal.HpcalError, match="ignores its parameters"):
        learned(job, method, tmp_path)


def test_a_model_of_pure_noise_gives_the_prior_and_says_so(tmp_path):
    job = python_job("pure_noise", {"x": STANDARD_NORMAL}, {"values": [0.3, -0.2]})
    result = learned(job, "npe", tmp_path)
    assert_gaussian(draws_of(result), 0, np.eye(1), within=CLOSE)
    assert "ignores its parameters" in result.status.warnings[0]


@pytest.mark.slow
def test_a_learned_summary_finds_a_correlation_that_no_linear_map_shows(tmp_path):
    values = red_noise({"memory": 0.4}, np.random.default_rng(0))
    priors = {"memory": MEMORY}
    job = python_job("red_noise", priors, {"values": values}) | {"summary": {"kind": "learned"}}
    result, power = learned(job, "npe", tmp_path, 10_000), values[:-1] @ values[:-1]
    row, mean, sd = result.parameters["memory"], values[1:] @ values[:-1] / power, power**-0.5
    assert result.verdict == "ok"
    # A summary that keeps half the information is √2 as wide, and is off by one exact sd.
    assert sd * (1 - CLOSE) < row["sd"] < sd * 2**0.5
    assert abs(row["mean"] - mean) < 2 * sd


@pytest.mark.slow
def test_a_network_that_can_learn_its_runs_by_heart_is_not_overconfident(tmp_path):
    rng, priors = np.random.default_rng(0), {"memory": MEMORY}
    job = python_job("red_noise", priors, {"values": red_noise({"memory": 0.4}, rng)})
    trained, held = hpcal.TrainedRun(learned(job, "npe", tmp_path, 10_000).status.run), []
    for truth in rng.uniform(-0.9, 0.9, 400):
        row = trained.infer(red_noise({"memory": truth}, rng), draws=500).parameters["memory"]
        held.append(row["5%"] < truth < row["95%"])
    assert np.mean(held) == pytest.approx(0.9, abs=4 * 0.3 / 400**0.5)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"name": "snpe", "simulations": 30}, "at least 50 simulations"),
        ({"name": "snpe", "simulations": 150, "rounds": 4}, "at least 200 simulations"),
        ({"name": "snpe", "start": "eki", "ensemble": 3}, "ensemble of at least 14"),
        ({"name": "snpe", "ensemble": 30}, 'needs start = "eki"'),
        ({"name": "snpe", "start": "uki"}, "prior or eki"),
        ({"name": "npe", "rounds": 2}, "rounds is a setting of snpe"),
        ({"name": "npe", "estimater": "maf"}, "estimator"),
        ({"name": "nre", "estimator": "maf"}, "estimator is a setting of"),
        ({"name": "npe", "device": "cuda"}, "finds no GPU"),
    ],
)
def test_a_bad_setting_is_refused_before_any_run(tmp_path, monkeypatch, method, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(hpcal.BadInput, match=message):
        calibrated(cubic_job() | {"method": method}, tmp_path)
    assert not list(tmp_path.glob("run/batches/*"))
