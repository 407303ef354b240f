"""The built-in test problems, against their definitions."""

import math
import tomllib

import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, STANDARD_NORMAL, calibrated, run_command

import hpcal
from hpcal.errors import FailedRun
from hpcal.job.catalogue import BUILTIN
from hpcal.job.job import load_job
from hpcal.models import lorenz63
from hpcal.observations.observing import observe
from hpcal.observations.target import define_target

pytestmark = pytest.mark.filterwarnings("error:.* encountered in:RuntimeWarning")

LORENZ = {"builtin": "lorenz63"}


def simulated(tmp_path, model, **options):
    path = hpcal.simulate({"model": model}, tmp_path / "out.nc", progress=False, **options)
    return xarray.load_dataset(path).isel(member=0)


def output_of(name, **theta):
    return load_job({"model": {"builtin": name}}).model.build().run(theta, None, False)["output"]


def target_of(model, observations, summary=None):
    job = load_job({"model": model, "observations": observations, "summary": summary})
    return define_target(job.model, job.observations, job.summary)


def plain_lorenz(beta, rho, sigma):
    states = [np.array([0, 1, 1.05])]
    for _ in range(360):
        x, y, z = states[-1]
        slope = np.array([sigma * (y - x), rho * x - y - x * z, x * y - beta * z])
        states.append(states[-1] + 0.01 * slope)
    return np.array(states[1:])


def plain_moments(states):
    x, y, z = states[30:].T
    nine = np.array([x, y, z, x * x, y * y, z * z, x * y, x * z, y * z])
    return np.array([nine[:, start : start + 10].mean() for start in range(0, 330, 10)])


def test_the_polynomial_needs_only_its_name(tmp_path):
    run = simulated(tmp_path, {"builtin": "polynomial"})
    assert run["x"].values.tolist() == [-1, -0.5, 0, 0.5, 1]
    assert run["output"].values == pytest.approx([-1, 0.1125, 0.3, 0.2375, 0.6])


def test_the_sine_takes_set_fixed_and_standard_values(tmp_path):
    run = simulated(tmp_path, {"builtin": "sine", "fixed": {"c": 1}}, values={"a": 2})
    points = [0.3 * math.pi * n for n in range(11)]
    assert run["x"].values == pytest.approx(points)
    assert run["output"].values == pytest.approx([2 * math.sin(1.2 * x + 1) for x in points])


def test_lorenz63_is_labelled_by_time_and_component(tmp_path):
    run = simulated(tmp_path, LORENZ).set_index(value=["time", "component"])["output"].unstack()
    assert run["time"].values == pytest.approx(np.arange(1, 361) / 100)
    assert run.sel(component=["x", "y", "z"]).values == pytest.approx(plain_lorenz(2.667, 28, 10))


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.floats(1, 4), st.floats(20, 32), st.floats(8, 12))
def test_lorenz63_and_its_summary_match_a_transcription(beta, rho, sigma):
    output = output_of("lorenz63", beta=beta, rho=rho, sigma=sigma)
    states = plain_lorenz(beta, rho, sigma)
    assert output == pytest.approx(states.ravel(), abs=1e-6)
    assert lorenz63.window_moments(output) == pytest.approx(plain_moments(states))


@pytest.mark.parametrize("theta", [{"beta": -1}, {"rho": np.float64(1e300)}, {"sigma": math.inf}])
def test_a_diverging_run_fails_with_its_reason(theta):
    with pytest.raises(FailedRun, match=r"diverged: it passed 1e\+06 at step \d+"):
        output_of("lorenz63", **theta)


def test_a_curve_that_overflows_fails(tmp_path):
    with pytest.raises(hpcal.HpcalError, match="NaN or infinite"):
        simulated(tmp_path, {"builtin": "sine"}, values={"b": 1e308})


@pytest.mark.parametrize("name", [name for name in BUILTIN if name != "cz"])
def test_a_problem_s_job_has_the_standard_truth_and_the_stated_length(name):
    job = load_job(ROOT / "jobs" / f"{name}.toml")
    assert job.observations.truth.items() <= job.model.standard.items()
    assert len(output_of(name)) == job.model.output_length


