"""What a calibration leaves behind, and what it does with a folder that exists."""

import json
import shutil
import subprocess
import sys

import arviz
import h5py
import numpy as np
import pytest
import xarray
from support import MODELS, STANDARD_NORMAL, calibrated, draws_of, python_job, run_command

import hpcal


def small_job(function="identity", values=(0.5,), **method):
    observations = {"values": values, "noise_sd": 0.1}
    sizes = {"ensemble": 10, "iterations": 3, "draws": 400} | method
    return python_job(function, {"x": STANDARD_NORMAL}, observations, **sizes)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return calibrated(small_job(), tmp_path_factory.mktemp("finished"))


def test_the_posterior_opens_in_arviz_and_xarray(finished):
    path = finished.status.run / "posterior.nc"
    data = arviz.from_netcdf(path)
    assert data.posterior["x"].dims == ("chain", "draw")
    assert np.array_equal(data.posterior["x"], finished.draws["x"])
    assert data.sample_stats["lp"].shape == data.posterior["x"].shape
    assert data.observed_data["summary"].sel(output="output[0]") == 0.5
    with xarray.open_dataset(path) as root:
        assert root.attrs["verdict"] == data.posterior.attrs["verdict"] == "ok"


def test_a_batch_holds_each_run_with_its_parameters(finished):
    with h5py.File(finished.status.run / "batches" / "00001.h5") as batch:
        assert batch["parameters"].shape == (10, 1)
        assert np.array_equal(batch["parameters"], batch["output"])
        assert np.array_equal(batch["output"], batch["summary"])
        assert batch["sound"][()].all()


def test_status_and_summary_print_what_python_gets(finished):
    run = finished.status.run
    assert json.loads(run_command("summary", run, "--json").stdout) == finished.to_dict()
    assert json.loads(run_command("status", run, "--json").stdout) == finished.status.to_dict()
    row = next(x for x in run_command("summary", run).stdout.splitlines() if x.startswith("x "))
    expected = list(finished.parameters["x"].values())
    assert [float(cell.removesuffix("x")) for cell in row.split()[1:]] == pytest.approx(
        expected, rel=0.01
    )


