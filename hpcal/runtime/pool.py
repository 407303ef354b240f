"""The processes that simulate: MPI ranks, local workers, or this process alone."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import psutil

from hpcal.errors import BadInput, HpcalError
from hpcal.usercode import forgetting_user_modules

_RANK_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_NUMBERS = ("PMI_RANK", "PMIX_RANK")


@dataclass(frozen=True)
class Pool:
    executor: Executor
    size: int


class ThisProcess(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


def _world() -> Any:
    """MPI's world, if it has several ranks. Without a launcher, no MPI library is needed."""
    launched = max(int(os.environ.get(name, 1)) for name in _RANK_COUNTS)
    has_rank = any(name in os.environ for name in _RANK_NUMBERS)
    if launched == 1 and not has_rank and "mpi4py.MPI" not in sys.modules:
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise BadInput(
            "no MPI library was found: load your site's MPI module, or install hpcal with its "
            f"[mpi] extra ({str(error).splitlines()[0]})"
        ) from None
    if launched > 1 and MPI.COMM_WORLD.size == 1:
        raise BadInput(
            f"the launcher started {launched} separate processes, not one MPI job. Use "
            "srun --mpi=pmi2 for MPICH, srun --mpi=pmix for Open MPI, or your MPI's own mpiexec"
        )
    return MPI.COMM_WORLD if MPI.COMM_WORLD.size > 1 else None


def _follow(parent: int) -> None:
    """A local worker leaves Ctrl-C to its parent, and ends when the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def open_pool(workers: int | None) -> Iterator[Pool | None]:
    """Yields None on a worker rank, once rank 0 has left the block."""
    with forgetting_user_modules(), _start(workers) as pool:
        try:
            yield pool
        except BrokenExecutor:
            raise HpcalError(
                "a worker died: the model crashed its process, or memory ran out. "
                "Runs that were stored are kept"
            ) from None


@contextmanager
def _start(workers: int | None) -> Iterator[Pool | None]:
    if world := _world():
        from mpi4py.futures import MPICommExecutor

        if world.rank:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        with MPICommExecutor(world) as executor:
            if executor and workers:
                raise BadInput(
                    "--workers starts workers itself: leave it out under srun or mpiexec"
                )
            yield Pool(cast(Executor, executor), world.size - 1) if executor else None
    elif workers is None:
        yield Pool(ThisProcess(), 1)
    else:
        from loky import ProcessPoolExecutor

        if not 1 <= workers <= (most := max(64, 4 * (psutil.cpu_count() or 1))):
            raise BadInput(f"workers must be from 1 to {most} on this machine, and is {workers}")
        local = ProcessPoolExecutor(workers, initializer=_follow, initargs=(os.getpid(),))
        try:
            yield Pool(local, workers)
        finally:
            local.shutdown(kill_workers=sys.exception() is not None)
