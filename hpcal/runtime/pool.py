"""The processes that simulate: MPI ranks, local workers, or this process alone."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from typing import Any

import h5py

from hpcal import stop
from hpcal.errors import BadInput, HpcalError, NoResult, Stopped
from hpcal.runtime import ranks
from hpcal.runtime.exits import ISOLATION_HINT, reporting_exits
from hpcal.runtime.simulator import forgetting_models

LAST_WORDS = 2.5  # seconds that workers get to store their finished runs


@dataclass
class Pool:
    """An executor whose waits end on a stop request."""

    executor: Executor
    size: int
    writers: int = 1  # that can write one file together
    alert: Callable[[], None] = lambda: None  # passes a stop request on; ranks do so themselves
    is_local: bool = False  # all its workers are on this node, within one task of Slurm's
    in_flight: set[Future[Any]] = field(default_factory=set)

    @property
    def is_this_process(self) -> bool:
        return isinstance(self.executor, ThisProcess)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with stop.uninterruptible():
            future = self.executor.submit(function, *arguments)
            self.in_flight.add(future)
            future.add_done_callback(self.in_flight.discard)
        return future

    def results(self, futures: Sequence[Future[Any]]) -> list[Any]:
        """Raises at the first failure, since the other tasks may be waiting for the failed one."""
        while True:
            done, waiting = wait(futures, 0.1, "FIRST_EXCEPTION")
            stop.check()
            if not waiting or any(future.exception() for future in done):
                return [future.result() for future in futures if future in done]

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return self.results([self.submit(_unless_stopped, function, item) for item in items])

    def together(self, function: Callable[[Any, Any], Any], shares: Sequence[Any]) -> list[Any]:
        """`function(share, communicator)`, on a worker for each share. A lone one gets None."""
        if len(shares) == 1:
            return self.results([self.submit(function, shares[0], None)])
        padded = [*shares, *[None] * (self.size - len(shares))]
        futures = [self.submit(ranks.in_team, function, share) for share in padded]
        return self.results(futures)[: len(shares)]

    @contextmanager
    def supervised(self) -> Iterator[None]:
        """If the block ends early, the workers store what they have finished and drop the rest."""
        try:
            yield
        except BaseException as error:
            if isinstance(error, NoResult) and not stop.is_requested():
                raise  # the pool may serve another calibration
            cause = _cause(error)
            stop.request(cause)
            self.alert()
            wait(list(self.in_flight), LAST_WORDS)
            self.in_flight.clear()
            if cause is error:
                raise
            raise cause from None


def _unless_stopped(function: Callable[[Any], Any], item: Any) -> Any:
    stop.check()
    return function(item)


def _cause(error: BaseException) -> BaseException:
    if stop.is_requested() and not (stop.fault() and isinstance(error, HpcalError)):
        # A signal may surface as any exception, from code that it broke into.
        return stop.fault() or Stopped()
    if isinstance(error, BrokenExecutor):
        return HpcalError(
            f"a worker died: the model crashed its process, or memory ran out. {ISOLATION_HINT}"
        )
    return Stopped() if isinstance(error, KeyboardInterrupt) else error


class ThisProcess(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


_one_at_a_time = threading.RLock()  # signals, MPI and the user's modules belong to the process


@contextmanager
def open_pool(workers: int | None) -> Iterator[Pool | None]:
    """Yields None on a worker rank, once rank 0 has left the block."""
    with (
        _one_at_a_time,
        stop.on_signals(),
        reporting_exits(),
        forgetting_models(),
        _start(workers) as pool,
        pool.supervised() if pool else nullcontext(),
    ):
        yield pool


@contextmanager
def _start(workers: int | None) -> Iterator[Pool | None]:
    if ranks.join():
        with ranks.serving() as executor:
            if executor and workers:
                raise BadInput(
                    "--workers starts workers itself: leave it out under srun or mpiexec"
                )
            size = ranks.worker_count()
            yield Pool(executor, size, size if h5py.get_config().mpi else 1) if executor else None
    elif workers is not None:
        with _local(workers) as pool:
            yield pool
    else:
        try:
            yield Pool(ThisProcess(), 1)
        finally:
            stop.end_leftovers()


@contextmanager
def _local(workers: int) -> Iterator[Pool]:
    from loky import ProcessPoolExecutor

    if not 1 <= workers <= (most := max(64, 4 * (os.cpu_count() or 1))):
        raise BadInput(f"workers must be from 1 to {most} on this machine, and is {workers}")
    theirs, ours = Pipe(duplex=False)
    with theirs, ours:
        # New processes inherit the mask, and so outlive a signal that comes while they start.
        with stop.masked():
            local = ProcessPoolExecutor(
                workers, initializer=_follow, initargs=(os.getpid(), theirs)
            )
        try:
            with stop.masked():
                local.submit(os.getpid)
            yield Pool(local, workers, alert=lambda: ours.send(None), is_local=True)
        finally:
            local.shutdown(kill_workers=stop.is_requested())


_for_life = ExitStack()


def _follow(parent: int, alerts: Connection) -> None:
    """A local worker stops when its parent says so, and ends when the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            if alerts.poll():
                stop.request()
            time.sleep(0.1)
        stop.end_process(1)

    multiprocessing.set_start_method(None, force=True)  # the model must not get loky's
    _for_life.enter_context(stop.on_signals())
    threading.Thread(target=watch, daemon=True).start()
