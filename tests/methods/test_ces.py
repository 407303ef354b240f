"""CES against posteriors that are known exactly."""

import tomllib

import numpy as np
import pytest
from closed_forms import (
    CUBIC_PRIORS,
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
from support import ROOT, STANDARD_NORMAL, calibrated, draws_of, python_job
from user_models import LONG

import hpcal


def test_a_linear_model_gives_the_closed_form(tmp_path):
    result = calibrated(cubic_job(), tmp_path)
    assert (result.verdict, result.status.warnings, result.status.simulations) == ("ok", [], 240)
    assert draws_of(result).shape == (4000, 4)
    assert all(row["r_hat"] < 1.01 and row["ess"] > 2000 for row in result.parameters.values())
    assert_cubic(draws_of(result))
    with pytest.raises(AssertionError):
        assert_cubic(draws_of(result), noise_sd=0.12)


def test_fifty_runs_are_enough_for_a_linear_model(tmp_path):
    assert_cubic(draws_of(calibrated(cubic_job(ensemble=5, iterations=10), tmp_path)))


def test_correlated_noise_and_discrepancy_add_up(tmp_path):
    job, exact = correlated_case()
    assert_gaussian(draws_of(calibrated(job, tmp_path)), *exact)


def test_noise_that_the_model_draws_is_counted_once(tmp_path):
    job = cubic_job("noisy_cubic", ensemble=100, iterations=10)
    del job["observations"]["noise_sd"]
    # The noise is now estimated, from 250 runs: its four sds are known to (1 ± √(4/250)).
    assert_cubic(draws_of(calibrated(job, tmp_path)), within=0.25)


def test_units_offsets_and_constant_outputs_change_nothing(tmp_path):
    job, units = awkward_cubic_job()
    assert_cubic(draws_of(calibrated(job, tmp_path)) * units)


def test_a_posterior_far_narrower_than_the_prior_is_found(tmp_path):
    job, exact = narrow_case()
    result = calibrated(job, tmp_path)
    assert result.verdict == "ok"
    assert_gaussian(draws_of(result), *exact)


def test_more_outputs_than_runs_are_reduced_without_loss(tmp_path):
    job, exact = long_case()
    result = calibrated(job, tmp_path)
    assert result.verdict == "ok"
    assert_gaussian(draws_of(result), *exact)


def test_runs_that_fail_at_random_leave_the_posterior_alone(tmp_path):
    result = calibrated(cubic_job("flaky_cubic"), tmp_path)
    assert 20 < result.status.failed < 80
    assert "runs failed" in result.status.warnings[-1]
    assert_cubic(draws_of(result))


def test_no_posterior_lies_where_the_model_fails(tmp_path):
    observations = {"values": [0.0], "noise_sd": 0.5}
    job = python_job("fails_above_zero", {"x": STANDARD_NORMAL}, observations, iterations=10)
    x = draws_of(calibrated(job, tmp_path))[:, 0]
    assert np.mean(x > 0) < 0.02
    assert x.mean() == pytest.approx(-stats.halfnorm(scale=0.2**0.5).mean(), abs=0.03)


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        ({"prior": "uniform", "lower": 0.4, "upper": 3}, stats.uniform(0.4, 2.6)),
        ({"prior": "loguniform", "lower": 0.01, "upper": 10}, stats.loguniform(0.01, 10)),
        ({"prior": "lognormal", "mu": 0, "sigma": 1}, stats.lognorm(1)),
        (STANDARD_NORMAL | {"lower": 0.3}, stats.truncnorm(0.3, np.inf)),
    ],
)
def test_the_posterior_is_for_the_prior_that_was_written(tmp_path, prior, distribution):
    job = python_job("identity", {"x": prior}, {"values": [0.5], "noise_sd": 0.3})
    grid = np.linspace(0, 3, 30_001)
    mass = np.cumsum(distribution.pdf(grid) * stats.norm(0.5, 0.3).pdf(grid))
    x = draws_of(calibrated(job, tmp_path))[:, 0]
    assert stats.kstest(x, lambda at: np.interp(at, grid, mass / mass[-1])).statistic < 0.04


def test_a_curved_posterior_matches_quadrature(tmp_path):
    job, (mean, covariance) = banana_case(iterations=10)
    draws = draws_of(calibrated(job, tmp_path))
    assert_gaussian(draws, mean, covariance, within=0.1)
    assert np.std(draws[:, 1] + draws[:, 0] ** 2) == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("root", [1.0, 2.0])
def test_both_roots_of_a_square_are_found(tmp_path, root):
    observations = {"values": [root**2], "noise_sd": 0.05}
    job = python_job("square", {"x": STANDARD_NORMAL}, observations, ensemble=100, iterations=10)
    x = draws_of(calibrated(job, tmp_path))[:, 0]
    assert np.mean(x > 0) == pytest.approx(0.5, abs=0.05)
    assert np.abs(x).std() == pytest.approx(0.05 / (2 * root), rel=0.08)