def test_noise_goes_on_each_value_before_the_summary_of_lorenz63():
    states, sd = plain_lorenz(2.667, 28, 10), 0.1
    observed = observe(target_of(LORENZ, {"values": states.ravel(), "noise_sd": sd}), 0, None)
    # Three of the nine terms are squares, which the noise raises by sd².
    assert observed.values == pytest.approx(plain_moments(states) - sd**2 / 3, abs=1e-4)
    slopes = (1 + states + states.sum(axis=1, keepdims=True))[30:].reshape(33, 30) / 90
    # 4,000 draws give a variance to 2.2%.
    assert observed.noise.variances == pytest.approx(sd**2 * (slopes**2).sum(axis=1), rel=0.1)
    assert observed.names[32] == "window[32]"


def test_a_job_s_summary_replaces_the_model_s_own():
    output, windows = output_of("lorenz63"), {"kind": "window_means", "window": 540}
    target = target_of(LORENZ, {"values": output, "noise_sd": 1}, windows)
    assert target.comparison(output) == pytest.approx(output.reshape(2, -1).mean(axis=1))


def test_the_33_statistics_of_lorenz63_can_be_given_ready(tmp_path):
    statistics = {f"m{n}": m for n, m in enumerate(plain_moments(plain_lorenz(2.667, 28, 10)))}
    job = {
        "model": LORENZ,
        "parameters": {"rho": {"prior": "normal", "mean": 27.9, "sd": 0.2}},
        "observations": {"statistics": statistics, "discrepancy_sd": 0.1},
        "method": {"name": "eki", "ensemble": 20, "iterations": 5},
    }
    assert calibrated(job, tmp_path).draws["rho"].mean() == pytest.approx(28, abs=0.01)


@pytest.mark.parametrize(
    ("model", "observations", "message"),
    [
        ({"builtin": "lorenz"}, {}, "no built-in model 'lorenz'; did you mean 'lorenz63'"),
        ({"builtin": "sine", "python": "a.py:f"}, {}, "builtin or python, not both"),
        ("sine", {}, "model: should be a table"),
        (LORENZ | {"fixed": {"sigm": 1}}, {}, "no parameter 'sigm'; did you mean 'sigma'"),
        (LORENZ | {"years": 3}, {}, "model: unknown key 'years'"),
        (LORENZ | {"fields": True}, {}, "has no fields"),
        ({"builtin": "sine"}, {}, "sine has no parameter 'rho'"),
        (LORENZ, {"values": [0] * 33}, "gives 1080 values a run, but the observations have 33"),
        (LORENZ, {"statistics": {"a": 1}}, "has 1 entries, for 33 values"),
        (LORENZ, {"truth": {"rho": 28}, "noise_sd": [1] * 3}, "3 entries, for 1080 values"),
        (LORENZ, {"truth": {"rho": 28}, "discrepancy_cov": [[1]]}, "33 rows of 33"),
        (LORENZ, {"truth": {"rho": 28}}, "give observations.noise_sd"),
    ],
)
def test_a_faulty_job_is_refused_before_any_run(
    tmp_path, monkeypatch, model, observations, message
):
    monkeypatch.delattr(lorenz63, "trajectory")
    job = {
        "model": model,
        "parameters": {"rho": STANDARD_NORMAL},
        "observations": observations or {"values": [0]},
        "method": {"name": "eki"},
    }
    with pytest.raises(hpcal.BadInput, match=message):
        calibrated(job, tmp_path)


def test_simulating_a_problem_loads_neither_numba_nor_torch(tmp_path):
    code = (
        "import sys, hpcal\n"
        "hpcal.simulate(*sys.argv[1:], draws=3)\n"
        "print({'numba', 'torch'} & set(sys.modules))"
    )
    result = run_command(ROOT / "jobs" / "lorenz63.toml", tmp_path / "a.nc", python=code)
    assert result.stdout.strip() == "set()"


def test_the_six_priors_of_cz_are_a_tenth_of_the_standard_values():
    job = tomllib.loads((ROOT / "jobs" / "cz-six.toml").read_text())
    assert list(job["parameters"]) == ["gam1", "gam2", "tda1", "tdb1", "tda2", "tdb2"]
    for name, prior in job["parameters"].items():
        standard = BUILTIN["cz"].standard[name]
        assert (prior["mean"], prior["sd"]) == pytest.approx((standard, abs(standard) / 10))
