"""Rejection ABC against closed forms. It may be too wide, and never too narrow."""

import h5py
import numpy as np
import pytest
from closed_forms import CUBIC_PRIORS, CUBIC_VALUES, linear_posterior
from scipy.linalg import eigvalsh
from scipy.stats import kstest, norm, truncnorm
from support import STANDARD_NORMAL, calibrated, draws_of, python_job
from user_models import CUBIC

from hpcal.covariance import Covariance
from hpcal.errors import HpcalError
from hpcal.methods import Observed, Problem, RoundsPlan, Runs, abc
from hpcal.priors import Marginal, Normal, Prior
from hpcal.text.results import summary_text


def abc_job(function, parameters=None, values=(0.5,), noise_sd=0.5, **method):
    observations = {"values": list(values), "noise_sd": noise_sd}
    job = python_job(function, parameters or {"x": STANDARD_NORMAL}, observations)
    return job | {"method": {"name": "abc", "simulations": 3000} | method}


def concluded(summaries, values, sds, theta):
    noise = Covariance(np.square(sds))
    observed = Observed([*map(str, range(len(values)))], np.array(values), noise, np.empty(0))
    prior = Prior(dict.fromkeys("abcd", Marginal(Normal(0, 1))))
    problem = Problem(prior, observed, RoundsPlan("abc", len(theta), 1, 4000))
    runs = Runs(theta, summaries, np.ones(len(theta), bool))
    return abc.conclude(problem, None, [runs], np.random.default_rng(1))


def test_the_kept_runs_follow_the_exact_posterior_and_say_how_few_they_are(tmp_path):
    result = calibrated(abc_job("identity", keep=250, draws=1000), tmp_path)
    kept, counts = np.unique(result.draws["x"], return_counts=True)
    assert counts.tolist() == [4] * 250
    assert kstest(kept, norm(0.4, 0.2**0.5).cdf).pvalue > 0.001
    assert (result.verdict, result.parameters["x"]["ess"]) == ("ok", 250)
    # The noisy summary has the density 0.323 there, and the sd 1.118.
    half_width = 250 / 3000 / 0.323 / 2
    assert result.diagnostics["tolerance"] == pytest.approx(half_width / 1.118, rel=4 / 250**0.5)
    in_noise = result.diagnostics["tolerance_in_noise_sds"]
    assert in_noise == pytest.approx(0.2**0.5 / 0.5, rel=4 / 400**0.5)
    assert "250 of its 1000 draws are distinct" in (text := summary_text(result))
    assert "emulator" not in text


def test_failed_runs_are_left_out(tmp_path):
    result = calibrated(abc_job("fails_above_zero", values=[0.0]), tmp_path)
    exact = truncnorm(-np.inf, 0, scale=0.2**0.5)
    assert kstest(np.unique(result.draws["x"]), exact.cdf).pvalue > 0.001
    assert result.diagnostics["kept"] == 100


def test_a_wide_tolerance_is_stated_and_errs_on_the_wide_side():
    theta = np.random.default_rng(0).standard_normal((20_000, 4))
    result = concluded(theta @ CUBIC.T, CUBIC_VALUES, [0.01] * 5, theta)
    mean, covariance = linear_posterior(CUBIC, CUBIC_VALUES, 1e-4 * np.eye(5))
    assert result.diagnostics["kept"] == 200
    too_wide = np.sqrt(eigvalsh(np.cov(result.draws[0].T), covariance)[-1])
    assert result.diagnostics["tolerance_in_noise_sds"] == pytest.approx(too_wide, rel=0.01)
    assert "times too wide" in result.warnings[-1]
    assert np.linalg.eigvalsh(np.cov(result.draws[0].T) - covariance).min() > 0
    assert np.all(np.abs(result.draws[0].mean(axis=0) - mean) < 2 * result.draws[0].std(axis=0))


def test_a_constant_an_offset_a_freak_and_units_change_nothing():
    theta = np.random.default_rng(0).standard_normal((5000, 4))
    theta[0], units = 5, np.array([1e-4, 1e9, 1, 1])
    summaries, values = np.c_[theta @ CUBIC.T, np.zeros(5000)], np.r_[CUBIC_VALUES, 0]
    plain = concluded(summaries, values, [0.1] * 5 + [0], theta)
    summaries[0], offsets = 1e12, np.array([1e9, 0, 0, 0, 0, 7])
    awkward = concluded(summaries + offsets, values + offsets, [0.1] * 6, theta * units)
    kept = [set(np.unique(result.draws[..., -1])) for result in (plain, awkward)]
    assert len(kept[0] - kept[1]) <= 1  # the scales rest on one run fewer
    assert awkward.verdict == "ok"


def test_an_observation_unlike_any_run_is_a_misfit(tmp_path):
    values = np.r_[CUBIC_VALUES + np.array([1e9, 0, 0, 0, 0]), 8]
    priors = CUBIC_PRIORS | {"a": STANDARD_NORMAL | {"sd": 1e-4}}
    result = calibrated(abc_job("awkward_cubic", priors, values, 0.1, simulations=500), tmp_path)
    assert result.verdict == "misfit"
    assert [fault["name"] for fault in result.diagnostics["outputs_at_fault"]] == ["output[5]"]


def test_a_model_that_ignores_its_parameters_is_told_so(tmp_path):
    with pytest.raises(HpcalError, match="the model ignores its parameters"):
        calibrated(abc_job("constant", values=[1.0, 2.0], simulations=100), tmp_path)


def test_a_larger_budget_adds_a_batch_and_a_huge_one_is_split(tmp_path, monkeypatch):
    monkeypatch.setattr(abc, "BATCH_VALUES", 600)
    assert calibrated(abc_job("identity", simulations=100), tmp_path).verdict == "unreliable"
    calibrated(abc_job("identity", simulations=300), tmp_path)
    result = calibrated(abc_job("identity", simulations=1000), tmp_path)
    batches = []
    for path in sorted((tmp_path / "run/batches").iterdir()):
        with h5py.File(path) as file:
            batches.append(file["parameters"][:, 0])
    assert [*map(len, batches)] == [100, 200, 234, 233, 233]
    assert len(np.unique(np.concatenate(batches))) == 1000
    assert (result.verdict, len(np.unique(draws_of(result)))) == ("ok", 100)