def test_reading_a_run_loads_neither_torch_nor_numba(finished):
    script = f"""
import sys, hpcal.cli, hpcal.text.results, hpcal.runtime.worker, hpcal.runtime.studying
hpcal.summary({str(finished.status.run)!r})
print(sorted({{"torch", "numba", "mpi4py"}} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_misfit_is_shown_first_and_without_intervals(tmp_path):
    job = small_job(values=[3.0])
    job["parameters"]["x"] = {"prior": "uniform", "lower": 0, "upper": 1}
    run = calibrated(job, tmp_path).status.run
    for name in "status", "summary":
        text = run_command(name, run).stdout
        assert text.startswith("Verdict: MISFIT")
        assert "output[0]" in text
        assert "95%" not in text
    assert "95%" not in hpcal.summary(run).parameters["x"]


def test_a_finished_run_is_left_alone_wherever_it_has_moved(finished, tmp_path):
    shutil.copytree(finished.status.run, tmp_path / "run")
    job = small_job()
    job["model"]["python"] = f"{shutil.copy(MODELS, tmp_path)}:identity"
    times = {path: path.stat().st_mtime_ns for path in (tmp_path / "run").rglob("*")}
    assert np.array_equal(draws_of(calibrated(job, tmp_path)), draws_of(finished))
    assert times == {path: path.stat().st_mtime_ns for path in (tmp_path / "run").rglob("*")}


def test_a_changed_job_or_model_is_refused_by_name(finished, tmp_path):
    job = small_job()
    job["parameters"]["x"] = STANDARD_NORMAL | {"sd": 2}
    with pytest.raises(hpcal.BadInput, match=r"parameters\.x\.sd was 1\.0 and is 2\.0"):
        hpcal.calibrate(job, finished.status.run)
    (tmp_path / "edited.py").write_text(MODELS.read_text() + "# edited")
    job = small_job() | {"model": {"python": f"{tmp_path}/edited.py:identity"}}
    with pytest.raises(hpcal.BadInput, match=r"model\.python has changed"):
        hpcal.calibrate(job, finished.status.run)
    assert hpcal.status(finished.status.run) == finished.status


def test_a_folder_of_other_things_is_not_touched(tmp_path):
    (tmp_path / "status.json").write_text('{"state": "done"}')
    with pytest.raises(hpcal.BadInput, match="not a run folder"):
        hpcal.calibrate(small_job(), tmp_path)
    with pytest.raises(hpcal.BadInput, match="not a run folder"):
        hpcal.status(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["status.json"]


@pytest.mark.parametrize(
    ("job", "error", "message"),
    [
        (small_job("broken"), hpcal.HpcalError, r"KeyError: 'nothing' \(user_models.py, line"),
        (small_job("table"), hpcal.HpcalError, r"returned shape \(2, 2\)"),
        (small_job("identiy"), hpcal.BadInput, "did you mean 'identity'"),
        (small_job(values=[1, 2]), hpcal.BadInput, "gives 1 values, but the observations have 2"),
    ],
)
def test_a_job_that_cannot_run_says_why_and_can_be_mended_in_place(tmp_path, job, error, message):
    with pytest.raises(error, match=message):
        calibrated(job, tmp_path)
    status = hpcal.status(tmp_path / "run")
    assert status.state == "failed"
    assert status.simulations <= 10
    assert calibrated(small_job(), tmp_path).status.simulations == 30


def test_a_model_without_any_noise_is_refused(tmp_path):
    with pytest.raises(hpcal.BadInput, match=r"give observations\.noise_sd"):
        calibrated(small_job() | {"observations": {"values": [0.5]}}, tmp_path)


def own_model(folder, source):
    folder.mkdir(exist_ok=True)
    (folder / "model.py").write_text(source)
    return small_job() | {"model": {"python": f"{folder}/model.py:run"}}


def test_jobs_in_one_process_do_not_share_their_modules(tmp_path):
    for factor in 1, 2:
        folder = tmp_path / str(factor)
        job = own_model(folder, "import physics\nrun = lambda theta, rng: physics.K * theta['x']")
        (folder / "physics.py").write_text(f"K = {factor}")
        mean = calibrated(job, folder).parameters["x"]["mean"]
        assert mean == pytest.approx(0.5 / factor, abs=0.03)


def test_a_model_may_change_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = own_model(tmp_path, "import os\nrun = lambda theta, rng: os.chdir('/') or theta['x']")
    assert hpcal.calibrate(job, "run", progress=False).status.run == tmp_path / "run"


def test_a_resume_gets_past_a_fault_that_has_gone(finished, tmp_path):
    source = f"""
import os
calls = []
def run(theta, rng):
    calls.append(1)
    if len(calls) > 11 and os.path.exists("{tmp_path}/fault"):
        raise OSError("the disk is away")
    return theta["x"]"""
    job = own_model(tmp_path, source)
    (tmp_path / "fault").touch()
    with pytest.raises(hpcal.HpcalError, match=r"9 of the 10 runs of batch 2 .* disk is away"):
        calibrated(job, tmp_path)
    assert hpcal.status(tmp_path / "run").failed == 9
    (tmp_path / "fault").unlink()
    assert np.array_equal(draws_of(calibrated(job, tmp_path)), draws_of(finished))


def test_a_worker_that_dies_is_reported(tmp_path):
    job = own_model(tmp_path, "import os\nrun = lambda theta, rng: os._exit(3)")
    with pytest.raises(hpcal.HpcalError, match="a worker died"):
        hpcal.calibrate(job, tmp_path / "run", workers=1, progress=False)


def test_a_posterior_is_never_replaced(finished, tmp_path):
    shutil.copytree(finished.status.run, run := tmp_path / "run")
    shutil.rmtree(run / "batches")
    with pytest.raises(hpcal.BadInput, match=r"observations\.values was"):
        calibrated(small_job(values=[0.7]), tmp_path)
    with pytest.raises(hpcal.BadInput, match="simulate did not write it"):
        hpcal.simulate(small_job(), run / "posterior.nc")
    assert hpcal.summary(run).parameters == finished.parameters


def test_bad_input_leaves_the_place_as_it_was(tmp_path):
    job = small_job("broken") | {"observations": {"truth": {"x": 0}, "noise_sd": 1}}
    (tmp_path / "made").mkdir()
    for name in "made", "new":
        with pytest.raises(hpcal.BadInput, match=r"fails at observations\.truth"):
            hpcal.calibrate(job, tmp_path / name, progress=False)
    assert list(tmp_path.rglob("*")) == [tmp_path / "made"]
