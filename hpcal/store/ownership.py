"""A run's status file: how its last calibration ended, or which process is at work on it."""

import contextlib
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from hpcal.errors import BadInput
from hpcal.store.files import replacing

HEARTBEAT = 2.0  # seconds between touches of the file, by which other hosts see that a run lives
SILENCE = 20.0  # seconds without one, after which it counts as dead


def _identity(process: psutil.Process) -> dict[str, Any]:
    # The start time tells a process from a later one with the same number.
    started = round(process.create_time() - psutil.boot_time(), 1)
    return {"host": socket.gethostname(), "pid": process.pid, "started": started}


def _lives(owner: dict[str, Any], path: Path) -> bool:
    if owner["host"] != socket.gethostname():
        return time.time() - path.stat().st_mtime < SILENCE
    try:
        process = psutil.Process(owner["pid"])
        is_same = abs(_identity(process)["started"] - owner["started"]) < 1
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def is_status_file(path: Path) -> bool:
    try:
        return {"state", "owner", "planned"} <= set(json.loads(path.read_text()))
    except (OSError, ValueError, TypeError):
        return False


def read_status(path: Path) -> dict[str, Any]:
    status = json.loads(path.read_text())
    if status["state"] == "running" and not _lives(status["owner"], path):
        status["state"] = "interrupted"
    return status


def _refuse_if_live(path: Path) -> None:
    """An owner that was just killed may linger, so a live one must show a heartbeat."""
    if not path.exists():
        return
    beat, deadline = path.stat().st_mtime, time.monotonic() + SILENCE
    while (status := read_status(path))["state"] == "running":
        owner, overdue = status["owner"], time.monotonic() > deadline
        if path.stat().st_mtime != beat or (overdue and owner["host"] == socket.gethostname()):
            raise BadInput(f"{path.parent} is in use by process {owner['pid']} on {owner['host']}")
        if overdue:
            return
        time.sleep(0.1)


@contextlib.contextmanager
def owning(path: Path, facts: dict[str, Any]) -> Iterator[None]:
    """Mark the run as running, and afterwards as it ended."""

    def write(state: str, error: str | None = None) -> None:
        status = {"state": state, "error": error, "owner": _identity(psutil.Process()), **facts}
        with replacing(path) as temporary:
            temporary.write_text(json.dumps(status))

    def beat() -> None:
        while not ended.wait(HEARTBEAT):
            with contextlib.suppress(OSError):
                os.utime(path)

    _refuse_if_live(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write("running")
    ended = threading.Event()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    except KeyboardInterrupt:
        write("interrupted")
        raise
    except Exception as error:
        write("failed", str(error))
        raise
    else:
        write("finished")
    finally:
        ended.set()
