"""Stopping on request: by a signal, by another rank, or by a fault.

A request raises `Stopped` at the next `check`, or at once within `interruptible`. Nothing else is
broken into, so a write is never cut short and a second signal does no harm. Compiled code cannot be
interrupted: a watching thread then stores what is finished, and gives up on the process.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from hpcal.errors import Stopped, ending

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
RESCUE_AFTER = 1.0  # seconds from the request
GIVE_UP_AFTER = 4.0


@dataclass
class _State:
    is_requested: bool = False
    is_interruptible: bool = False
    fault: BaseException | None = None
    alarm: int | None = None  # the pipe that wakes the watching thread, while there is one
    rescue: Callable[[], object] | None = None
    give_up: tuple[Callable[[BaseException], None], float] | None = None
    ended: threading.Event = field(default_factory=threading.Event)
    handlers: dict[signal.Signals, Any] = field(default_factory=dict)  # the earlier ones


_state = _State()


def is_requested() -> bool:
    return _state.is_requested


def fault() -> BaseException | None:
    """What the request was made for, unless it was a signal."""
    return _state.fault


def request(fault: BaseException | None = None) -> None:
    """From any thread. The first request is the one that counts."""
    if not _state.is_requested:
        _state.fault, _state.is_requested = fault, True
        if _state.alarm is not None:
            os.write(_state.alarm, bytes([signal.SIGUSR1]))


def check() -> None:
    if _state.is_requested:
        raise Stopped


@contextmanager
def _setting(name: str, value: Any) -> Iterator[None]:
    before = getattr(_state, name)
    setattr(_state, name, value)
    try:
        yield
    finally:
        setattr(_state, name, before)


@contextmanager
def interruptible() -> Iterator[None]:
    with _setting("is_interruptible", True):
        check()
        yield


def uninterruptible() -> AbstractContextManager[None]:
    return _setting("is_interruptible", False)


def rescuing(store: Callable[[], object]) -> AbstractContextManager[None]:
    """If the block does not end on request, another thread calls `store`."""
    return _setting("rescue", store)


def giving_up_by(
    end: Callable[[BaseException], None], after: float = GIVE_UP_AFTER
) -> AbstractContextManager[None]:
    """If the block does not end on request, another thread calls `end` with the cause."""
    return _setting("give_up", (end, after))


@contextmanager
def masked() -> Iterator[None]:
    """A process that is started in the block holds the signals back until it is ready for them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def announce(cause: BaseException) -> int:
    """Print the last message, and return the exit status."""
    message, status = ending(cause)
    if not hasattr(cause, "is_echo"):  # of rank 0's, on another rank
        with suppress(OSError):  # the log may be on the disk that is full
            print(message, file=sys.stderr, flush=True)
    return status


def _end_children() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()


def end_leftovers() -> None:
    """The programs of a run that was dropped, where the whole process is ours."""
    if _state.is_requested and _state.give_up:
        _end_children()


def end_process(status: int, leave: Callable[[int], object] = os._exit) -> None:
    """At once, and with the programs that the model started."""
    _end_children()
    leave(status)


def _leave(cause: BaseException) -> None:
    end_process(announce(cause))


def _rescue() -> None:
    if rescue := _state.rescue:
        with suppress(OSError):
            rescue()


def never_return(cause: BaseException) -> None:
    """For a thread that cannot go on: it waits while the request runs its course."""
    _state.is_interruptible = False
    _rescue()
    request(cause)
    if _state.give_up:
        time.sleep(2 * _state.give_up[1])
    _leave(cause)


def _on_signal(*_: object) -> None:
    _state.is_requested = True
    if _state.is_interruptible:
        _state.is_interruptible = False  # so that the clean-up is not broken into
        raise Stopped


def _watch(state: _State, alarms: int) -> None:
    # Python writes each signal's number to the pipe, also while its handler cannot run.
    while (number := os.read(alarms, 1)[0]) not in SIGNALS:
        if not number:
            return
    state.is_requested = True
    asked, is_rescued = time.monotonic(), False
    while True:
        if state.is_interruptible:  # again each time: one signal can fall just before a wait
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
        if state.ended.wait(0.1):
            return
        waited = time.monotonic() - asked
        if waited > RESCUE_AFTER and not is_rescued:
            _rescue()
            is_rescued = True
        if (give_up := state.give_up) and waited > give_up[1]:
            give_up[0](state.fault or Stopped())


def retake_signals() -> None:
    """After a library has put in a handler of its own."""
    for number in _state.handlers:
        signal.signal(number, _on_signal)


@contextmanager
def on_signals(afterwards: signal.Handlers | None = None) -> Iterator[None]:
    """Within the block, INT, TERM and USR1 request a stop. An enclosing block takes precedence."""
    global _state
    if _state.alarm is not None:
        yield
        return
    _state = state = _State()
    if threading.current_thread() is not threading.main_thread():
        try:
            yield  # only the main thread gets signals
        finally:
            _state = _State()
        return
    alarms, state.alarm = os.pipe()
    os.set_blocking(state.alarm, False)
    wakeup = signal.set_wakeup_fd(state.alarm, warn_on_full_buffer=False)
    state.handlers = {n: signal.signal(n, _on_signal) or signal.SIG_DFL for n in SIGNALS}
    watcher = threading.Thread(target=_watch, args=(state, alarms), daemon=True)
    watcher.start()
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        yield
    finally:
        state.ended.set()
        signal.set_wakeup_fd(wakeup)
        alarm, state.alarm = state.alarm, None
        os.write(alarm, bytes(1))
        watcher.join()
        os.close(alarm)
        os.close(alarms)
        _restore(afterwards)


@contextmanager
def as_a_command() -> Iterator[None]:
    """The process is ours: it may be ended outright, and a late signal leaves its status alone."""
    with on_signals(signal.SIG_IGN), giving_up_by(_leave):
        yield


def _restore(instead: signal.Handlers | None = None) -> None:
    global _state
    for number, handler in _state.handlers.items():
        signal.signal(number, instead or handler)
    _state = _State()


def _mask(how: int) -> None:
    if _state.handlers:
        signal.pthread_sigmask(how, SIGNALS)


def _leave_to_parent() -> None:
    if _state.handlers:
        signal.set_wakeup_fd(-1)
        _restore()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)


# A model may fork and then terminate its children, as multiprocessing does. That is no request.
os.register_at_fork(
    before=lambda: _mask(signal.SIG_BLOCK),
    after_in_parent=lambda: _mask(signal.SIG_UNBLOCK),
    after_in_child=_leave_to_parent,
)
