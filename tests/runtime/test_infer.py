"""A finished npe run answers other observations."""

import json
import shutil

import numpy as np
import pytest
import xarray
from click.testing import CliRunner
from closed_forms import CUBIC_VALUES, assert_gaussian, cubic_job, linear_posterior, long_case
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MODELS, calibrated, draws_of, python_job, run_command
from user_models import CUBIC, monthly

import hpcal
from hpcal.cli import main
from hpcal.methods.neural import fitting
from hpcal.runtime import worker

NPE = {"method": {"name": "npe", "simulations": 1000}}
OTHER = CUBIC @ [-1, 0.5, 1, -0.3]


def assert_answers(summary, values, noise=0.01 * np.eye(5)):  # noqa: B008
    assert summary.verdict == "ok"
    assert_gaussian(draws_of(summary), *linear_posterior(CUBIC, values, noise), within=0.2)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return calibrated(cubic_job() | NPE, tmp_path_factory.mktemp("npe")).status.run


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1.5, 1.5), min_size=4, max_size=4))
def test_any_observation_gets_its_closed_form(run, theta):
    assert_answers(hpcal.infer(run, CUBIC @ theta), CUBIC @ theta)


def test_nothing_is_run_trained_or_changed(run, monkeypatch):
    monkeypatch.delattr(worker.Simulator, "run")
    monkeypatch.delattr(fitting, "train")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    trained = hpcal.TrainedRun(run)
    first, _, again = (trained.infer(values) for values in (OTHER, CUBIC_VALUES, OTHER))
    np.testing.assert_array_equal(draws_of(first), draws_of(again))
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_command_reads_values_or_a_job_and_writes_a_posterior(run, tmp_path):
    (job := tmp_path / "new.toml").write_text(f"observations.values = {OTHER.tolist()}")
    expected, out = hpcal.infer(run, job=job, draws=500), tmp_path / "new.nc"
    words = "--values", ",".join(map(str, OTHER)), "--draws", 500, "--out", out, "--json"
    shown = json.loads(run_command("infer", run, *words).stdout)
    assert shown["parameters"]["a"]["mean"] == expected.parameters["a"]["mean"]
    assert np.array_equal(xarray.load_dataset(out, group="posterior")["a"], expected.draws["a"])
    assert xarray.load_dataset(out, group="observed_data")["summary"].values == pytest.approx(OTHER)


def test_an_observation_unlike_any_run_is_a_misfit(run):
    assert hpcal.infer(run, 100 * OTHER).verdict == "misfit"


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ([1, 2, 3], "trained on 5 values, and these are 3"),
        ([1, 2, 3, 4, np.nan], "finite"),
        ({"values": OTHER, "noise_sd": 0.2}, "observations.noise_sd"),
        ({"truth": dict.fromkeys("abcd", 0)}, "hpcal simulate"),
        ({"valeus": OTHER}, "values"),
        (None, "give the new observations"),
    ],
)
def test_observations_that_the_network_cannot_answer_are_refused(run, observations, message):
    with pytest.raises(hpcal.BadInput, match=message):
        hpcal.infer(run, observations)


def test_only_an_earlier_answer_is_overwritten(run, tmp_path):
    for _ in range(2):
        hpcal.infer(run, OTHER, out=tmp_path / "answer.nc")
    with pytest.raises(hpcal.BadInput, match="infer did not write it"):
        hpcal.infer(run, OTHER, out=run / "posterior.nc")


def test_a_run_of_another_method_is_refused(unbroken):
    with pytest.raises(hpcal.BadInput, match="need a run of npe"):
        hpcal.infer(unbroken.run, [0.5, 0.1])


