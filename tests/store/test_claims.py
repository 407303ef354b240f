"""One owner at a time, and never a dead one."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support import run_command, wait_until
from watched import COMPILED_WITH_GIL

import hpcal
from hpcal.store import claims

CONTENDER = """
import os, sys, time
from pathlib import Path
from hpcal.store import claims

claims.LINGERING = 60
folder = Path(sys.argv[1])
print(flush=True), input()
for _ in range(25):
    with claims.claiming(folder):
        (folder / "inside").touch(exist_ok=False)
        time.sleep(0.001)
        (folder / "inside").unlink()
"""


@pytest.fixture
def elsewhere(monkeypatch):
    """This process then sees an owner as it would from another node."""
    monkeypatch.setattr(claims, "_viewpoint", lambda: "another machine")
    monkeypatch.setattr(claims, "SILENCE", 3.0)


def test_processes_that_start_together_never_share_a_folder(tmp_path):
    words = [sys.executable, "-c", CONTENDER, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    contenders = [subprocess.Popen(words, **pipes, bufsize=0) for _ in range(6)]
    for contender in contenders:
        contender.stdout.readline()
    for contender in contenders:
        contender.stdin.write(b"\n")
    for contender in contenders:
        contender.communicate(timeout=120)
    assert [contender.returncode for contender in contenders] == [0] * 6
    assert [path.name for path in tmp_path.iterdir()] == ["claim-000150.json"]


def test_a_live_run_is_guarded_and_a_killed_one_repeats_no_stored_run(watched, unbroken):
    with watched.stuck("mpi"):
        live = json.loads(run_command("status", watched.run, "--json").stdout)
        assert (live["state"], live["verdict"], live["failed"]) == ("running", None, 0)
        assert "is in use by process" in run_command("calibrate", watched.path, status=2).stderr
        assert "no posterior yet" in run_command("summary", watched.run, status=1).stderr
        copy = shutil.copytree(watched.run, watched.folder / "copy")
        assert hpcal.status(copy).state == "interrupted"
    wait_until(lambda: watched.status.state == "interrupted")
    stored, before = watched.status.simulations, len(watched.finished)
    assert 40 <= stored <= before
    watched.calibrate()
    assert len(watched.finished) - before == len(unbroken.finished) - stored
    assert watched.matches(unbroken)


@pytest.mark.slow
def test_an_owner_on_another_node_is_known_by_its_heartbeat(watched, unbroken, elsewhere):
    with watched.stuck("alone", COMPILED_WITH_GIL):
        assert watched.status.state == "running"
        with pytest.raises(hpcal.BadInput, match="is in use by process"):
            watched.calibrate()
    watched.calibrate()
    assert watched.matches(unbroken)


def test_an_owner_that_was_taken_for_dead_ends_when_it_wakes(watched, unbroken, elsewhere):
    with watched.stuck("alone") as process:
        os.killpg(process.pid, signal.SIGSTOP)
        watched.trouble("")
        watched.calibrate()
        os.killpg(process.pid, signal.SIGCONT)
        assert process.wait(60) == 1
        assert "another job took it over" in process.stderr.read()
    assert (watched.status.state, watched.status.error) == ("finished", None)
    assert watched.matches(unbroken)


def test_a_claim_from_the_future_blocks_nothing(tmp_path):
    (claim := tmp_path / "claim-000007.json").write_text('{"state": "running"}')
    os.utime(claim, (time.time() + 3600,) * 2)
    with claims.claiming(tmp_path):
        assert claims.read_claim(tmp_path)["owner"]["pid"] == os.getpid()
    assert claims.read_claim(tmp_path)["state"] == "finished"


def test_no_file_is_ever_locked(watched, tmp_path):
    """Many cluster file systems refuse `flock`. Here any call of it ends the process."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = "#include <stdlib.h>\nint flock(int file, int operation) { abort(); }"
    words = ["cc", "-shared", "-x", "c", "-", "-o", library := tmp_path / "no_locks.so"]
    subprocess.run(words, input=source, text=True, check=True)
    env = {"LD_PRELOAD": str(library)}
    run_command("calibrate", watched.path, ranks=3, env=env)
    (job := tmp_path / "cz.toml").write_text('model = { builtin = "cz", years = 1 }')
    for _ in range(2):
        assert "wrote 1" in run_command("simulate", job, "--out", tmp_path / "a.nc", env=env).stderr