def test_a_few_absurd_runs_leave_the_posterior_alone(tmp_path):
    assert_cubic(draws_of(calibrated(cubic_job("wild_cubic"), tmp_path)))


@pytest.mark.slow
def test_plateaus_between_jumps_are_not_taken_for_information(tmp_path):
    job = tomllib.loads((ROOT / "jobs" / "cz-twin.toml").read_text())
    result = calibrated(job, tmp_path)
    row = result.parameters["gam2"]
    assert (result.verdict, result.diagnostics["model_jumps"]) == ("ok", True)
    assert abs(row["mean"] - 0.75) < 3 * row["sd"] < 0.015


def test_roughness_counts_with_its_full_covariance(tmp_path):
    """Γ alone gives a sd of 0.004 here, and Γ with the residual variances 0.07."""
    job, (mean, covariance) = rough_case(ensemble=100, iterations=10)
    result = calibrated(job, tmp_path)
    row, sd = result.parameters["x"], covariance.item() ** 0.5
    assert result.verdict == "ok"
    assert row["sd"] == pytest.approx(sd, rel=0.2)
    assert abs(row["mean"] - mean.item()) < 0.6 * sd  # three times √(outputs/runs)
    assert result.diagnostics["error_inflation"] > 10


@pytest.mark.parametrize("method", ["ces", "eki"])
def test_a_model_that_cannot_fit_gets_the_misfit_verdict(tmp_path, method):
    values = LONG @ [0.3, -1] + 0.1 * np.random.default_rng(0).standard_normal(600)
    values[123] += 1.5
    observations = {"values": values, "noise_sd": 0.1}
    job = python_job("long_series", dict.fromkeys("xy", STANDARD_NORMAL), observations, name=method)
    result = calibrated(job, tmp_path)
    assert result.verdict == hpcal.status(tmp_path / "run").verdict == "misfit"
    assert result.diagnostics["outputs_at_fault"][0]["name"] == "output[123]"
    assert "output[123]" in result.status.warnings[0]


def test_observations_beyond_the_priors_bounds_are_a_misfit(tmp_path):
    prior = {"prior": "uniform", "lower": 0, "upper": 1}
    job = python_job("identity", {"x": prior}, {"values": [3.0], "noise_sd": 0.01})
    assert calibrated(job, tmp_path).verdict == "misfit"


def test_a_posterior_far_out_in_the_prior_is_found_and_remarked_on(tmp_path):
    job = python_job("identity", {"x": STANDARD_NORMAL}, {"values": [9.0], "noise_sd": 0.1})
    result = calibrated(job, tmp_path)
    assert_gaussian(draws_of(result), 9 / 1.01, np.array([[0.01 / 1.01]]))
    assert "out in its prior" in result.status.warnings[0]


def test_a_posterior_beyond_all_runs_is_unreliable(tmp_path):
    observations = {"values": [9.0], "noise_sd": 0.1}
    job = python_job("identity", {"x": STANDARD_NORMAL}, observations, iterations=1)
    assert calibrated(job, tmp_path).verdict == "unreliable"


def test_a_model_that_ignores_its_parameters_is_reported(tmp_path):
    job = python_job("constant", {"x": STANDARD_NORMAL}, {"values": [1, 2], "noise_sd": 0.1})
    with pytest.raises(hpcal.HpcalError, match="ignores its parameters"):
        calibrated(job, tmp_path)


def test_a_nonlinear_model_with_a_handful_of_runs_is_unreliable(tmp_path):
    observations = {"values": [1.0], "noise_sd": 0.001}
    job = python_job("square", {"x": STANDARD_NORMAL}, observations, ensemble=3, iterations=3)
    assert calibrated(job, tmp_path).verdict != "ok"


def test_an_output_without_any_error_pins_the_posterior(tmp_path):
    observations = {"truth": dict.fromkeys("abcd", 0.5), "noise_sd": [0.1, 0.1, 0, 0.1, 0.1]}
    result = calibrated(python_job("cubic", CUBIC_PRIORS, observations), tmp_path)
    assert result.verdict == "ok"
    assert result.draws["d"] == pytest.approx(0.5, abs=1e-4)


def test_a_parameter_that_sets_the_models_noise_is_inferred(tmp_path):
    values = 1 + 2 * np.random.default_rng(0).standard_normal(20)
    priors = {
        "level": STANDARD_NORMAL | {"sd": 30},
        "spread": {"prior": "loguniform", "lower": 0.01, "upper": 10},
    }
    job = python_job("scattered", priors, {"values": values}, ensemble=100, iterations=10)
    result = calibrated(job, tmp_path)
    # Under these priors the level is a Student-t, and the variance a scaled inverse χ².
    sd, level, spread = values.std(ddof=1), *result.parameters.values()
    assert result.verdict == "ok"
    assert level["mean"] == pytest.approx(values.mean(), abs=0.6 * sd / 20**0.5)
    assert level["sd"] == pytest.approx(sd / 20**0.5 * (19 / 17) ** 0.5, rel=0.25)
    assert spread["5%"] < sd < spread["95%"] < 1.7 * sd
