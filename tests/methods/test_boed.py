"""boed through the runtime, against posteriors that are known."""

import json
import shutil
import tomllib

import h5py
import numpy as np
import pytest
import xarray
from closed_forms import (
    CUBIC_VALUES,
    assert_cubic,
    assert_gaussian,
    awkward_cubic_job,
    banana_case,
    correlated_case,
    cubic_job,
    linear_posterior,
    long_case,
    narrow_case,
)
from support import (
    MODELS,
    ROOT,
    STANDARD_NORMAL,
    calibrated,
    draws_of,
    python_job,
    run_command,
    tiered,
)
from user_models import CUBIC, waves

import hpcal
from hpcal.job.job import load_job
from hpcal.methods import Runs
from hpcal.methods.design.screening import screened
from hpcal.priors import Marginal, Normal, Prior
from hpcal.store.seals import glance

LATENT = {"total": {"output": -2}, "seven": {"output": -1}}


def designed(job, **method):
    return job | {"method": {"name": "boed", "simulations": 24, "batch": 6} | method}


def waves_job(**method):
    observations = {"values": waves({"x": 0.4, "y": -0.6}, None), "noise_sd": 0.02}
    job = python_job("waves", dict.fromkeys("xy", STANDARD_NORMAL), observations)
    return designed(job, **{"simulations": 30, "batch": 5} | method)


def stored(summary, name="parameters"):
    columns = []
    for path in sorted(summary.status.run.glob("batches/*.h5")):
        with h5py.File(path) as file:
            columns.append(file[name][()])
    return columns


@pytest.mark.parametrize("design", ["adaptive", "lhs", "random", "even"])
def test_each_design_gives_the_cubics_posterior_and_reports_its_gains(tmp_path, design):
    summary = calibrated(designed(cubic_job(), design=design, batch=7), tmp_path)
    assert_cubic(draws_of(summary))
    assert summary.verdict == "ok"
    assert [*map(len, stored(summary))] == [7, 7, 7, 3]
    gains = xarray.load_dataset(tmp_path / "run/posterior.nc", group="design").information_gain
    assert gains.values.tolist() == summary.diagnostics["information_gain"]
    assert gains[0] > 0
    assert gains[-1] == pytest.approx(0, abs=1e-6)  # the plane is known by then
    drawn = [glance(path)["prior_draws"] for path in sorted(tmp_path.glob("run/batches/*.h5"))]
    assert sum(drawn) == (24 if design == "random" else 0)


@pytest.mark.parametrize("case", [correlated_case, narrow_case, long_case])
def test_linear_posteriors_are_exact(tmp_path, case):
    job, expected = case()
    assert_gaussian(draws_of(calibrated(designed(job), tmp_path)), *expected)


def test_units_offsets_and_a_constant_output_change_nothing(tmp_path):
    job, factors = awkward_cubic_job()
    assert_cubic(draws_of(calibrated(designed(job), tmp_path)) * factors)


def test_a_curved_posterior_is_found(tmp_path):
    job, expected = banana_case()
    assert_gaussian(draws_of(calibrated(designed(job, simulations=36), tmp_path)), *expected, 0.12)


@pytest.mark.parametrize("rule", ["log_variance", pytest.param("pce", marks=pytest.mark.slow)])
def test_runs_gather_at_the_posterior_which_is_then_exact(tmp_path, rule):
    summary = calibrated(job := waves_job(rule=rule), tmp_path)
    grid = np.stack(np.meshgrid(np.linspace(0.2, 0.6, 201), np.linspace(-0.8, -0.4, 201)))
    outputs = np.transpose(waves(dict(zip("xy", points := grid.reshape(2, -1), strict=True)), None))
    squares = np.sum(((outputs - job["observations"]["values"]) / 0.02) ** 2, axis=1)
    weights = np.exp(-(squares + np.sum(points**2, axis=0)) / 2)
    expected = np.average(points, 1, weights), np.cov(points, aweights=weights)
    assert_gaussian(draws_of(summary), *expected, within=0.12)
    assert np.sum(np.abs(np.concatenate(stored(summary)) - [0.4, -0.6]).max(axis=1) < 0.1) >= 5


def test_both_roots_of_a_square_keep_their_weight(tmp_path):
    job = python_job("square", {"x": STANDARD_NORMAL}, {"values": [2.0], "noise_sd": 0.05})
    draws = draws_of(calibrated(designed(job, batch=4), tmp_path))
    assert np.mean(draws > 0) == pytest.approx(0.5, abs=0.04)
    low, high = np.quantile(np.abs(draws), [0.1587, 0.8413])
    assert (high - low) / 2 == pytest.approx(0.05 / 8**0.5, rel=0.06)


