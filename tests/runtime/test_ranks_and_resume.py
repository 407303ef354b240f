"""A result depends on neither the number of ranks nor interruptions. Real MPI, real kills."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess

import numpy as np
import psutil
import pytest
from support import SHORT_TWIN, command, draws_of, run_command, wait_until

import hpcal

GATED_MODEL = """
import os, sys, time
from pathlib import Path

def run(theta, rng):
    here = Path(__file__).parent
    assert "torch" not in sys.modules or "PMI_RANK" not in os.environ
    with open(here / "calls", "a") as calls:
        print(theta["x"], file=calls)
    while (here / "gate").exists() and len((here / "calls").read_text().split()) > 50:
        time.sleep(0.01)
    return [theta["x"] + rng.normal(0, 0.1), theta["x"] ** 3]
"""
GATED_JOB = """
model.python = "model.py:run"
parameters.x = { prior = "normal", mean = 0, sd = 1 }
observations = { values = [0.5, 0.1], noise_sd = 0.1 }
method = { name = "ces", ensemble = 20, iterations = 5, draws = 400 }
"""


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    (job := tmp_path_factory.mktemp("twin") / "twin.toml").write_text(SHORT_TWIN)
    return job, draws_of(hpcal.calibrate(job, progress=False))


@pytest.fixture
def gated(tmp_path):
    """A job whose runs hang from the 51st on, until the gate is removed."""
    (tmp_path / "model.py").write_text(GATED_MODEL)
    (tmp_path / "gate").touch()
    (tmp_path / "calls").touch()
    (job := tmp_path / "job.toml").write_text(GATED_JOB)
    return job


def calls(job):
    return len(job.with_name("calls").read_text().split())


@contextlib.contextmanager
def started(*arguments, ranks=None):
    """Ends with kill -9 of every process."""
    process = psutil.Popen(command(*arguments, ranks=ranks), stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


@pytest.mark.parametrize(
    ("ranks", "options"), [(1, []), (2, []), (4, []), (None, ["--workers", 2])]
)
def test_the_posterior_is_the_same_with_any_ranks(twin, tmp_path, ranks, options):
    result = run_command("calibrate", twin[0], "--out", tmp_path / "run", *options, ranks=ranks)
    assert np.array_equal(draws_of(hpcal.summary(tmp_path / "run")), twin[1])
    assert result.stdout.count("Verdict") == 1
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", x) for x in result.stderr.splitlines())


def test_the_posterior_is_the_same_after_kills(twin, tmp_path):
    run = tmp_path / "run"
    for ranks, stage in (3, "00001.parts/*.h5"), (2, "00003.h5"):
        with started("calibrate", twin[0], "--out", run, ranks=ranks):
            wait_until(lambda stage=stage: any(run.glob(f"batches/{stage}")) or _ended(run))
    run_command("calibrate", twin[0], "--out", run)
    assert np.array_equal(draws_of(hpcal.summary(run)), twin[1])
    assert sorted(path.name for path in run.rglob("*")) == [
        *(f"0000{index}.h5" for index in range(5)),
        *("batches", "checkpoint.h5", "posterior.nc", "run.h5", "status.json"),
    ]


def _ended(run):
    return (run / "batches" / "00004.h5").exists()


def test_a_live_run_is_guarded_and_a_killed_one_repeats_no_stored_run(gated):
    run = gated.with_suffix(".run")
    with started("calibrate", gated, ranks=3):
        wait_until(lambda: calls(gated) > 50)
        live = json.loads(run_command("status", run, "--json").stdout)
        assert (live["state"], live["verdict"], live["failed"]) == ("running", None, 0)
        assert "is in use by process" in run_command("calibrate", gated, status=2).stderr
        assert "no posterior yet" in run_command("summary", run, status=1).stderr
    wait_until(lambda: hpcal.status(run).state == "interrupted")
    stored, before = hpcal.status(run).simulations, calls(gated)
    assert 40 <= stored <= 50
    gated.with_name("gate").unlink()
    resumed = hpcal.calibrate(gated, progress=False)
    assert calls(gated) - before == 100 - stored
    unbroken = hpcal.calibrate(gated, gated.with_name("unbroken"), progress=False)
    assert np.array_equal(draws_of(resumed), draws_of(unbroken))


@pytest.mark.parametrize("options", [[], ["--workers", 2]])
def test_ctrl_c_leaves_a_run_to_resume(gated, options):
    with started("calibrate", gated, *options) as process:
        wait_until(lambda: calls(gated) > 50)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 75
    assert hpcal.status(gated.with_suffix(".run")).state == "interrupted"


def test_local_workers_end_with_their_parent(gated):
    with started("calibrate", gated, "--workers", 2) as process:
        wait_until(lambda: calls(gated) > 50)
        children = process.children(recursive=True)
        process.kill()

    def is_gone(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    assert len(children) >= 2
    wait_until(lambda: all(map(is_gone, children)), 20)


def test_bad_input_under_mpi_gives_one_message(tmp_path):
    (job := tmp_path / "job.toml").write_text(SHORT_TWIN.replace("seed", "sead"))
    assert run_command("calibrate", job, ranks=3, status=2).stderr.count("did you mean") == 1


def test_ranks_that_are_not_one_mpi_job_are_refused(twin, tmp_path):
    apart = {"SLURM_STEP_NUM_TASKS": "4"}
    result = run_command("calibrate", twin[0], "--out", tmp_path / "run", status=2, env=apart)
    assert "--mpi=pmi2" in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_terminal_gets_a_progress_bar(twin, tmp_path, ranks):
    ours, theirs = pty.openpty()
    arguments = command("simulate", twin[0], "--draws", 20, "--out", tmp_path / "a.nc", ranks=ranks)
    subprocess.run(arguments, stderr=theirs, check=True, timeout=120)
    assert re.search(rb"\r +0%\|.*\| 0/20", os.read(ours, 10_000))
    os.close(ours)
    os.close(theirs)
