"""A longer job extends a run. Any other change is refused by name."""

import json
import shutil

import numpy as np
import pytest
import xarray
from support import shared
from watched import STOP

import hpcal
from hpcal.priors import Prior


@pytest.fixture
def job(watched):
    watched.edit('"eki", ensemble = 20, iterations = 5', '"ces", draws = 400, simulations = 120')
    return watched


def batches(job):
    return {path.name: path.read_bytes() for path in (job.run / "batches").glob("*.h5")}


@pytest.mark.parametrize("longer", ["simulations = 156", "iterations = 13"])
def test_finished_batches_stay_and_new_ones_follow(job, longer):
    first, before = job.calibrate(), batches(job)
    job.edit("simulations = 120", longer)
    second = job.calibrate()
    assert (second.status.simulations, second.status.planned) == (156, 156)
    assert len(job.finished) == len(set(job.finished)) == 156
    assert before.items() < batches(job).items()
    assert second.parameters["x"]["mean"] == pytest.approx(first.parameters["x"]["mean"], abs=0.05)
    earlier = xarray.load_dataset(job.run / "posterior-120.nc", group="posterior")
    assert np.array_equal(earlier["x"], first.draws["x"])

    # Each batch can still be proposed again, under the plan that it had.
    shutil.rmtree(job.run / "checkpoints")
    (job.run / "posterior.nc").unlink()
    assert np.array_equal(job.calibrate().draws["x"], second.draws["x"])
    assert len(job.finished) == 156


def test_a_stopped_run_is_extended_without_losing_its_batch_under_way(job):
    job.trouble(STOP)
    with pytest.raises(hpcal.Stopped):
        job.calibrate()
    job.calm()
    job.edit("simulations = 120", "simulations = 144")
    assert job.calibrate().status.simulations == 144
    assert len(job.finished) == len(set(job.finished)) == 144


def test_a_processor_that_rounds_differently_repeats_no_run(job, monkeypatch):
    job.trouble(STOP)
    with pytest.raises(hpcal.Stopped):
        job.calibrate()
    job.calm()
    exact = Prior.from_normal
    monkeypatch.setattr(Prior, "from_normal", lambda *given: np.nextafter(exact(*given), 9))
    job.calibrate()
    monkeypatch.undo()
    job.edit("simulations = 120", "simulations = 144")
    assert job.calibrate().status.simulations == len(job.finished) == 144


def test_an_eki_run_that_was_cut_short_goes_on_to_converge(watched):
    watched.edit("iterations = 5", "iterations = 1")
    assert "still moving" in " ".join(watched.calibrate().status.warnings)
    watched.edit("iterations = 1", "iterations = 8")
    result = watched.calibrate()
    assert "still moving" not in " ".join(result.status.warnings)
    assert len(set(watched.finished)) == len(watched.finished) == result.status.simulations > 20


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("iterations = 5", "iterations = 4", r"method\.iterations was 5 and is 4"),
        ("iterations = 5", "iterations = 5, simulations = 900", "adds no iteration"),
        ("= 20, iterations = 5", "= 30, iterations = 6", r"\(method\.ensemble was 20 and is 30\)"),
        ("= 5 }", "= 5, threads = 2 }", r"method\.threads was 1 and is 2"),
        ("0.5, 0.1", "0.6, 0.1", r"observations\.values was"),
        ("model.python", "seed = 2\nmodel.python", "seed was 0 and is 2"),
    ],
)
def test_any_other_change_is_refused_and_nothing_is_written(watched, unbroken, old, new, message):
    watched.copy_run(unbroken)
    files = {path: path.stat().st_mtime_ns for path in watched.run.rglob("*")}
    watched.edit(old, new)
    with pytest.raises(hpcal.BadInput, match=message):
        watched.calibrate()
    assert files == {path: path.stat().st_mtime_ns for path in watched.run.rglob("*")}


def test_a_change_in_a_module_that_the_model_imports_is_refused(watched):
    model, package = watched.folder / "model.py", watched.folder / "physics"
    model.write_text(f"import tables\n{model.read_text()}")
    (watched.folder / "tables.py").write_text("from physics.ocean import DEPTH")
    package.mkdir()
    (package / "ocean.py").write_text("DEPTH = 50")
    watched.calibrate()
    (watched.folder / "plots.py").write_text("import tables")  # no part of the model
    (package / ".ipynb_checkpoints").mkdir()
    (package / ".ipynb_checkpoints" / "ocean-checkpoint.py").write_text("DEPTH = 55")
    watched.calibrate()
    (package / "ocean.py").write_text("DEPTH = 60")
    with pytest.raises(hpcal.BadInput, match=r"model\.python\.imports\.physics/ocean\.py has chan"):
        watched.calibrate()


def test_a_changed_observation_file_is_refused(watched):
    table = shared("observations", "sstoi.indices.txt").read_text()
    (watched.folder / "record.txt").write_text(table)
    period = 'file = "record.txt", column = "NINO3.4", start = "1990-01", end = "1990-02"'
    watched.edit("values = [0.5, 0.1]", period)
    watched.calibrate()
    (watched.folder / "record.txt").write_text(table.replace("0.1", "0.2", 1))
    with pytest.raises(hpcal.BadInput, match=r"observations\.file has changed"):
        watched.calibrate()


def test_the_result_records_its_job_versions_and_checksums(unbroken):
    recorded = xarray.load_dataset(unbroken.run / "posterior.nc").attrs
    assert json.loads(recorded["job"])["model.python"].startswith("sha256:")
    assert json.loads(recorded["versions"])["numpy"] == np.__version__
    assert recorded["threads"] == 1
