"""A result depends on neither the number of ranks nor interruptions. Real MPI, real kills."""

import os
import pty
import re
import subprocess

import numpy as np
import pytest
from support import SHORT_TWIN, command, draws_of, run_command, wait_until
from watched import is_gone, started

import hpcal


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    (job := tmp_path_factory.mktemp("twin") / "twin.toml").write_text(SHORT_TWIN)
    return job, draws_of(hpcal.calibrate(job, progress=False))


@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (4, []),
        pytest.param(None, ["--workers", 2], marks=pytest.mark.slow),
        *(pytest.param(n, [], marks=pytest.mark.slow) for n in (1, 2)),
    ],
)
def test_the_posterior_is_the_same_with_any_ranks(twin, tmp_path, ranks, options):
    result = run_command("calibrate", twin[0], "--out", tmp_path / "run", *options, ranks=ranks)
    assert np.array_equal(draws_of(hpcal.summary(tmp_path / "run")), twin[1])
    assert result.stdout.count("Verdict") == 1
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", x) for x in result.stderr.splitlines())


@pytest.mark.slow
def test_the_posterior_is_the_same_after_kills(twin, tmp_path):
    run = tmp_path / "run"
    for ranks, stage in (3, "00001.parts/*.h5"), (2, "00003.h5"):
        with started("calibrate", twin[0], "--out", run, ranks=ranks):
            wait_until(lambda stage=stage: any(run.glob(f"batches/{stage}")) or _ended(run))
    run_command("calibrate", twin[0], "--out", run)
    assert np.array_equal(draws_of(hpcal.summary(run)), twin[1])
    (claim,) = run.glob("claim-*.json")  # the second kill may come before its claim
    assert sorted(str(path.relative_to(run)) for path in run.rglob("*.*")) == [
        *(f"batches/0000{index}.h5" for index in range(5)),
        *(f"checkpoints/0000{index}.h5" for index in range(6)),
        *("checkpoints/run.h5", claim.name, "posterior.nc", "run.h5"),
    ]


def _ended(run):
    return (run / "batches" / "00004.h5").exists()


def test_local_workers_end_with_their_parent(watched):
    with watched.stuck("workers") as process:
        children = process.children(recursive=True)
        process.kill()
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
