"""Taking the stored runs of another run instead of repeating them."""

import json
import shutil

import h5py
import numpy as np
import pytest
from closed_forms import CUBIC_PRIORS, CUBIC_VALUES, assert_cubic, cubic_job
from support import MODELS, STANDARD_NORMAL, draws_of, run_command
from user_models import CUBIC

import hpcal
from hpcal.errors import BadInput, Stopped
from hpcal.runtime import loop, worker
from hpcal.store.files import checksum
from hpcal.text.results import summary_text

POWER = {"python": f"{MODELS}:mean_and_power"}


def abc_job(function="noisy_cubic", simulations=300, **method):
    return cubic_job(function) | {"method": {"name": "abc", "simulations": simulations} | method}


def run(job, folder):
    return hpcal.calibrate(job, folder, progress=False)


def stored(folder, name):
    columns = []
    for path in sorted(folder.glob("batches/*.h5")):
        with h5py.File(path) as file:
            columns.append(file[name][()])
    return np.concatenate(columns)


def contents(folder):
    return {path: checksum(path) for path in folder.rglob("*") if path.is_file()}


def stop_before_gathering(job, folder, monkeypatch):
    def stopped(*_, **__):
        raise Stopped

    with monkeypatch.context() as patch:
        patch.setattr(loop, "write_batch", stopped)
        with pytest.raises(Stopped):
            run(job, folder)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run(abc_job(), folder := tmp_path_factory.mktemp("finished") / "other")
    return folder


@pytest.fixture
def other(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "other")


@pytest.fixture
def simulated(monkeypatch):
    """The parameters of each run that the model makes from now on."""
    calls, original = [], worker.Simulator.run
    monkeypatch.setattr(
        worker.Simulator, "run", lambda *given: calls.append(given[1]) or original(*given)
    )
    return calls


def test_stored_draws_are_taken_and_new_ones_share_no_random_number(other, tmp_path, simulated):
    before, new = contents(other), tmp_path / "new"
    job = abc_job(simulations=500, reuse=other)
    job["parameters"] = dict.fromkeys("dcba", STANDARD_NORMAL)
    result = run(job, new)
    assert (result.status.simulations, result.status.reused, len(simulated)) == (500, 300, 200)
    assert "300 reused" in summary_text(result)
    assert contents(other) == before
    theta, output = stored(new, "parameters")[:, ::-1], stored(new, "output")
    np.testing.assert_array_equal(theta[:300], stored(other, "parameters"))
    np.testing.assert_array_equal(output[:300], stored(other, "output"))
    assert len(np.unique(theta)) == theta.size
    assert stored(new, "reused").tolist() == [True] * 300 + [False] * 200
    assert run(abc_job(simulations=500, reuse=new), tmp_path / "third").status.reused == 500


def test_an_extension_takes_what_is_left_and_repeats_no_stream(other, tmp_path):
    run(abc_job(simulations=400), other)  # its second batch will lie in this run's first
    for simulations, reused in (350, 350), (600, 400), (700, 400):
        assert (
            run(abc_job(simulations=simulations, reuse=other), tmp_path / "new").status.reused
            == reused
        )
    theta = stored(tmp_path / "new", "parameters")
    noise = stored(tmp_path / "new", "output") - theta @ CUBIC.T
    assert len(np.unique(theta, axis=0)) == len(np.unique(noise.round(9), axis=0)) == 700


def test_another_summary_is_made_from_the_stored_output(other, tmp_path, simulated):
    run(abc_job(reuse=other) | {"summary": POWER}, tmp_path / "new")
    output = stored(other, "output")
    expected = np.c_[output.mean(axis=1), np.mean(output**2, axis=1)]
    np.testing.assert_allclose(stored(tmp_path / "new", "summary"), expected)
    assert not simulated


def test_failures_are_taken_or_else_repeated_with_their_own_luck(tmp_path, simulated):
    failed = run(abc_job("flaky_cubic"), other := tmp_path / "other").status.failed
    job = abc_job("flaky_cubic", reuse=other) | {"seed": 2}
    simulated.clear()
    same = run(job, tmp_path / "same").status
    assert (same.reused, same.failed, len(simulated)) == (300, failed, 0)
    assert stored(tmp_path / "same", "failure").tolist() == stored(other, "failure").tolist()
    assert run(job | {"summary": POWER}, tmp_path / "new").status.reused == 300 - failed
    assert len(simulated) == failed > 0
    np.testing.assert_array_equal(stored(tmp_path / "new", "sound"), stored(other, "sound"))


def test_abc_takes_nothing_from_another_prior_and_says_why(other, tmp_path):
    job = abc_job(reuse=other) | {"parameters": CUBIC_PRIORS | {"a": STANDARD_NORMAL | {"sd": 2}}}
    status = run(job, tmp_path / "new").status
    assert status.reused == 0
    assert "No runs were reused: other has no draw of this prior" in status.warnings[-1]


def test_runs_outside_the_prior_are_not_taken(other, tmp_path):
    job = cubic_job("noisy_cubic", name="eki", iterations=1, reuse=other)
    job["parameters"] = CUBIC_PRIORS | {"a": {"prior": "lognormal", "mu": -0.5, "sigma": 0.5}}
    assert run(job, tmp_path / "new").status.reused
    assert stored(tmp_path / "new", "parameters")[:, 0].min() > 0


