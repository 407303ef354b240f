"""Progress on standard error: a bar on a terminal, and timestamped lines in a log."""

import contextlib
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import Self

import psutil
from tqdm import tqdm

LINE_EVERY = 10.0  # seconds
_LAUNCHERS = ("mpiexec", "mpirun", "prterun", "orterun")

# Its own lock is a named semaphore, which starts a tracker process and warns after a kill.
tqdm.set_lock(threading.RLock())


def _on_terminal() -> bool:
    """Under mpiexec our own stream is a pipe, and the launcher's is what the user sees."""
    with contextlib.suppress(OSError, psutil.Error):
        for parent in psutil.Process().parents()[:3]:
            if parent.name().startswith(_LAUNCHERS):
                stream = Path(f"/proc/{parent.pid}/fd/2").readlink()
                return str(stream).startswith(("/dev/pts/", "/dev/tty"))
    return sys.stderr.isatty()


class Progress:
    def __init__(self, *, shown: bool) -> None:
        self.total, self.done, self.failed, self.shown = 0, 0, 0, shown
        self.last_line = time.monotonic()
        self.bar: tqdm | None = None

    def count(self, total: int, done: int, failed: int) -> None:
        """Start counting, from the runs that are stored."""
        self.close()
        self.total, self.done, self.failed = total, done, failed
        if self.shown and _on_terminal():
            width, height = shutil.get_terminal_size()
            self.bar = tqdm(
                total=total, initial=done, unit="run", leave=False, ncols=width - 1, nrows=height
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def say(self, message: str) -> None:
        if self.shown:
            with contextlib.suppress(OSError):  # a log that cannot be written must not cost runs
                tqdm.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}", sys.stderr)
            self.last_line = time.monotonic()

    def stage(self, name: str) -> None:
        if self.bar is None:
            self.say(f"{name}: {self.done} of {self.total} runs done, {self.failed} failed")
        else:
            self.bar.set_description(name)

    def advance(self, runs: int, failed: int) -> None:
        self.done += runs
        self.failed += failed
        if self.bar is not None:
            self.bar.set_postfix_str(f"{self.failed} failed" if self.failed else "", refresh=False)
            self.bar.update(runs)
        elif time.monotonic() - self.last_line >= LINE_EVERY:
            self.stage("simulating")
