"""A signal ends the job with status 75, every finished run stored, and no process left."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from signal import SIGINT, SIGTERM, SIGUSR1

import numpy as np
import psutil
import pytest
import xarray
from support import BIN, SHORT_TWIN, draws_of, run_command, wait_until
from watched import COMPILED, COMPILED_WITH_GIL, SLEEP, is_gone, ranks_of, started

import hpcal
from hpcal.store import hdf5

PATIENCE = 60  # seconds; a run in flight would take 600


def check_stopped(process, family, by_force=False):
    assert process.wait(PATIENCE) == 75
    wait_until(lambda: all(map(is_gone, family)), PATIENCE)
    log = process.stderr.read()
    assert log.count("Stopped.") == 1, log
    assert "Traceback" not in log
    assert by_force or "MPI_Abort" not in log


def check_resumes(job, unbroken):
    assert (job.status.state, job.status.failed) == ("interrupted", 0)
    assert job.status.simulations == len(job.finished)
    job.calibrate()
    assert sorted(job.finished) == sorted(unbroken.finished)
    assert job.matches(unbroken)


@pytest.mark.parametrize(
    ("launch", "code", "signals"),
    [
        ("alone", SLEEP, [SIGINT]),
        ("alone", "while True: pass", [SIGUSR1]),
        ("alone", "try: time.sleep(600)\nexcept BaseException: pass", [SIGTERM]),
        pytest.param("alone", COMPILED, [SIGTERM, SIGTERM], marks=pytest.mark.slow),
        ("alone", "subprocess.Popen(['sleep', '600']).wait()", [SIGTERM]),
        ("workers", SLEEP, [SIGTERM, SIGTERM]),
        ("workers", COMPILED, [SIGINT]),
        ("mpi", SLEEP, [SIGINT]),
        ("mpi", SLEEP, [SIGUSR1]),
        ("mpi", SLEEP, [SIGTERM, SIGTERM]),
        pytest.param("mpi", COMPILED, [SIGTERM], marks=pytest.mark.slow),
    ],
    ids=lambda value: {COMPILED: "compiled"}.get(value) if isinstance(value, str) else None,
)
def test_a_signal_to_the_command(watched, unbroken, launch, code, signals):
    with watched.stuck(launch, code) as process:
        family = process.children(recursive=True)
        for number in signals:
            process.send_signal(number)
            time.sleep(0.02)
        check_stopped(process, family, by_force=code == COMPILED)
    if "except" in code:  # the run that caught it went on, and cannot be trusted
        (watched.folder / "finished").write_text("\n".join(watched.finished[:-1]) + "\n")
    check_resumes(watched, unbroken)


@pytest.mark.parametrize("rank", [0, 2])
def test_a_signal_to_one_rank(watched, unbroken, rank):
    with watched.stuck("mpi") as process:
        family = ranks_of(process)
        family[rank].terminate()
        check_stopped(process, family)
    check_resumes(watched, unbroken)


@pytest.mark.parametrize("launch", ["workers", "mpi"])
def test_a_program_that_the_signal_ends_first_is_no_failed_run(watched, unbroken, launch):
    with watched.stuck(launch, "subprocess.run(['sleep', '600'], check=True)") as process:
        time.sleep(1)
        family = process.children(recursive=True)
        for member in sorted(family, key=lambda member: member.name() != "sleep"):
            if "hydra" not in member.name():
                member.send_signal(SIGUSR1)
                time.sleep(0.005)
        check_stopped(process, family)
    check_resumes(watched, unbroken)


@pytest.mark.parametrize("launch", ["workers", "mpi"])
@pytest.mark.slow
def test_code_that_holds_the_interpreter_does_not_hold_the_job(watched, unbroken, launch):
    with watched.stuck(launch, COMPILED_WITH_GIL) as process:
        family = process.children(recursive=True)
        process.terminate()
        check_stopped(process, family, by_force=True)
    watched.calibrate()
    assert watched.matches(unbroken)


@pytest.mark.slow
def test_with_a_timeout_it_does_not_cost_a_finished_run_either(watched, unbroken):
    watched.edit("model.python", "model.timeout = 500\nmodel.python")
    with watched.stuck("mpi", COMPILED_WITH_GIL) as process:
        family = process.children(recursive=True)
        process.terminate()
        check_stopped(process, family)
    check_resumes(watched, unbroken)


def has_handlers(process):
    with contextlib.suppress(OSError), open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
        return int(status.read().split("SigCgt:")[1].split()[0], 16) >> SIGTERM - 1 & 1


@pytest.mark.parametrize(("options", "delay"), [([], 0), ([], 0.8), (["--workers", 2], 0.5)])
def test_a_signal_while_the_command_starts(tmp_path, options, delay):
    (job := tmp_path / "job.toml").write_text(SHORT_TWIN.replace("= 30", "= 3000"))
    with started("calibrate", job, *options) as process:
        wait_until(lambda: has_handlers(process))
        time.sleep(delay)
        family = process.children(recursive=True)
        os.killpg(process.pid, SIGUSR1)
        check_stopped(process, family)


@pytest.mark.slow
def test_long_sampling_goes_on_where_it_was_stopped(watched, monkeypatch):
    watched.edit('"eki"', '"ces", draws = 60_000')
    expected = hpcal.calibrate(watched.path, watched.folder / "unbroken", progress=False)
    monkeypatch.setattr("hpcal.runtime.loop.SAVE_EVERY", 0)
    monkeypatch.setattr("hpcal.runtime.loop.THINKING_PER_SAVING", 0)
    save, stops = hdf5.save, 0

    def save_and_signal(path, *arguments, **facts):
        save(path, *arguments, **facts)
        if path == watched.run / "checkpoints" / "00005.h5":
            signal.raise_signal(SIGUSR1)

    monkeypatch.setattr(hdf5, "save", save_and_signal)
    while not (watched.run / "posterior.nc").exists():
        try:
            watched.calibrate()
        except hpcal.Stopped:
            stops += 1
        assert stops < 200
    assert stops > 4
    assert np.array_equal(draws_of(hpcal.summary(watched.run)), draws_of(expected))
    assert signal.getsignal(SIGUSR1) == signal.SIG_DFL


def test_a_model_may_terminate_processes_that_it_forked(watched, unbroken):
    watched.trouble("import multiprocessing\nwith multiprocessing.Pool(1) as p: p.map(abs, [1])")
    run_command("calibrate", watched.path)
    assert watched.matches(unbroken)


def test_a_stopped_simulate_resumes(watched):
    out, words = watched.folder / "out.nc", ["simulate", watched.path, "--draws", 80, "--out"]
    watched.trouble(SLEEP)
    with started(*words, out) as process:
        wait_until(lambda: watched.troubled)
        process.terminate()
        check_stopped(process, [])
    watched.calm()
    run_command(*words, out)
    assert len(watched.finished) == len(set(watched.finished)) == 80
    runs = xarray.load_dataset(out)
    assert runs["output"][:, 1].values == pytest.approx(runs["x"].values ** 3)
    assert not out.with_suffix(".nc.parts").exists()


def test_a_script_under_mpi_stops_on_every_rank(watched):
    watched.trouble(SLEEP)
    script = "import hpcal\nfor out in 'ab': hpcal.calibrate('job.toml', out)"
    words = [BIN / "mpiexec", "-n", "3", sys.executable, "-c", script]
    with psutil.Popen(words, cwd=watched.folder, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: watched.troubled)
        family = ranks_of(process)
        family[0].terminate()
        check_stopped(process, family)
