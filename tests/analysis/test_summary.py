"""The MAP, the narrowing, the modes and the time; and the files that other tools open."""

import time

import arviz
import numpy as np
import pytest
import xarray
from closed_forms import CUBIC_VALUES, cubic_job, linear_posterior
from hypothesis import given, settings
from hypothesis import strategies as st
from support import STANDARD_NORMAL, calibrated, python_job, run_command
from user_models import CUBIC

import hpcal
from hpcal.methods.peak import highest_point
from hpcal.priors import Marginal, Normal, Prior, Uniform
from hpcal.store.timeline import busy_workers

MEAN, COVARIANCE = linear_posterior(CUBIC, CUBIC_VALUES, 0.01 * np.eye(5))
METHODS = {
    "ces": {},
    "eks": {},
    "npe": {"simulations": 500},
    "nle": {"simulations": 500, "rounds": 1},
    "boed": {"simulations": 20},
    "abc": {"simulations": 2000},
    "eki": {},
}


def column(summary, key):
    return np.array([row[key] for row in summary.parameters.values()])


@pytest.mark.parametrize("name", METHODS)
def test_each_method_gives_the_map_the_narrowing_and_a_file_for_arviz(tmp_path, name):
    summary = calibrated(cubic_job() | {"method": {"name": name} | METHODS[name]}, tmp_path)
    sds, data = np.diag(COVARIANCE) ** 0.5, arviz.from_netcdf(tmp_path / "run/posterior.nc")
    assert np.array_equal(data.observed_data["series"], CUBIC_VALUES)
    (statistic,) = data.sample_stats.data_vars.values()
    assert statistic.shape == data.posterior["a"].shape
    assert xarray.open_datatree(tmp_path / "run/posterior.nc")["prior"]["a"].std() == pytest.approx(
        1, 0.01
    )
    errors = np.abs(np.array([*summary.best.values()]) - MEAN) / sds
    if name == "abc":  # whose posterior is not the exact one
        assert (column(summary, "5%") < column(summary, "map")).all()
        assert (column(summary, "map") < column(summary, "95%")).all()
    elif name in ("npe", "nle"):
        assert errors.max() < 0.3
    else:
        assert errors.max() < 0.01
    if name not in ("abc", "eki"):
        assert column(summary, "narrowing") == pytest.approx(1 / sds, 0.1)


@pytest.mark.parametrize("size", [1, 30])
def test_the_map_is_found_beyond_the_best_draw(size):
    rng = np.random.default_rng(size)
    root = np.tril(rng.standard_normal((size, size))) / size + 0.01 * np.eye(size) * 20
    prior = Prior({f"x{n}": Marginal(Normal(0, 1)) for n in range(size)})

    def log_density(points):
        return -np.sum(np.linalg.solve(root, (points - 0.3).T) ** 2, axis=0) / 2

    points = 0.3 + rng.standard_normal((2000, size)) @ root.T
    peak = highest_point(prior, log_density, points, log_density(points))
    assert np.abs((peak - 0.3) / points.std(axis=0)).max() < 0.01


def test_the_map_is_that_of_the_users_units_and_may_lie_on_a_bound():
    prior = Prior({"rate": Marginal(Normal(1, 0.5), True), "share": Marginal(Uniform(0, 1))})
    points = prior.standardised(prior.even_draws)

    def log_density(points):
        return prior.log_density(points) + points[:, 1]

    peak = highest_point(prior, log_density, points, log_density(points))
    assert peak == pytest.approx([np.exp(1 - 0.5**2), 1], 1e-3)


def test_the_modes_are_listed_with_their_places(tmp_path):
    job = python_job("square", {"x": STANDARD_NORMAL}, {"values": [1.0], "noise_sd": 0.05})
    modes = sorted(calibrated(job, tmp_path).modes, key=lambda mode: mode["mean"]["x"])
    assert [mode["mean"]["x"] for mode in modes] == pytest.approx([-1, 1], abs=0.01)
    assert [mode["sd"]["x"] for mode in modes] == pytest.approx([0.025, 0.025], 0.15)
    assert "weight" in run_command("summary", tmp_path / "run").stdout


def test_a_latent_quantity_has_its_narrowing(tmp_path):
    job = cubic_job("cubic_and_sum") | {
        "method": {"name": "boed", "simulations": 150, "design": "lhs"}
    }
    job["latent"] = {"total": {"output": 5, "units": "K"}, "seven": {"output": 6}}
    summary = calibrated(job, tmp_path)
    assert summary.latent["total"]["narrowing"] == pytest.approx(2 / COVARIANCE.sum() ** 0.5, 0.2)
    assert summary.latent["total"]["map"] == pytest.approx(MEAN.sum(), abs=0.03)
    assert (summary.latent["seven"]["narrowing"], summary.units) == (1, {"total": "K"})


def test_odd_names_and_units_of_time_leave_the_numbers_alone(decay):
    posterior = xarray.load_dataset(decay / "posterior.nc", group="posterior")
    by_name = {each.long_name: each for each in posterior.data_vars.values()}
    assert np.array_equal(by_name["=1+1"], hpcal.summary(decay).draws["=1+1"])
    assert by_name["<b>x</b>"].units == "<i>$m$"


def test_units_may_be_added_to_a_finished_run(watched, unbroken):
    watched.copy_run(unbroken)
    watched.edit("sd = 1 }", 'sd = 1, units = "m s-1" }')
    assert watched.calibrate().units == {"x": "m s-1"}
    assert watched.matches(unbroken)
    assert not watched.finished


def test_time_is_added_up_over_the_starts_and_leaves_out_the_pause(interrupted):
    before = interrupted.status.seconds
    time.sleep(1.2)
    interrupted.trouble("time.sleep(0.01)")
    began = time.time()
    status = interrupted.calibrate().status
    slept = 0.01 * len(interrupted.troubled[1:])
    assert slept < status.seconds["simulating"] - before["simulating"] < time.time() - began
    assert status.worker_seconds == pytest.approx(status.seconds["simulating"], 0.2)
    assert before["concluding"] == 0 < status.seconds["concluding"]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.floats(0, 100), st.floats(0.01, 5)), min_size=1, max_size=200))
def test_the_curve_of_busy_workers_keeps_their_time(tasks):
    starts, ends, busy = np.transpose(busy_workers([[start, start + x] for start, x in tasks]))
    assert (ends - starts) @ busy == pytest.approx(sum(length for _, length in tasks))
    assert (starts[1:] >= ends[:-1]).all()


def test_fields_have_cf_coordinates_and_units(tmp_path):
    job = {"model": {"builtin": "cz", "years": 1}}
    path = hpcal.simulate(
        job, tmp_path / "run.nc", values={"tda1": 27}, fields=True, progress=False
    )
    raw = xarray.load_dataset(path, decode_times=False)
    assert raw.Conventions.startswith("CF-")
    axes = {raw[name].axis: raw[name].standard_name for name in ("time", "lat", "lon")}
    assert axes == {"T": "time", "Y": "latitude", "X": "longitude"}
    assert all(raw[name].units and raw[name].long_name for name in raw.keys() - {"failure"})
    assert str(xarray.load_dataset(path)["sst"].time[0].item()) == "0001-01-26 00:00:00"


@pytest.mark.parametrize("name", ["ces", "eks", "uki"])
def test_the_model_runs_at_a_map_on_the_edge_of_its_failures(tmp_path, name):
    observations = {"values": [0.2], "noise_sd": 0.2}
    job = python_job("fails_above_zero", {"x": STANDARD_NORMAL}, observations, name=name)
    assert -0.05 < calibrated(job, tmp_path).best["x"] < 0
