"""A small process that starts a worker's programs, and sees that nothing of them is left.

It adopts whatever a program orphans, and has a session of its own. So it can still end them all
when the worker is killed, which it learns from its closed pipe. It starts quickly, since it is run
as a file, without hpcal.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

GRACE = 0.8  # seconds from TERM to KILL, in which srun ends its step
_PR_SET_CHILD_SUBREAPER = 36
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_REQUESTS, _ANSWERS = 0, 1


def _reaped() -> tuple[dict[int, int], bool]:
    """The exit status of each child that has ended, and whether any is left."""
    ended: dict[int, int] = {}
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    except ChildProcessError:
        return ended, False
    return ended, True


def _end_descendants() -> None:
    began, warned = time.monotonic(), set()
    while _reaped()[1] and (waited := time.monotonic() - began) < 10 * GRACE:
        import psutil

        for child in psutil.Process().children(recursive=True):
            if waited > GRACE or child.pid not in warned:
                warned.add(child.pid)
                try:  # noqa: SIM105
                    child.kill() if waited > GRACE else child.terminate()
                except psutil.Error:
                    pass
        time.sleep(0.005)


def _start(words: list[str], folder: str, stdin: str, environment: dict[str, str]) -> int:
    os.chdir(folder)
    try:
        return os.posix_spawn(
            words[0],
            words,
            environment,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, stdin, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, "stdout", _NEW_FILE, 0o666),
                (os.POSIX_SPAWN_OPEN, 2, "stderr", _NEW_FILE, 0o666),
            ],
            setpgroup=0,  # not setsid, which conda's Python is built without
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
        )
    finally:
        os.chdir("/")


def _wait(program: int, timeout: float | None, signals: int) -> int | None:
    """Its exit status, or None if it is overdue or the worker has gone."""
    deadline = timeout and time.monotonic() + timeout
    while (status := _reaped()[0].get(program)) is None:
        left = deadline and max(deadline - time.monotonic(), 0)
        if select.select([_REQUESTS, signals], [], [], left)[0] != [signals]:
            break
        os.read(signals, 4096)
    return status


def serve() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
    # Stopping is up to the worker. Unlike an ignored signal, a handled one is not inherited.
    for number in signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        sys.path[:], environment, frees_cores = marshal.load(sys.stdin.buffer)
        if frees_cores:  # the worker may be bound to one. The kernel keeps us to the job's.
            os.sched_setaffinity(0, range(os.cpu_count() or 1))
        os.write(_ANSWERS, marshal.dumps(None))
        while True:
            words, folder, stdin, more, timeout = marshal.load(sys.stdin.buffer)
            answer: int | str | None
            try:
                answer = _wait(_start(words, folder, stdin, environment | more), timeout, signals)
            except OSError as error:
                answer = error.strerror
            _end_descendants()
            os.write(_ANSWERS, marshal.dumps(answer))
    except EOFError, BrokenPipeError:
        pass


if __name__ == "__main__":
    serve()
