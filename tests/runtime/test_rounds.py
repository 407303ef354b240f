"""The neural methods and abc under MPI, stopped, extended, and on another run's stored runs."""

import h5py
import pytest
from closed_forms import assert_cubic, cubic_job
from stopped_training import stop_at_lesson
from support import draws_of, run_command, tiered
from watched import STOP, WatchedJob

import hpcal

KALMAN = '"eki", ensemble = 20, iterations = 5'
SNPE = '"snpe", rounds = 3, simulations = 150'


def job_in(folder, method):
    folder.mkdir()
    (job := WatchedJob(folder)).edit(KALMAN, f"{method}, draws = 400")
    return job


def run(folder, name, simulations, **method):
    method |= {"name": name, "simulations": simulations}
    return hpcal.calibrate(cubic_job() | {"method": method}, folder, progress=False)


@pytest.mark.parametrize(
    "method",
    tiered(
        ['"npe", simulations = 100', '"abc", simulations = 100'],
        [SNPE, '"nle", simulations = 150'],
        ['"nre", simulations = 150', '"snpe", start = "eki", simulations = 150'],
    ),
)
def test_a_stopped_run_goes_on_to_the_same_draws(tmp_path, method):
    unbroken, job = (job_in(tmp_path / name, method) for name in "ab")
    runs = unbroken.calibrate().status.simulations
    job.trouble(STOP)
    with pytest.raises(hpcal.Stopped):
        job.calibrate()
    job.calm()
    job.calibrate()
    assert job.matches(unbroken)
    assert len(job.finished) == runs


def test_training_goes_on_from_the_lesson_that_was_saved(tmp_path, monkeypatch):
    unbroken, job = (job_in(tmp_path / name, '"npe", simulations = 100') for name in "ab")
    steps = unbroken.calibrate().diagnostics["training_steps"]
    lessons = stop_at_lesson(monkeypatch, 4)
    with pytest.raises(hpcal.Stopped):
        job.calibrate()
    job.calibrate()
    assert job.matches(unbroken)
    assert lessons == sorted([300, *range(0, steps, 100)])
    assert all(h5py.is_hdf5(path) for path in (job.run / "checkpoints").iterdir())


@pytest.mark.slow
def test_workers_without_torch_give_the_draws_of_one_process(tmp_path):
    alone, job = (job_in(tmp_path / name, SNPE) for name in "ab")
    alone.calibrate()
    run_command("calibrate", job.path, ranks=3)
    assert job.matches(alone)


@pytest.mark.slow
@pytest.mark.parametrize("method", ['"npe"', '"snpe", rounds = 2'])
def test_a_finished_run_can_only_be_extended(tmp_path, method):
    job = job_in(tmp_path / "job", f"{method}, simulations = 200")
    first = job.calibrate()
    assert job.calibrate().parameters == first.parameters
    job.edit("draws", 'estimator = "maf", draws')
    with pytest.raises(hpcal.BadInput, match=r"method\.estimator"):
        job.calibrate()
    job.edit('200, estimator = "maf"', "300")
    assert job.calibrate().diagnostics["training_runs"] > first.diagnostics["training_runs"]
    assert len(job.finished) == len(set(job.finished)) == 300


@pytest.fixture(scope="module")
def kalman_run(tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("kalman") / "run", "ces", 500, ensemble=100)
    return folder


@pytest.mark.parametrize(
    ("name", "options", "taken"), [("npe", {}, 0), ("nle", {"rounds": 1}, 500)]
)
def test_only_a_likelihood_takes_runs_that_were_not_drawn_from_the_prior(
    tmp_path, kalman_run, name, options, taken
):
    result = run(tmp_path / "run", name, 700, reuse=kalman_run, **options)
    assert (result.status.simulations, result.status.reused) == (700, taken)
    assert_cubic(draws_of(result), within=0.2)


@pytest.mark.slow
def test_only_the_first_round_of_snpe_counts_as_draws_of_the_prior(tmp_path):
    run(tmp_path / "rounds", "snpe", 400, rounds=2)
    assert run(tmp_path / "one", "npe", 400, reuse=tmp_path / "rounds").status.reused == 200
    assert run(tmp_path / "more", "snpe", 1000, reuse=tmp_path / "one").status.reused == 400