def test_a_damaged_estimator_is_made_anew_without_a_run(run, tmp_path, monkeypatch):
    path = shutil.copytree(run, tmp_path / "run") / "estimator.h5"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(hpcal.HpcalError, match="calibrate again"):
        hpcal.infer(tmp_path / "run", OTHER)
    monkeypatch.delattr(worker.Simulator, "run")
    calibrated(cubic_job() | NPE, tmp_path)
    assert hpcal.infer(tmp_path / "run", OTHER).parameters == hpcal.infer(run, OTHER).parameters


def test_a_noise_matrix_comes_from_the_runs_job(tmp_path):
    noise = 0.01 * 0.7 ** np.abs(np.subtract.outer(np.arange(5), np.arange(5)))
    job = cubic_job() | NPE | {"observations": {"values": CUBIC_VALUES, "noise_cov": noise}}
    run = calibrated(job, tmp_path).status.run
    with pytest.raises(hpcal.BadInput, match="job file too"):
        hpcal.infer(run, OTHER)
    assert_answers(hpcal.infer(run, OTHER, job=job), OTHER, noise)


@pytest.mark.parametrize(
    "summary",
    [
        {"kind": "window_means", "window": 20},
        pytest.param({"kind": "learned"}, marks=pytest.mark.slow),
        pytest.param({"python": f"{MODELS}:mean_and_power"}, marks=pytest.mark.slow),
    ],
)
def test_a_new_series_goes_through_the_runs_summary(tmp_path, summary):
    job = long_case()[0] | NPE | {"summary": summary}
    values = job["observations"]["values"]
    own = calibrated(job, tmp_path)
    again = hpcal.infer(own.status.run, values, job=job if "python" in summary else None)
    assert again.verdict == own.verdict == "ok"
    assert_gaussian(draws_of(again), draws_of(own).mean(axis=0), np.cov(draws_of(own).T), 0.12)


@pytest.mark.parametrize(
    ("text", "is_clear"),
    [
        *((text, True) for text in ("-1,.5,0,1,2", "-1 , .5,\n0,  1,2,", "[-1 .5 0\t1 2]\n")),
        ("-1;0.5;0;1;2", True),
        *((text, False) for text in ("-1;0,5;0;1;2", "-1 0,5 0 1", "-1,,.5,0,1,2")),
    ],
)
def test_values_are_read_as_typed_unless_that_is_ambiguous(run, text, is_clear):
    result = CliRunner().invoke(main, ["infer", str(run), "--json", f"--values={text}"])
    if is_clear:
        expected = hpcal.infer(run, [-1, 0.5, 0, 1, 2]).to_dict()["parameters"]
        assert json.loads(result.stdout)["parameters"] == expected
    else:
        assert "is not a list of numbers" in result.stderr


def test_a_record_may_have_other_months_but_not_more(tmp_path):
    values = monthly({"memory": 0.8}, np.random.default_rng(0))

    def table(year):
        rows = [f"{year + i // 12} {i % 12 + 1} 27 {x}" for i, x in enumerate(values)]
        (path := tmp_path / f"{year}.txt").write_text("\n".join(["YR MON NINO3.4 ANOM", *rows]))
        return {"file": path, "column": "NINO3.4"}

    priors = {"memory": {"prior": "uniform", "lower": 0, "upper": 0.95}}
    observations = table(1980) | {"start": "1980-01", "end": "1999-12"}
    job = python_job("monthly", priors, observations) | {"summary": {"kind": "enso_statistics"}}
    run = calibrated(job | NPE, tmp_path).status.run
    assert hpcal.infer(run, table(2000)).parameters == hpcal.infer(run, values).parameters
    observed = xarray.load_dataset(run / "posterior.nc", group="observed_data")["summary"]
    given = {"statistics": observed.to_series().to_dict(), "start": "1950-01"}
    same = hpcal.infer(run, given | {"end": "1969-12"})
    assert same.parameters["memory"] == pytest.approx(hpcal.infer(run, values).parameters["memory"])
    with pytest.raises(hpcal.BadInput, match="240 values, and these are 120"):
        hpcal.infer(run, given | {"end": "1959-12"})
