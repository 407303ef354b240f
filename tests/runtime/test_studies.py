"""A sweep over settings and seeds, and the jobs that come with hpcal."""

import json
import tomllib

import numpy as np
import pytest
from closed_forms import cubic_job
from support import ROOT, draws_of, run_command
from watched import STOP

import hpcal
from hpcal.job.job import read_tables
from hpcal.job.study import Study

SWEEP = "study = { seeds = 2, sweep.method.ensemble = [10, 20] }\n"


@pytest.fixture
def study(watched):
    watched.path.write_text(watched.path.read_text() + SWEEP)
    return watched


def test_each_member_is_the_plain_job_with_its_setting_and_seed(study, unbroken):
    status = study.calibrate()
    assert (status.state, status.simulations, status.planned) == (
        "finished",
        len(study.finished),
        300,
    )
    own = hpcal.summary(study.run / "ensemble=20/seed-0.run")
    assert np.array_equal(draws_of(own), draws_of(hpcal.summary(unbroken.run)))
    assert own.best != hpcal.summary(study.run / "ensemble=20/seed-1.run").best
    with pytest.raises(hpcal.BadInput, match="holds a study: use `hpcal compare`"):
        hpcal.summary(study.run)


def test_a_study_resumes_under_mpi_and_takes_more_seeds(study):
    assert hpcal.dry_run(study.path).simulations == 300
    (study.folder / "finished").write_text("")
    study.trouble(STOP)
    with pytest.raises(hpcal.Stopped):
        study.calibrate()
    study.calm()
    assert study.status.state == "interrupted"
    assert hpcal.compare(study.run).settings[0].verdicts == {"best_fit": 1, "waiting": 1}
    study.edit("seeds = 2", "seeds = 3")
    status = json.loads(run_command("calibrate", study.path, "--json", ranks=3).stdout)
    assert (status["state"], status["simulations"]) == ("finished", len(study.finished))
    assert status["warnings"] == ["Its 6 calibrations: 6 best_fit."]


@pytest.mark.parametrize("workers", [None, 2])
def test_a_calibration_that_fails_does_not_end_the_others(tmp_path, workers):
    job = cubic_job(name="eks")
    models = [job["model"]["python"].replace("cubic", name) for name in ("broken", "cubic")]
    job["study"] = {"sweep": {"model.python": models}}
    status = hpcal.calibrate(job, tmp_path / "run", workers=workers, progress=False)
    assert status.state == "finished"
    assert status.warnings[0] == "Its 2 calibrations: 1 failed, 1 gaussian."