def test_an_observation_that_no_parameters_fit_is_named(tmp_path):
    job = waves_job()
    job["observations"]["values"][2] += 0.7
    summary = calibrated(job, tmp_path)
    assert summary.verdict == "misfit"
    assert summary.diagnostics["outputs_at_fault"][0]["name"] == "output[2]"


@pytest.mark.parametrize("batch", [1, 5])
def test_a_region_where_runs_fail_gets_few_runs_and_no_posterior(tmp_path, batch):
    job = python_job("fails_above_zero", {"x": STANDARD_NORMAL}, {"values": [0], "noise_sd": 0.5})
    summary = calibrated(designed(job, simulations=45, batch=batch, draws=1000), tmp_path)
    theta, draws = np.concatenate(stored(summary))[15:], draws_of(summary)
    assert np.mean(theta > 0) < 0.2
    assert np.mean(draws > 0.05) < 0.02
    assert draws.mean() == pytest.approx(-((0.4 / np.pi) ** 0.5), abs=0.05)


def test_runs_that_fail_at_random_change_nothing(tmp_path):
    summary = calibrated(designed(cubic_job("flaky_cubic"), batch=2, simulations=30), tmp_path)
    assert summary.status.failed
    assert_cubic(draws_of(summary))


def test_a_model_that_always_fails_stops_the_run_early(tmp_path):
    with pytest.raises(hpcal.HpcalError, match="KeyError"):
        calibrated(designed(cubic_job("broken"), simulations=60, batch=4), tmp_path)
    assert hpcal.status(tmp_path / "run").simulations == 12


def test_latent_quantities_have_their_closed_form_beside_the_parameters(tmp_path):
    summary = calibrated(designed(cubic_job("cubic_and_sum")) | {"latent": LATENT}, tmp_path)
    draws = draws_of(summary)
    assert_cubic(draws[:, :4])
    assert draws[:, 4] == pytest.approx(draws[:, :4].sum(axis=1), abs=1e-6)
    assert (draws[:, 5] == 7).all()
    mean, covariance = linear_posterior(CUBIC, CUBIC_VALUES, 0.01 * np.eye(5))
    assert_gaussian(draws[:, 4:5], mean.sum(), np.array([[covariance.sum()]]))
    assert (list(summary.parameters), list(summary.latent)) == ([*"abcd"], [*LATENT])
    shown = run_command("summary", tmp_path / "run").stdout
    assert all(word in shown for word in ("latent", "total", "nats"))
    assert json.loads(json.dumps(summary.to_dict()))["latent"]["seven"]["mean"] == 7


def test_a_latent_quantity_shares_the_noise_of_what_is_observed(tmp_path):
    """Were the two taken as independent, its sd would be 0.72 of the right one."""
    job = python_job("shared_weather", {"x": STANDARD_NORMAL}, {"values": [0.5], "noise_sd": 0.05})
    job = designed(job, simulations=300, batch=100) | {"latent": {"z": {"output": 1}}}
    z, variance = calibrated(job, tmp_path).draws["z"], 1.09 + 0.05**2
    assert z.std() == pytest.approx((1.09 - 0.91**2 / variance) ** 0.5, rel=0.15)
    assert z.mean() == pytest.approx(0.5 * 0.91 / variance, abs=0.15)


def test_repeats_and_wild_latent_values_are_left_out():
    theta = np.array([[0], [1], [1.001], [2], [3], [3], *np.arange(4.0, 12)[:, None]])
    summary, latent = theta.round(), theta.round()
    summary[5], latent[3] = 3.5, 1e12  # a noisy model may repeat a place
    runs = Runs(theta, summary, np.ones(len(theta), bool), latent)
    kept = screened(runs, Prior({"x": Marginal(Normal(0, 1))}))
    assert kept.theta[:, 0].tolist() == [0, 1, 3, 3, *range(4, 12)]


def test_a_twin_knows_its_latent_truth_by_statistic_or_function(tmp_path):
    job = designed(cubic_job("cubic_and_sum"), draws=200)
    job["observations"] = {"truth": dict.fromkeys("abcd", 0.25), "noise_sd": 0.1}
    job["latent"] = {
        "spread": {"statistic": "variance", "first": 5},
        "peak": {"python": f"{MODELS}:peak"},
    }
    latent = calibrated(job, tmp_path).latent
    assert (latent["spread"]["truth"], latent["peak"]["truth"]) == (9, 7)


