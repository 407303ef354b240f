"""Which process is at work in a folder, or how the last one ended. No file lock is involved.

Each start creates the next numbered claim, which only one process can do. The owner holds the
file open, which others on its machine can see, and touches it, which other machines can.
"""

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import Any, BinaryIO

from hpcal import stop
from hpcal.errors import BadInput, HpcalError
from hpcal.store.files import replacing, writing_in

HEARTBEAT = 1.0  # seconds between touches
SILENCE = 10.0  # seconds without one, after which an owner on another machine counts as dead
LINGERING = 2.0  # seconds for which the ranks of a killed job may live on
_TOUCH = """
import os, sys, time
while not time.sleep(float(sys.argv[2])) and os.getppid() == int(sys.argv[1]):
    os.utime(sys.argv[3])
"""


def _number(claim: Path) -> int:
    return int(claim.stem.removeprefix("claim-"))


def claim_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"claim-{'[0-9]' * 6}.json"))


def _viewpoint() -> str:
    """Processes that share this can see each other's open files."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {Path('/proc/self/ns/pid').readlink()} {os.geteuid()}"


def _read(path: Path) -> tuple[dict[str, Any], os.stat_result]:
    # Opening makes NFS ask the server. A stat alone may come from its cache.
    with path.open("rb") as file:
        text, stat = file.read(), os.fstat(file.fileno())
    claim: dict[str, Any] = {"state": "running", "error": None, "owner": {}}
    with suppress(ValueError, TypeError):  # it is being written, or is damaged
        claim |= json.loads(text)
    return claim, stat


def _is_near(owner: dict[str, Any]) -> bool:
    return owner.get("viewpoint") == _viewpoint()


def _lives(owner: dict[str, Any], claim: os.stat_result, now: float) -> bool:
    if not _is_near(owner):
        return abs(now - claim.st_mtime) < SILENCE
    try:
        return os.path.samestat(Path(f"/proc/{owner['pid']}/fd/{owner['fd']}").stat(), claim)
    except OSError:
        return False


def _latest(folder: Path, now: float) -> tuple[int, dict[str, Any]]:
    while paths := claim_paths(folder):
        with suppress(FileNotFoundError):  # a newer claim has just replaced it
            claim, stat = _read(paths[-1])
            if claim["state"] == "running" and not _lives(claim["owner"], stat, now):
                claim["state"] = "interrupted"
            return _number(paths[-1]), claim | {"touched": stat.st_mtime}
    return 0, {"state": "interrupted", "error": None}


def read_claim(folder: Path) -> dict[str, Any]:
    """Its `state` is running, interrupted, failed or finished. A failure has an `error`."""
    return _latest(folder, time.time())[1]


def _wait_for_vacancy(folder: Path) -> int:
    """The number of the last claim, once its owner is known to have gone."""
    os.utime(folder)
    skew = folder.stat().st_mtime - time.time()  # the file server's clock sets the times
    deadline, touches = time.monotonic() + LINGERING, set()
    while True:
        number, claim = _latest(folder, time.time() + skew)
        if claim["state"] != "running":
            return number
        owner = claim["owner"]
        touches.add(claim["touched"])
        if time.monotonic() > deadline and (_is_near(owner) or len(touches) > 2):
            who = f"process {owner['pid']} on {owner['host']}" if owner else "another process"
            raise BadInput(f"{folder} is in use by {who}")
        stop.check()
        time.sleep(0.05)


def _take(folder: Path) -> tuple[Path, BinaryIO]:
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"claim-{_wait_for_vacancy(folder) + 1:06}.json"
        try:
            file = path.open("xb", buffering=0)
        except FileExistsError:
            continue
        with ExitStack() as undo:
            undo.callback(path.unlink, missing_ok=True)
            undo.enter_context(file)
            owner = {"host": socket.gethostname(), "pid": os.getpid(), "fd": file.fileno()}
            claim = {"state": "running", "owner": owner | {"viewpoint": _viewpoint()}}
            file.write(json.dumps(claim).encode())
            os.fsync(file.fileno())
            # A process that stalled may have taken a number that was used and removed meanwhile.
            if (claims := claim_paths(folder))[-1:] == [path]:
                for older in claims[:-1]:
                    older.unlink(missing_ok=True)
                undo.pop_all()
                return path, file


def _touch(path: Path, ended: threading.Event) -> None:
    while not ended.wait(HEARTBEAT):
        try:
            os.utime(path)
        except FileNotFoundError:
            if not ended.is_set():
                stop.request(HpcalError(f"{path.parent} was removed, or another job took it over"))
            return
        except OSError:
            pass  # the next write of a result will say what is wrong


@contextmanager
def _touching_from_outside(path: Path) -> Iterator[None]:
    words = [sys.executable, "-I", "-S", "-c", _TOUCH, str(os.getpid()), str(HEARTBEAT), str(path)]
    with stop.masked():
        helper = Popen(words, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
    with helper:
        try:
            yield
        finally:
            helper.kill()


@contextmanager
def claiming(folder: Path, may_stall: bool = False) -> Iterator[None]:
    """Mark the folder as in use, and afterwards with how the work ended.

    An owner `may_stall` if it runs a model, which may hold the interpreter and so every thread.
    """
    with writing_in(folder):
        path, file = _take(folder)
    outcome, ended = {"state": "finished"}, threading.Event()
    threading.Thread(target=_touch, args=(path, ended), daemon=True).start()
    with file:
        try:
            with writing_in(folder), _touching_from_outside(path) if may_stall else nullcontext():
                yield
        except KeyboardInterrupt:
            outcome = {"state": "interrupted"}
            raise
        except Exception as error:
            outcome = {"state": "failed", "error": str(error)}
            raise
        finally:
            ended.set()
            # If this fails, as on a full disk, closing the file still gives the folder up.
            if path.exists():
                with suppress(OSError), replacing(path) as temporary:
                    temporary.write_text(json.dumps(outcome))
