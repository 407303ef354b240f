"""A failed run is stored with its reason. Any other fault ends the job, with one message."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import psutil
import pytest
import xarray
from support import STANDARD_NORMAL, calibrated, run_command, wait_until
from watched import COMPILED_WITH_GIL, LAUNCHES, SLEEP, is_gone

import hpcal

MOODY = """
import ctypes, os, subprocess, sys
from pathlib import Path

def run(theta, rng):
    with open(Path(__file__).with_name("processes"), "a") as log:
        print(os.getpid(), "hpcal.cli" in sys.modules or "pytest" in sys.modules, file=log)
    if theta["x"] > 1:
        {trouble}
    return [theta["x"], rng.random()]
"""


def moody_job(folder, trouble, **model):
    (folder / "model.py").write_text(MOODY.format(trouble=trouble))
    return {
        "model": {"python": f"{folder}/model.py:run", **model},
        "parameters": {"x": STANDARD_NORMAL},
    }


def simulated(folder, job, **options):
    path = hpcal.simulate(job, folder / "out.nc", draws=12, progress=False, **options)
    return xarray.load_dataset(path)


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        (COMPILED_WITH_GIL, "passed the timeout of 0.5 s"),
        ("raise ValueError('too warm')", "ValueError: too warm (model.py, line 9)"),
        ("return [float('nan'), 0]", "NaN"),
        ("ctypes.string_at(0)", "Segmentation fault"),
        ("ctypes.CDLL(None).exit(0)", "exited with status 0"),
        ("os.kill(os.getpid(), 9)", "Killed"),
    ],
    ids=["stuck", "raises", "nan", "crashes", "stops", "killed"],
)
def test_with_a_timeout_a_run_fails_alone_whatever_it_does(tmp_path, trouble, reason):
    runs = simulated(tmp_path, moody_job(tmp_path, trouble, timeout=0.5))
    troubled = runs["x"].values > 1
    assert 0 < troubled.sum() < 6
    assert [reason in text for text in runs["failure"].values] == troubled.tolist()
    processes = dict(line.split() for line in (tmp_path / "processes").read_text().splitlines())
    assert set(processes.values()) == {"False"}  # spawned: a fork would have our modules
    assert len(processes) <= 1 + 2 * troubled.sum()  # long-lived
    assert not any(map(psutil.pid_exists, map(int, processes)))
    plain = simulated(tmp_path, moody_job(tmp_path, "return None"))
    assert runs["output"].equals(plain["output"])


def test_a_timeout_ends_the_programs_that_the_model_started(tmp_path):
    trouble = f"subprocess.run(['sh', '-c', 'echo $$ >>{tmp_path}/programs; exec sleep 600'])"
    simulated(tmp_path, moody_job(tmp_path, trouble, timeout=0.5), workers=2)
    for pid in map(int, (tmp_path / "programs").read_text().split()):
        wait_until(lambda pid=pid: not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)), 10)


def test_the_cz_model_has_a_timeout_too(tmp_path):
    with pytest.raises(hpcal.HpcalError, match="timed out"):
        hpcal.simulate(
            {"model": {"builtin": "cz", "years": 90_000, "timeout": 0.2}}, tmp_path / "a"
        )


def test_a_child_that_is_killed_from_outside_costs_nothing(watched, unbroken):
    watched.edit("model.python", "model.timeout = 500\nmodel.python")
    with watched.stuck("mpi") as process:
        watched.trouble("")
        for pid in watched.troubled:
            os.kill(pid, signal.SIGKILL)
        assert process.wait(60) == 0
    assert watched.matches(unbroken)


def test_a_child_ends_with_its_worker(watched):
    watched.edit("model.python", "model.timeout = 500\nmodel.python")
    with watched.stuck("alone", COMPILED_WITH_GIL) as process:
        child = psutil.Process(watched.troubled[0])
        process.kill()
        wait_until(lambda: is_gone(child), 10)


def test_a_calibration_goes_on_past_timeouts_and_keeps_their_reason(tmp_path):
    job = moody_job(tmp_path, COMPILED_WITH_GIL, timeout=0.5) | {
        "observations": {"values": [-0.5, 0.5], "noise_sd": 0.1},
        "method": {"name": "eki", "ensemble": 12, "iterations": 4},
    }
    status = calibrated(job, tmp_path).status
    assert status.failed
    assert "timed out" in status.warnings[-1]
    with h5py.File(status.run / "batches" / "00000.h5") as batch:
        failed = ~batch["sound"][()]
        assert np.array_equal(failed, batch["parameters"][:, 0] > 1)
        assert np.isnan(batch["summary"][failed]).all()
        reasons = batch["reasons"].asstr()[()][batch["failure"][()]]
        assert ["timed out" in reason for reason in reasons] == [True] * failed.sum()


def test_a_batch_that_mostly_fails_stops_and_only_its_failures_are_run_again(watched):
    watched.edit("ensemble = 20", "ensemble = 48")
    watched.trouble("assert len((HERE / 'troubled').read_text().split()) % 9 == 0, 'no licence'")
    with pytest.raises(hpcal.HpcalError, match=r"41 of the 48 runs of batch 2 .* no licence"):
        watched.calibrate()
    assert (watched.status.state, watched.status.failed) == ("failed", 41)
    watched.calm()
    assert watched.calibrate().status.failed == 0
    assert len(watched.finished) == len(set(watched.finished)) == watched.status.simulations


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("ctypes.PyDLL(None).exit(0)", "model.timeout"),
        ("sys.modules['hpcal.runtime.worker'].write_part = None", "TypeError"),
    ],
    ids=["fortran-stop", "exception"],
)
@pytest.mark.slow
def test_a_fault_on_one_worker_ends_the_job(watched, unbroken, launch, trouble, message):
    first_only = f"if (HERE / 'troubled').read_text().split()[0] != str(os.getpid()): {SLEEP}"
    watched.trouble(f"{first_only}\n{trouble}\nif 'write' in {trouble!r}: time.sleep(2)")
    ranks, options = LAUNCHES[launch]
    log = run_command("calibrate", watched.path, *options, ranks=ranks, status=1).stderr
    assert log.count("Error: ") - log.count("TypeError: ") == 1, log
    assert message in log
    watched.calm()
    watched.calibrate()
    assert watched.matches(unbroken)


def test_a_fault_on_rank_0_ends_the_job(watched):
    fault = "import hpcal.methods.eki, hpcal.cli; hpcal.methods.eki.update = None; hpcal.cli.main()"
    result = run_command("calibrate", watched.path, ranks=3, status=1, python=fault)
    assert result.stderr.count("Error: TypeError") == 1
    assert watched.status.state == "failed"


def test_a_killed_rank_ends_the_job(watched):
    with watched.stuck("mpi") as process:
        family = process.children(recursive=True)
        os.kill(watched.troubled[0], signal.SIGKILL)
        assert process.wait(60) not in (0, 75)
        wait_until(lambda: all(map(is_gone, family)), 10)
    assert watched.status.state == "interrupted"


def test_a_timeout_gets_a_run_past_the_member_that_crashes_it(watched):
    watched.trouble("if len((HERE / 'troubled').read_text().split()) < 3: ctypes.string_at(0)")
    assert (
        "Set model.timeout"
        in run_command("calibrate", watched.path, "--workers=1", status=1).stderr
    )
    watched.edit("model.python", "model.timeout = 60\nmodel.python")
    assert watched.calibrate().status.failed == 1
    assert watched.finished.count(watched.finished[0]) == 1
    watched.edit("timeout = 60", "timeout = 90")
    with pytest.raises(hpcal.BadInput, match=r"model\.timeout was 60"):
        watched.calibrate()


@pytest.mark.slow
def test_a_stop_on_every_rank_is_reported_once(watched):
    watched.trouble("ctypes.PyDLL(None).exit(0)")
    watched.edit("ensemble = 20", "ensemble = 50")
    assert run_command("calibrate", watched.path, ranks=5, status=1).stderr.count("Error: ") == 1
    assert watched.status.state == "failed"
    assert "Fortran's STOP" in watched.status.error


def test_a_fault_in_one_thread_leaves_another_s_calibration_alone(watched, unbroken):
    watched.trouble("time.sleep(0.01)")
    with ThreadPoolExecutor(1) as threads:
        good = threads.submit(watched.calibrate)
        wait_until(lambda: watched.troubled)
        with pytest.raises(hpcal.BadInput, match="cannot read the job file"):
            hpcal.calibrate(watched.folder / "absent.toml")
        assert good.result().status.state == "finished"
    assert watched.matches(unbroken)


def test_python_may_end_while_a_daemon_thread_calibrates(watched):
    watched.trouble(SLEEP)
    script = """
import hpcal, os, threading, time
threading.Thread(target=hpcal.calibrate, args=["job.toml"], daemon=True).start()
while not os.path.getsize("troubled"): time.sleep(0.05)"""
    assert "Error" not in run_command(python=script, cwd=watched.folder).stderr
