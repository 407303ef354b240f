import shutil

import pytest
from closed_forms import cubic_job
from support import MODELS, calibrated
from watched import STOP, WatchedJob

import hpcal


def decay_job(**method):
    """With names and failures that a page or a spreadsheet could take for code."""
    return {
        "model": {"python": f"{MODELS}:decay", "fixed": {"steps": 6}},
        "parameters": {
            "<b>x</b>": {"prior": "normal", "mean": 1, "sd": 1, "units": "<i>$m$"},
            "=1+1": {"prior": "loguniform", "lower": 0.05, "upper": 2, "units": "days"},
        },
        "observations": {"truth": {"<b>x</b>": 1.2, "=1+1": 0.3}, "noise_sd": 0.05, "units": "K"},
        "method": {"name": "ces", "ensemble": 40, "iterations": 5} | method,
    }


@pytest.fixture(scope="session")
def _originals(tmp_path_factory):
    made = {}

    def original(name, job):
        if name not in made:
            made[name] = calibrated(job, tmp_path_factory.mktemp(name)).status.run
        return made[name]

    return original


@pytest.fixture
def cubic(_originals, tmp_path):
    return shutil.copytree(_originals("cubic", cubic_job()), tmp_path / "cubic.run")


@pytest.fixture
def decay(_originals, tmp_path):
    return shutil.copytree(_originals("decay", decay_job()), tmp_path / "decay.run")


@pytest.fixture
def interrupted(tmp_path):
    """After two batches of 20, and 10 runs of the third."""
    (job := WatchedJob(tmp_path)).trouble(STOP)
    with pytest.raises(hpcal.Stopped):
        job.calibrate()
    job.calm()
    return job
