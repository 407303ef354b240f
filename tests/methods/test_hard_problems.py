"""CES with several modes, chaos, ridges and many bounds, and in its other forms."""

import tomllib

import numpy as np
import pytest
from closed_forms import assert_cubic, assert_gaussian, cubic_job, rough_case
from scipy import stats
from support import ROOT, STANDARD_NORMAL, calibrated, draws_of, python_job
from user_models import two_sums

from hpcal.job.job import load_job
from hpcal.observations.target import define_target
from hpcal.store.inventory import RunFolder
from hpcal.store.record import read_record


def shipped(name, **method):
    job = tomllib.loads((ROOT / "jobs" / f"{name}.toml").read_text())
    return job | {"method": job["method"] | method}


@pytest.mark.slow
def test_all_three_modes_of_the_sine_are_found_with_equal_weights(tmp_path):
    result = calibrated(shipped("sine", simulations=1000), tmp_path)
    phase = result.draws["c"].ravel()
    turns = np.round(phase / np.pi).astype(int)
    assert (result.verdict, result.diagnostics["emulators"]) == ("ok", 3)
    assert np.bincount(turns) / len(turns) == pytest.approx([1 / 3] * 3, abs=0.04)
    assert result.diagnostics["mode_weights"] == pytest.approx([1 / 3] * 3, abs=0.07)
    assert "3 separate modes" in result.status.warnings[0]
    assert np.array_equal(np.sign(result.draws["a"].ravel()), (-1.0) ** turns)


@pytest.mark.slow
def test_the_lorenz_posterior_matches_quadrature_on_the_model_itself(tmp_path):
    result = calibrated(job := shipped("lorenz63"), tmp_path)
    loaded, observed = load_job(job), read_record(RunFolder(tmp_path / "run")).observed
    model = loaded.model.build()
    summarise = define_target(loaded.model, loaded.observations, loaded.summary).comparison
    draws, axis = draws_of(result), np.linspace(-6, 6, 25)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    points = draws.mean(axis=0) + grid @ np.linalg.cholesky(np.cov(draws.T)).T
    runs = [model.run(dict(zip(result.draws, x, strict=True)), None, False) for x in points]
    likelihood = stats.multivariate_normal(observed.values, observed.noise.values)
    weights = likelihood.pdf([summarise(run["output"]) for run in runs])  # the prior is level here
    assert result.verdict == "ok"
    assert_gaussian(draws, np.average(points, 0, weights), np.cov(points.T, aweights=weights))


def test_a_truth_beside_the_region_where_lorenz_diverges_is_found(tmp_path):
    job = shipped("lorenz63") | {"seed": 5060}  # its first emulator points to a beta of -10
    job["observations"]["truth"] = {"beta": -0.369, "rho": 28.896}
    result = calibrated(job, tmp_path)
    assert result.verdict == "ok"
    for row in result.parameters.values():
        assert abs(row["mean"] - row["truth"]) < 4 * row["sd"] < 0.08


@pytest.mark.slow
def test_narrow_modes_get_the_weights_that_the_prior_gives_them(tmp_path):
    priors = dict.fromkeys("xy", STANDARD_NORMAL | {"mean": 0.3})
    observations = {"values": [4, 1], "noise_sd": 1e-6}
    job = python_job("squares", priors, observations, ensemble=100, iterations=10)
    draws, roots = draws_of(calibrated(job, tmp_path)), np.array([2, 1])
    assert np.mean(draws > 0, axis=0) == pytest.approx(1 / (1 + np.exp(-0.6 * roots)), abs=0.04)
    assert np.abs(draws).std(axis=0) == pytest.approx(1e-6 / (2 * roots), rel=0.08)


def test_modes_that_are_noisy_in_different_outputs_keep_their_own_widths(tmp_path):
    priors, observations = dict.fromkeys("xyz", STANDARD_NORMAL), {"values": [1, 0, 0]}
    job = python_job("noisy_by_side", priors, observations, ensemble=100, iterations=10)
    draws = draws_of(calibrated(job, tmp_path))
    is_right, sds = draws[:, 0] > 0, (1 + np.array([0.2, 0.02]) ** -2.0) ** -0.5
    # Each mode's three noises are estimated from some 150 runs, so each sd is known to 6%.
    assert np.mean(is_right) == pytest.approx(0.5, abs=0.12)
    assert draws[is_right, 1:].std(axis=0) == pytest.approx(sds, rel=0.2)
    assert draws[~is_right, 1:].std(axis=0) == pytest.approx(sds[::-1], rel=0.2)


