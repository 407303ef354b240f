"""Python models in modules, in batches, and with their own tracebacks."""

import numpy as np
import pytest
import xarray
from support import STANDARD_NORMAL, calibrated, run_command
from watched import LAUNCHES

import hpcal

BATCHED = """
import numpy as np

def run(theta, rng):
    x = theta["x"]
    with open(__file__ + ".calls", "a") as calls:
        print(len(x), file=calls)
    assert x.max() < 1.5, "too warm"
    return np.c_[np.where(x < -1, np.nan, x), theta["held"], rng.random(len(x))]

def turned(theta, rng):
    return [theta["x"]] * 3
"""
RAISING = """
def inner(x):
    raise ValueError("too warm")

def run(theta, rng):
    return inner(theta["x"]) if theta["x"] > LIMIT else [theta["x"]]
"""
JOB = """
model.python = "model.py:run"
parameters.x = { prior = "normal", mean = 0, sd = 1 }
observations = { values = [0.0], noise_sd = 0.1 }
method = { name = "eki", ensemble = 20, iterations = 2 }
"""


def simulated(folder, draws, workers=None, **model):
    job = {"model": model, "parameters": {"x": STANDARD_NORMAL}}
    return xarray.load_dataset(hpcal.simulate(job, folder / "out.nc", draws=draws, workers=workers))


def test_a_batched_model_fails_run_by_run_and_is_the_same_on_any_workers(tmp_path, capsys):
    (path := tmp_path / "model.py").write_text(BATCHED)
    model = {"python": f"{path}:run", "batched": True, "fixed": {"held": 7}}
    runs = simulated(tmp_path, 60, **model)
    x, output = runs["x"].values, runs["output"].values
    is_sound = (x >= -1) & (x < 1.5)
    assert (runs["failure"] == "").values.tolist() == is_sound.tolist()
    assert output[is_sound, :2].tolist() == [[value, 7] for value in x[is_sound]]
    assert len({*output[is_sound, 2]}) == is_sound.sum()
    assert capsys.readouterr().err.count("made one by one") == 1
    calls = [*map(int, (tmp_path / "model.py.calls").read_text().split())]
    assert [size for size in calls if size > 1] == [8] * 7 + [4]
    assert simulated(tmp_path, 60, 2, timeout=60, **model)["output"].equals(runs["output"])


def test_a_block_that_is_partly_stored_keeps_its_random_numbers(tmp_path):
    source = BATCHED.replace('assert x.max() < 1.5, "too warm"', "").replace("x < -1", "x > LIMIT")
    (path := tmp_path / "model.py").write_text(
        source.replace("LIMIT", "float(open(__file__ + '.limit').read())")
    )
    job = {
        "model": {"python": f"{path}:run", "batched": 10, "fixed": {"held": 7}},
        "parameters": {"x": STANDARD_NORMAL},
        "observations": {"values": [0, 7, 0.5], "noise_sd": 0.1},
        "method": {"name": "eki", "ensemble": 40, "iterations": 2},
    }
    (limit := tmp_path / "model.py.limit").write_text("-0.8")
    with pytest.raises(hpcal.HpcalError, match="runs of batch 1 failed"):
        calibrated(job, tmp_path)
    limit.write_text("99")
    np.testing.assert_equal(calibrated(job, tmp_path).draws, calibrated(job, tmp_path / "b").draws)


def test_a_square_result_with_a_column_for_each_run_is_noticed(tmp_path):
    (path := tmp_path / "model.py").write_text(BATCHED)
    with pytest.raises(hpcal.BadInput, match="should return a row for each"):
        simulated(tmp_path, 6, python=f"{path}:turned", batched=3)


@pytest.mark.parametrize("place", ["installed", "beside"])
def test_a_model_may_be_a_module_of_a_package(tmp_path, monkeypatch, place):
    (package := tmp_path / place / f"{place}_physics").mkdir(parents=True)
    (package / "__init__.py").write_text("GAIN = 2")
    (package / "ocean.py").write_text(
        "from . import GAIN\nrun = lambda theta, _: GAIN * theta['x']"
    )
    if place == "installed":
        monkeypatch.syspath_prepend(package.parent)
    (tmp_path / "beside").mkdir(exist_ok=True)
    (job := tmp_path / "beside/job.toml").write_text(
        JOB.replace("model.py:", f"{package.name}.ocean:")
    )
    runs = xarray.load_dataset(hpcal.simulate(job, tmp_path / "out.nc", values={"x": 3}))
    assert runs["output"].item() == 6
    hpcal.calibrate(job)
    (package / "ocean.py").write_text("run = None")
    with pytest.raises(hpcal.BadInput, match=r"model\.python has changed"):
        hpcal.calibrate(job)
    (package / "ocean.py").unlink()
    with pytest.raises(hpcal.BadInput, match=r"line 2: .* no module"):
        hpcal.calibrate(job)


@pytest.mark.parametrize(
    "launch", ["alone", *(pytest.param(x, marks=pytest.mark.slow) for x in ("workers", "mpi"))]
)
@pytest.mark.parametrize(
    ("limit", "status"), [("LIMIT = 1", 0), ("LIMIT = -9", 1), ("inner(0)", 2)], ids=str
)
def test_the_users_traceback_is_shown_once(tmp_path, launch, limit, status):
    (tmp_path / "model.py").write_text(RAISING + limit)
    (tmp_path / "hpcal.toml").write_text(JOB)
    ranks, options = LAUNCHES[launch]
    log = run_command(
        "calibrate", *options, ranks=ranks, status=status, cwd=tmp_path, tracebacks=1
    ).stderr
    assert log.count("Traceback") == log.count('raise ValueError("too warm")') == 1
    assert log.count('File "') == log.count('model.py", line') == 2


def test_a_silent_call_has_the_traceback_in_its_error(tmp_path):
    (tmp_path / "model.py").write_text(RAISING + "LIMIT = -9")
    (job := tmp_path / "job.toml").write_text(JOB)
    with pytest.raises(hpcal.HpcalError, match="line 3, in inner"):
        calibrated(job, tmp_path)