def test_a_longer_budget_goes_on_from_the_stored_runs(tmp_path):
    short = calibrated(waves_job(simulations=20, draws=200), tmp_path)
    before = stored(short)
    longer = calibrated(waves_job(simulations=26, batch=3, draws=200), tmp_path)
    np.testing.assert_equal(stored(longer)[:4], before)
    assert [*map(len, stored(longer))] == [5, 5, 5, 5, 3, 3]


def test_lost_checkpoints_cost_no_runs(tmp_path):
    first = calibrated(waves_job(draws=200), tmp_path)
    seconds = stored(first, "seconds")
    shutil.rmtree(tmp_path / "run/checkpoints")
    (tmp_path / "run/posterior.nc").unlink()
    again = calibrated(waves_job(draws=200), tmp_path)
    np.testing.assert_equal((again.draws, stored(again, "seconds")), (first.draws, seconds))


def test_runs_are_reused_and_new_latent_quantities_come_from_their_outputs(tmp_path):
    job = designed(cubic_job("cubic_and_sum"), design="lhs", simulations=12) | {"latent": LATENT}
    calibrated(job, tmp_path / "first")
    job = designed(job, simulations=18, reuse=tmp_path / "first/run")
    job["latent"] = {"both": {"statistic": "sum", "first": 5}}
    summary = calibrated(job, tmp_path / "second")
    assert (summary.status.reused, summary.status.simulations) == (12, 18)
    draws = draws_of(summary)
    assert_cubic(draws[:, :4])
    assert draws[:, 4] == pytest.approx(7 + draws[:, :4].sum(axis=1), abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": {"name": "boed", "simulations": 7}}, "8 to 2500 simulations"),
        ({"method": {"name": "boed", "simulations": 2501}}, "use ces"),
        ({"method": {"name": "boed", "batch": 3, "rounds": 4}}, "batch or rounds"),
        ({"method": {"name": "boed", "design": "lhs", "rule": "pce"}}, "only spreads"),
        ({"method": {"name": "boed", "design": "statik"}}, "did you mean 'static'"),
        ({"method": {"name": "boed", "design": "static", "simulations": 501}}, "at most 500"),
        ({"method": {"name": "ces", "batch": 3}}, "batch is a setting of boed"),
        ({"method": {"name": "ces"}, "latent": LATENT}, r"\[latent\] needs boed"),
        ({"latent": {"a": {"output": 0}}}, "both in"),
        ({"latent": {"z": {}}}, "give one of output, statistic, python"),
        ({"latent": {"z": {"statistic": "mean"}}}, "give first"),
        ({"latent": {"z": {"output": 5}}}, "takes output 5, and the model's are 0 to 4"),
        ({"latent": {"z": {"output": 4}}}, "4 values a run beside"),
        ({"latent": {"z": {"statistic": "sd", "first": 0}}}, "none to observe"),
    ],
)
def test_a_bad_job_is_refused_before_any_run(tmp_path, change, message):
    job = designed(cubic_job()) | {"model": {"builtin": "polynomial"}} | change
    with pytest.raises(hpcal.BadInput, match=message):
        calibrated(job, tmp_path)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("setting", tiered([], ['rule = "pce"'], ['design = "static"']))
def test_the_bound_calibrates_the_cz_model_under_mpi(tmp_path, setting):
    (job := tmp_path / "job.toml").write_text((ROOT / "jobs/cz-design.toml").read_text() + setting)
    run_command("calibrate", job, ranks=3)
    summary = hpcal.summary(tmp_path / "job.run")
    assert (summary.verdict, summary.status.simulations) == ("ok", 60)
    for row in (summary.parameters | summary.latent).values():
        assert abs(row["mean"] - row["truth"]) < 4 * row["sd"]
    assert summary.parameters["drag"]["sd"] < 0.5 * 0.00329


@pytest.mark.exhaustive
def test_a_hypercube_on_a_rough_model_is_trusted_only_as_far_as_it_holds(tmp_path):
    """At full trust, about 57% of such intervals hold the truth."""
    job = tomllib.loads((ROOT / "jobs/cz-design.toml").read_text())
    job["method"] = {"name": "boed", "design": "lhs", "draws": 400}
    job["model"]["years"], job["latent"], prior, held = 20, {}, load_job(job).prior, []
    for seed, z in enumerate(np.random.default_rng(0).standard_normal((20, 3))):
        job["observations"]["truth"] = dict(zip(prior.names, prior.from_normal(z), strict=True))
        summary = calibrated(job | {"seed": seed}, tmp_path / str(seed))
        draws, truth = draws_of(summary), prior.from_normal(z)
        held.append(np.abs(np.mean(draws < truth, axis=0) - 0.5) < 0.45)
    assert np.mean(held) > 0.7