@pytest.mark.parametrize("value", [1.0, 1.95, 2.5], ids=["either side", "at the edge", "far away"])
def test_a_single_jump_does_not_widen_the_posterior(tmp_path, value):
    observations = {"values": [value], "noise_sd": 0.05}
    job = python_job("one_jump", {"x": STANDARD_NORMAL}, observations, ensemble=100, iterations=10)
    grid = np.linspace(-2, 3, 50_001)
    mass = np.cumsum(stats.norm.pdf(grid) * stats.norm(value, 0.05).pdf(grid + 2 * (grid < 0)))
    x = draws_of(calibrated(job, tmp_path))[:, 0]
    assert stats.kstest(x, lambda at: np.interp(at, grid, mass / mass[-1])).statistic < 0.04


@pytest.mark.slow
def test_a_mode_at_which_the_model_fails_gets_no_mass(tmp_path):
    observations = {"values": [2.25], "noise_sd": 0.01}
    job = python_job(
        "square_that_fails_at_one_root", {"x": STANDARD_NORMAL}, observations, iterations=10
    )
    assert_gaussian(draws_of(calibrated(job, tmp_path)), 1.5, np.array([[(0.01 / 3) ** 2]]))


@pytest.mark.slow
def test_24_bounded_parameters_on_a_ridge_match_importance_sampling(tmp_path):
    priors = {f"x{i}": {"prior": "uniform", "lower": 0, "upper": 1} for i in range(24)}
    values, noise_sd = np.array([2.3, 11]), 0.1
    job = python_job("two_sums", priors, {"values": values, "noise_sd": noise_sd}, ensemble=60)
    result = calibrated(job, tmp_path)
    points = np.random.default_rng(0).random((1_000_000, 24))
    design = np.array([two_sums(dict(enumerate(row)), None) for row in np.eye(24)])
    weights = np.exp(-np.sum((points @ design - values) ** 2, axis=1) / (2 * noise_sd**2))
    covariance, draws = np.cov(points.T, aweights=weights), draws_of(result)
    assert result.verdict == "ok"
    # With an effective sample of 1,500 and 24 dimensions, the extreme sds are 1 ± √(24/1500).
    assert_gaussian(draws, np.average(points, 0, weights), covariance, within=0.15)
    assert np.std(draws @ design, axis=0) == pytest.approx(noise_sd, rel=0.08)


def test_fewer_members_than_parameters_still_give_the_closed_form(tmp_path):
    result = calibrated(cubic_job(ensemble=3, iterations=15), tmp_path)
    assert result.verdict == "ok"
    assert_cubic(draws_of(result))


@pytest.mark.parametrize("start", ["eki", "eks", "uki"])
def test_every_first_stage_leads_to_the_same_posterior(tmp_path, start):
    job = cubic_job("flaky_cubic", start=start, iterations=10)
    assert_cubic(draws_of(calibrated(job, tmp_path)))


@pytest.mark.parametrize("kernel", ["matern32", "rbf"])
def test_the_kernel_that_the_job_names_is_used(tmp_path, kernel):
    job = python_job("square", {"x": STANDARD_NORMAL}, {"values": [1], "noise_sd": 0.05})
    usual = draws_of(calibrated(job, tmp_path / "usual"))
    job["method"]["kernel"] = kernel
    chosen = draws_of(calibrated(job, tmp_path / "chosen"))
    assert not np.array_equal(usual, chosen)
    assert stats.ks_2samp(usual.ravel(), chosen.ravel()).statistic < 0.05


def test_the_classic_form_is_right_for_a_linear_model(tmp_path):
    result = calibrated(cubic_job("flaky_cubic", classic=True, train_on=2), tmp_path)
    assert result.verdict == "ok"
    assert result.diagnostics["emulator_runs"] <= 80
    assert_cubic(draws_of(result), within=0.13)  # four standard errors of 1,000 effective draws


def test_the_classic_form_is_overconfident_on_a_rough_model_and_says_so(tmp_path):
    job, _ = rough_case(classic=True, iterations=3)
    result = calibrated(job, tmp_path)
    assert result.verdict == "unreliable"
    assert "too narrow" in result.status.warnings[-1]
    assert result.parameters["x"]["sd"] < 0.01  # the true posterior's is 0.021