def test_compare_scores_each_setting_against_the_reference_of_its_seed(tmp_path):
    job = cubic_job() | {"method": {"draws": 2000}}
    job["observations"] = {"truth": dict.fromkeys("abcd", 0.5), "noise_sd": 0.1}
    cases = {"exact": {"method": {"name": "eks"}}, "uki": {"method": {"name": "uki"}}}
    cases["abc"] = {"method": {"name": "abc"}, "sweep": {"method": {"simulations": [500, 3000]}}}
    job["study"] = {"seeds": 2, "cases": cases, "reference": "exact"}
    hpcal.calibrate(job, tmp_path / "run", progress=False)
    exact, uki, few, many = (result := hpcal.compare(tmp_path / "run")).settings
    assert "js" not in exact.figures
    assert uki.figures["js"]["most"] < 0.16 < 0.5 < many.figures["js"]["least"]
    assert [each.figures["runs"]["mean"] for each in (few, many)] == [500, 3000]
    assert uki.parameters["a"]["sd"]["mean"] == pytest.approx(0.203, 0.01)
    assert result.figure.exists()
    assert "abc,simulations=500" in run_command("compare", tmp_path / "run").stdout


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"seed": 3}, "did you mean 'seeds'"),
        ({"sweep": {"method": {"ensemble": 10}}}, "should be a list"),
        ({"sweep": {"method": {"ensemble": [10, 10]}}}, "a value twice"),
        ({"sweep": {"method": {"ensemble": [10, 1]}}}, "in the study's ensemble=1: .*greater"),
        ({"cases": {"one": {"methods": {}}}}, "did you mean 'method'"),
        ({"cases": {"one": {}}, "reference": "two"}, "there is no case 'two'"),
        ({"seeds": 10**9}, "over 10000 calibrations"),
    ],
)
def test_a_bad_study_is_refused_before_any_run(tmp_path, study, message):
    with pytest.raises(hpcal.BadInput, match=message):
        hpcal.calibrate(cubic_job() | {"study": study}, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_study_and_a_single_run_keep_out_of_each_others_folders(study, unbroken):
    with pytest.raises(hpcal.BadInput, match="holds a single run"):
        hpcal.calibrate(study.path, unbroken.run)
    study.calibrate()
    with pytest.raises(hpcal.BadInput, match="holds a study"):
        hpcal.calibrate(unbroken.path, study.run)


def test_any_name_of_a_case_stays_inside_the_folder():
    names = ["..", "../x", "a/b", "a%2Fb", "é" * 200, ".hidden"]
    study = Study.of(read_tables(cubic_job() | {"study": {"cases": {name: {} for name in names}}}))
    folders = {member.folder.removesuffix("/seed-1.run") for member in study.jobs}
    assert len(folders) == len(names)
    assert not any("/" in each or each.startswith(".") or len(each) > 100 for each in folders)


def test_a_swept_prior_replaces_the_jobs_and_a_case_keeps_its_own_value():
    job, flat = cubic_job(), {"prior": "uniform", "lower": 0, "upper": 1}
    sweep = {"parameters": {"a": [flat], "b": {"sd": [3]}}, "method": {"ensemble": [10, 20]}}
    job["study"] = {"sweep": sweep, "cases": {"own": {"method": {"ensemble": 50}}}}
    ((tables, _),) = Study.of(read_tables(job)).jobs.values()
    assert tables["parameters"]["a"] == flat
    assert tables["parameters"]["b"] == {"prior": "normal", "mean": 0, "sd": 3}
    assert tables["method"]["ensemble"] == 50


def test_a_finished_study_has_nothing_left_and_takes_no_other_budget(study):
    study.calibrate()
    assert hpcal.dry_run(study.path).simulations == 0
    study.edit("iterations = 5", "iterations = 6")
    with pytest.raises(hpcal.BadInput, match="its budget has changed"):
        study.calibrate()


def test_a_dry_run_tries_each_model_of_a_study(tmp_path):
    job = cubic_job()
    job["study"] = {
        "sweep": {
            "model.python": [
                job["model"]["python"].replace("cubic", name) for name in ("cubic", "broken")
            ]
        }
    }
    with pytest.raises(hpcal.HpcalError, match="KeyError"):
        hpcal.dry_run(job, tmp_path / "run")


def reduced(tables):
    """Each setting of the job, with one seed and the least of its budgets."""
    jobs = {"": tables}
    if "study" in tables:
        members = Study.of(read_tables(tables | {"study": tables["study"] | {"seeds": 1}})).jobs
        jobs = {member.curve: own.given for member, own in members.items()}
    for job in jobs.values():
        method = {k: v for k, v in job["method"].items() if k not in ("ensemble", "iterations")}
        size = 20 if method["name"] == "boed" else 200
        yield job | {"method": method | {"simulations": size, "draws": 200}}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "jobs").glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_job_runs_at_a_reduced_size(tmp_path, path):
    assert hpcal.dry_run(path, tmp_path / "whole").simulations
    for number, job in enumerate(reduced(tomllib.loads(path.read_text()))):
        summary = hpcal.calibrate(job, tmp_path / str(number), progress=False)
        assert summary.status.state == "finished"
        assert np.isfinite(draws_of(summary)).all()
