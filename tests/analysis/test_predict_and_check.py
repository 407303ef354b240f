"""The commands that run the real model again."""

import json
import shutil

import numpy as np
import pytest
from closed_forms import cubic_job
from support import MODELS, SHORT_TWIN, STANDARD_NORMAL, calibrated, python_job, run_command
from user_models import CUBIC
from watched import STOP

import hpcal
from hpcal.methods import ces


def predicted(run, **options):
    with hpcal.predict(run, progress=False, **options).open() as runs:
        return runs.load()


@pytest.fixture
def sampled(watched):
    watched.edit('"eki"', '"ces"')
    watched.calibrate()
    (watched.folder / "finished").write_text("")
    return watched


def test_a_prediction_is_the_real_model_at_posterior_draws(cubic):
    runs, summary = predicted(cubic, draws=30), hpcal.summary(cubic)
    theta = np.transpose([runs[name] for name in "abcd"])
    assert np.allclose(runs["output"], theta @ CUBIC.T)
    assert np.isin(runs["a"], summary.draws["a"]).all()
    assert predicted(cubic, map=True)["b"].item() == summary.parameters["b"]["map"]
    assert sorted(path.name for path in (cubic / "predictions").iterdir()) == [
        "draws-30.nc",
        "map.nc",
    ]


def test_a_model_may_run_past_the_observations(decay):
    usual, longer = predicted(decay, draws=20), predicted(decay, draws=20, values={"steps": 15})
    assert longer["output"].shape == (20, 15)
    assert np.array_equal(longer["summary"], usual["summary"])
    assert hpcal.figure(decay, "predictive").axes[0].get_xlim()[1] > 14


@pytest.mark.slow
def test_the_cz_model_runs_longer_and_has_its_figures(tmp_path):
    (job := tmp_path / "twin.toml").write_text(SHORT_TWIN)
    run = hpcal.calibrate(job, progress=False).status.run
    usual, longer = predicted(run, map=True), predicted(run, map=True, years=9, fields=True)
    assert longer["sst"].shape == (1, 9 * 36, 20, 27)
    assert np.array_equal(longer["output"][:, : 6 * 36], usual["output"])
    assert np.array_equal(longer["summary"], usual["summary"])
    with pytest.raises(hpcal.BadInput, match="from the calibration's 6"):
        predicted(run, years=5)
    assert {"nino34", "spectrum", "hovmoller", "sst"} < hpcal.plot(run).files.keys()
    plots = hpcal.plot(run / "predictions/map.nc", out=tmp_path)
    assert [*plots.files, *plots.missing] == [
        "predictive",
        "nino34",
        "spectrum",
        "hovmoller",
        "sst",
    ]
    assert "--fields" in plots.missing["sst"]


def test_a_prediction_resumes_and_is_the_same_under_mpi(sampled, tmp_path):
    other = shutil.copytree(sampled.run, tmp_path / "other.run")
    sampled.trouble(STOP)
    with pytest.raises(hpcal.Stopped):
        predicted(sampled.run)
    sampled.calm()
    resumed = predicted(sampled.run)
    assert len(sampled.finished) == len(resumed["x"]) == 100
    result = json.loads(run_command("predict", other, "--json", ranks=3).stdout)
    assert (result["verdict"], result["runs"]) == ("ok", 100)
    assert predicted(other).drop_vars("seconds").equals(resumed.drop_vars("seconds"))
    assert len(sampled.finished) == 200


def test_a_job_may_move_with_its_run_but_its_model_may_not_change(sampled, tmp_path_factory):
    moved = shutil.move(sampled.folder, tmp_path_factory.mktemp("elsewhere") / "project")
    assert len(predicted(moved / "job.run", draws=3)["x"]) == 3
    with (moved / "model.py").open("a") as file:
        file.write("# changed\n")
    with pytest.raises(hpcal.BadInput, match=r"model\.python has changed(.|\n)*--job"):
        predicted(moved / "job.run", draws=4)
    with pytest.raises(hpcal.BadInput, match=r"model\.python has changed"):
        hpcal.check(moved / "job.run", job=moved / "job.toml")
    assert len(predicted(moved / "job.run", draws=3, job=moved / "job.toml")["x"]) == 3
    assert len([*(moved / "job.run/predictions").iterdir()]) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "from 1 to"),
        ({"draws": 10**6}, "from 1 to"),
        ({"draws": 5, "map": True}, "not both"),
        ({"years": 50}, "is for the cz model"),
        ({"values": {"aa": 1}}, "did you mean 'a'"),
    ],
)
def test_a_bad_request_is_refused_before_any_run(cubic, options, message):
    with pytest.raises(hpcal.BadInput, match=message):
        predicted(cubic, **options)
    assert not (cubic / "predictions").exists()


def test_an_extended_run_sets_its_old_predictions_and_check_aside(sampled):
    hpcal.check(sampled.run, draws=20, progress=False)
    sampled.edit("iterations = 5", "iterations = 6")
    sampled.calibrate()
    assert (sampled.run / "predictions-100/draws-20.nc").exists()
    assert hpcal.plot(sampled.run, ["misfit", "predictive", "ranks"]).missing.keys() == {
        "predictive",
        "ranks",
    }


def test_without_trials_a_check_gives_their_cost_and_no_verdict(sampled):
    text = run_command("check", sampled.run, "--trials", 60, "--dry-run").stdout
    assert "60 calibrations and up to 6160 model runs" in text
    assert not sampled.finished
    check = hpcal.check(sampled.run, progress=False)
    assert (check.verdict, check.predictive.verdict, check.enough_trials) == (
        "not checked",
        "passed",
        50,
    )
    assert len(sampled.finished) == 100


