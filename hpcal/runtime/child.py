"""A model in a process of its own, which can be killed when a run takes too long."""

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import FailedRun, HpcalError
from hpcal.models.program.process import fate, overdue, without_launcher

_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from hpcal.runtime.child import serve; serve(int(sys.argv[1]))"
)
_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGHUP)


class ChildModel:
    """The child is spawned, since forking an MPI rank is unsafe, and lives from run to run."""

    def __init__(self, build: Callable[[], object], timeout: float) -> None:
        self.build, self.timeout = build, timeout
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self.process:
            return
        self.connection, theirs = Pipe()
        watched, self.lifeline = Pipe(duplex=False)
        with theirs, watched, stop.uninterruptible(), stop.masked():
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), watched.fileno()],
                env=without_launcher(),
                process_group=0,
            )
            # The kernel kills the child's group once our end closes, however this process ends.
            fcntl.fcntl(watched, fcntl.F_SETOWN, -self.process.pid)
            fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
        try:
            self._ask(self.build, None)
        except EOFError, ConnectionError:
            raise HpcalError(f"while loading the model, its process {fate(self.close())}") from None

    def run(
        self, theta: Mapping[str, float], rng: np.random.Generator, fields: bool
    ) -> dict[str, Floats]:
        for _ in range(2):
            self.start()
            try:
                return self._ask((theta, rng, fields), self.timeout)
            except EOFError, ConnectionError:
                # A kill from outside says nothing of the parameters, unless it happens again.
                if (status := self.close()) not in _FROM_OUTSIDE:
                    break
        raise FailedRun(f"its process {fate(status)}")

    def _ask(self, question: Any, seconds: float | None) -> Any:
        try:
            self.connection.send(question)
            if not self.connection.poll(seconds):
                raise overdue(seconds)
            answer = self.connection.recv()
        except FailedRun, KeyboardInterrupt:
            self.close(patience=0)
            raise
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def close(self, patience: float = 1.0) -> int:
        """Returns the child's exit status."""
        if not (process := self.process):
            return 0
        self.process = None
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(patience)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        self.lifeline.close()
        return process.wait()


def serve(descriptor: int) -> None:
    """The child: it builds the model, then runs it on request. Stopping is up to the parent."""
    os.set_inheritable(descriptor, False)
    parent, model = Connection(descriptor), None
    with stop.on_signals(), suppress(EOFError):
        while True:
            question = parent.recv()
            answer: Any = None
            try:
                if model is None:
                    model = question()
                else:
                    answer = model.run(*question)
            except (Exception, KeyboardInterrupt) as error:
                answer = error
            parent.send(answer)