def test_ces_runs_far_fewer_for_the_same_posterior(tmp_path, simulated):
    run(cubic_job(draws=100) | {"seed": 2}, other := tmp_path / "other")
    simulated.clear()
    result = run(cubic_job(reuse=other), tmp_path / "new")
    assert_cubic(draws_of(result))
    assert len(simulated) == 240 - result.status.reused < 120


@pytest.mark.parametrize("name", ["eks", "uki"])
def test_a_kalman_method_takes_its_first_ensemble_or_all_that_is_identical(tmp_path, name):
    run(abc_job("cubic", 1000), draws := tmp_path / "draws")
    job = cubic_job(name=name, iterations=20)
    result = run(job | {"method": job["method"] | {"reuse": draws}}, tmp_path / "new")
    assert 30 <= result.status.reused <= 40
    assert_cubic(draws_of(result))
    first = run(job, other := tmp_path / "other")
    again = run(job | {"method": job["method"] | {"reuse": other}}, tmp_path / "again")
    assert again.status.reused == first.status.simulations
    np.testing.assert_array_equal(draws_of(again), draws_of(first))


def damage(folder):
    with (folder / "batches/00000.h5").open("r+b") as file:
        file.seek(5000)
        file.write(b"damage")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (damage, "00000.h5 is damaged"),
        (lambda folder: (folder / "batches/00000.h5").unlink(), "00000.h5 is missing"),
        (lambda folder: [path.unlink() for path in folder.rglob("run.h5")], "not a run folder"),
    ],
)
def test_a_missing_or_damaged_run_is_refused_at_once(other, tmp_path, simulated, harm, message):
    harm(other)
    twin = {"observations": {"truth": dict.fromkeys("abcd", 0.0), "noise_sd": 0.1}}
    with pytest.raises(BadInput, match=message):
        run(abc_job(reuse=other) | twin, tmp_path / "new")
    assert not simulated
    assert not (tmp_path / "new").exists()


def test_another_model_other_lengths_and_the_own_folder_are_refused(other, tmp_path, simulated):
    job, new = abc_job(simulations=400, reuse=other), tmp_path / "new"
    for changed, folder, message in [
        (abc_job("cubic", reuse=other), new, r"another model \(model.python has changed"),
        (job | {"model": job["model"] | {"fixed": {"e": 1.0}}}, new, "model.fixed.e was unset"),
        (job | {"parameters": {"a": STANDARD_NORMAL}}, new, "parameters was"),
        (job | {"observations": {"values": [1.0], "noise_sd": 1}}, new, "gives 5 values"),
        (job, other / "inner", "the folder that it reuses"),
        (job, other, "method.reuse was unset"),
    ]:
        with pytest.raises(BadInput, match=message):
            run(changed, folder)
    assert not simulated


def test_an_unfinished_run_gives_its_finished_batches(other, tmp_path, monkeypatch):
    stop_before_gathering(abc_job(simulations=400), other, monkeypatch)
    assert run(abc_job(simulations=400, reuse=other), tmp_path / "new").status.reused == 300
    stop_before_gathering(abc_job(), young := tmp_path / "young", monkeypatch)
    status = run(abc_job(reuse=young), tmp_path / "none").status
    assert status.warnings[-1] == "No runs were reused: young had no finished batch."


def test_a_resume_has_the_same_bits_whatever_became_of_the_other_run(other, tmp_path, monkeypatch):
    job, new = abc_job(simulations=500, reuse=other), tmp_path / "new"
    expected = draws_of(run(job, tmp_path / "unbroken"))
    stop_before_gathering(job, new, monkeypatch)
    assert hpcal.status(new).reused == 300
    lost = shutil.copytree(new, tmp_path / "lost")
    next(lost.rglob("*-reused.h5")).unlink()
    run(abc_job(simulations=600), other)
    moved = other.rename(tmp_path / "moved")
    np.testing.assert_array_equal(draws_of(run(job, new)), expected)
    with pytest.raises(BadInput, match="runs are still to be taken from"):
        run(job, lost)
    found = run(abc_job(simulations=500, reuse=moved), lost)
    np.testing.assert_array_equal(draws_of(found), expected)


def test_ranks_copy_the_same_runs_as_one_process(other, tmp_path):
    (job := tmp_path / "job.toml").write_text(f"""
        [model]
        python = "{MODELS}:noisy_cubic"
        [parameters]
        {chr(10).join(f'{x} = {{ prior = "normal", mean = 0, sd = 1 }}' for x in "abcd")}
        [observations]
        values = {CUBIC_VALUES.tolist()}
        noise_sd = 0.2
        [summary]
        kind = "window_means"
        window = 2
        [method]
        name = "abc"
        simulations = 400
        reuse = "other"
        """)
    assert "reused 300 runs" in run_command("calibrate", job, ranks=3).stderr
    assert json.loads(run_command("status", tmp_path / "job.run", "--json").stdout)["reused"] == 300
    expected = draws_of(run(job, tmp_path / "alone"))
    np.testing.assert_array_equal(draws_of(hpcal.summary(tmp_path / "job.run")), expected)