@pytest.mark.slow
def test_trials_use_the_real_model_resume_and_add_up(sampled, tmp_path, capsys):
    other = shutil.copytree(sampled.run, tmp_path / "other.run")
    sampled.trouble(STOP)
    with pytest.raises(hpcal.Stopped):
        hpcal.check(sampled.run, trials=2, draws=20)
    assert (
        "makes 2 calibrations and up to 222 model runs" in capsys.readouterr().err.splitlines()[0]
    )
    sampled.calm()
    for trials in 2, 3, None:
        check = hpcal.check(sampled.run, trials=trials, draws=20, progress=False)
    assert len(sampled.finished) == 20 + 3 * 101
    assert check.calibration.trials + sum(check.left_out.values()) == 3
    at_once = hpcal.check(other, trials=3, draws=20, workers=2, progress=False)
    assert np.array_equal(at_once.calibration.ranks.marginal, check.calibration.ranks.marginal)


@pytest.mark.slow
def test_a_network_of_prior_draws_is_reused(watched):
    watched.edit('"eki", ensemble = 20, iterations = 5', '"npe", simulations = 300')
    watched.calibrate()
    check = hpcal.check(watched.run, trials=60, draws=20, progress=False)
    assert (check.cost.reuses_network, check.calibration.trials) == (True, 60)
    assert len(watched.finished) - 300 in range(80, 90)  # with the few that show that it has noise
    assert {"ranks", "coverage", "training"} <= hpcal.plot(watched.run).files.keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    "errors",
    [{"noise_sd": 0.1}, {"noise_sd": 0.03, "discrepancy_sd": 0.1}],
    ids=["noise", "discrepancy"],
)
def test_an_exact_method_passes(tmp_path, errors):
    job = cubic_job(name="eks", ensemble=20, iterations=6, draws=200)
    job["observations"] = {"values": job["observations"]["values"]} | errors
    calibrated(job, tmp_path)
    assert hpcal.check(tmp_path / "run", trials=50, progress=False).verdict == "passed"
    assert "found no fault" in hpcal.summary(tmp_path / "run").advice


@pytest.mark.slow
def test_noise_and_discrepancy_reach_the_trials_through_a_nonlinear_summary(tmp_path):
    observations = {"truth": {"x": 0.3, "y": 1}, "noise_sd": 0.5, "discrepancy_sd": 0.05}
    job = python_job("long_series", dict.fromkeys("xy", STANDARD_NORMAL), observations)
    job |= {
        "summary": {"python": f"{MODELS}:mean_and_power"},
        "method": {"name": "npe", "simulations": 3000},
    }
    calibrated(job, tmp_path)
    assert not hpcal.check(tmp_path / "run", trials=60, progress=False).calibration.is_overconfident


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shift", "width", "fault", "verdict"),
    [
        (0, 1, None, "ok"),
        (0, 0.5, "too narrow", "unreliable"),
        pytest.param(1, 1, "shifted up", "unreliable", marks=pytest.mark.exhaustive),
        pytest.param(0, 2, "too wide", "ok", marks=pytest.mark.exhaustive),
    ],
)
def test_a_method_that_errs_is_caught_and_every_command_says_so(
    cubic, monkeypatch, shift, width, fault, verdict
):
    def conclude(*arguments, honest=ces.conclude):
        result = honest(*arguments)
        mean, sd = result.draws.mean(axis=(0, 1)), result.draws.std(axis=(0, 1))
        result.draws[:] = mean + shift * sd + width * (result.draws - mean)
        return result

    monkeypatch.setattr(ces, "conclude", conclude)
    check = hpcal.check(cubic, trials=50, progress=False)
    assert [*check.calibration.faults] == [fault] * bool(fault)
    assert hpcal.status(cubic).verdict == verdict
    assert (fault or "passed") in run_command("summary", cubic).stdout


def test_a_best_fit_is_predicted_and_cannot_be_checked(watched):
    run = watched.calibrate().status.run
    assert predicted(run)["x"].item() == hpcal.summary(run).parameters["x"]["best_fit"]
    with pytest.raises(hpcal.BadInput, match="no posterior to check"):
        hpcal.check(run)


def test_runs_that_an_outage_spoiled_are_made_again(sampled):
    (sampled.folder / "finished").write_text("0\n" * 45)
    sampled.trouble("raise OSError('the licence server is down')")
    check = hpcal.check(sampled.run, trials=2, draws=20, progress=False)
    assert (check.verdict, check.left_out) == ("not checked", {"failed": 2})
    assert "15 of 20 runs at posterior draws failed." in sampled.status.warnings
    sampled.calm()
    check = hpcal.check(sampled.run, trials=2, progress=False)
    assert (check.predictive.runs, check.left_out.get("failed")) == (20, None)


def test_trials_take_the_noise_of_a_record_with_gaps(tmp_path):
    (tmp_path / "y.csv").write_text("y\n0.1\nNaN\n0.3\n0.2\n0.9\n")
    job = cubic_job(name="eks", ensemble=20) | {"summary": {"python": f"{MODELS}:mean_and_power"}}
    job["observations"] = {"file": tmp_path / "y.csv", "noise_sd": [0.1] * 5}
    calibrated(job, tmp_path)
    check = hpcal.check(tmp_path / "run", trials=1, draws=20, progress=False)
    assert check.calibration.trials + sum(check.left_out.values()) == 1
