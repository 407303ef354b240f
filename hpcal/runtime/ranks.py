"""The ranks of an MPI job: they start, stop and end as one."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import numpy as np

from hpcal import stop
from hpcal.errors import BadInput, HpcalError, Stopped, ending

LISTEN_EVERY = 0.1  # seconds
_RANK_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_NUMBERS = ("PMI_RANK", "PMIX_RANK")
_MPICH_SEGMENT = re.compile(r"/dev/shm/mpich_shm_\w+$", re.MULTILINE)


def _mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise BadInput(
            "no MPI library was found: load your site's MPI module, or install hpcal with its "
            f"[mpi] extra ({str(error).splitlines()[0]})"
        ) from None
    return MPI


def srun_mpi_type(library: str) -> str:
    """The value of `--mpi` for a library, given its name or its version text."""
    return "pmix" if "Open MPI" in library else "pmi2"


def installed_mpi_type() -> str | None:
    """That of the library which mpi4py loads. A child loads it, and does not start it."""
    if chosen := os.environ.get("SLURM_MPI_TYPE"):
        return chosen
    probe = subprocess.run(
        [sys.executable, "-P", "-c", "from mpi4py import MPI; print(MPI.Get_library_version())"],
        env=os.environ | {"MPI4PY_RC_INITIALIZE": "0"},
        capture_output=True,
        errors="replace",
    )
    return None if probe.returncode else srun_mpi_type(probe.stdout)


def join() -> bool:
    """Whether this process is one of several ranks. Without a launcher, no MPI is needed."""
    launched = max(int(os.environ.get(name, 1)) for name in _RANK_COUNTS)
    has_rank = any(name in os.environ for name in _RANK_NUMBERS)
    if launched == 1 and not has_rank and "mpi4py.MPI" not in sys.modules:
        return False
    mpi = _mpi()
    stop.retake_signals()  # MPICH takes USR1, in a way that no longer ends a wait
    if launched > 1 and mpi.COMM_WORLD.size == 1:
        numbers = [os.environ[n] for n in (*_RANK_NUMBERS, "SLURM_PROCID") if n in os.environ]
        if numbers and int(numbers[0]):
            sys.exit(0)  # the first one says why, and srun -K would kill it for another status
        library = mpi.get_vendor()[0]
        raise BadInput(
            f"the launcher started {launched} separate processes, not one MPI job. With {library}, "
            f"use srun --mpi={srun_mpi_type(library)}, or its own mpiexec"
        )
    return bool(mpi.COMM_WORLD.size > 1)


def worker_count() -> int:
    return int(_mpi().COMM_WORLD.size) - 1


def _await(request: Any) -> None:
    """MPI's own wait would spin."""
    pause = 1e-5
    while not request.Test():
        time.sleep(pause := min(2 * pause, 0.005))


def unlink_shared_memory() -> None:
    """Once every rank has mapped it. MPICH 5 names its segment after the job, and removes it only
    at a clean end. A requeued job would find the old one, and hang in MPI_Init.
    """
    for path in set(_MPICH_SEGMENT.findall(Path("/proc/self/maps").read_text(errors="replace"))):
        Path(path).unlink(missing_ok=True)


@contextmanager
def serving() -> Iterator[Executor | None]:
    """Rank 0 gets the executor. The others serve it, and then get None, or raise as rank 0 did."""
    from mpi4py.futures import MPICommExecutor

    ranks, request = _mpi().COMM_WORLD.Idup()
    _await(request)
    unlink_shared_memory()
    _share_cores(ranks)
    sys.excepthook = _report_once
    failure = None
    # The workers wait longer, so that the last message is rank 0's alone.
    with stop.giving_up_by(_abort, stop.GIVE_UP_AFTER * (2 if ranks.rank else 1)):
        try:
            with _relaying_stops(ranks), MPICommExecutor(ranks) as executor:
                if executor:
                    try:
                        yield cast(Executor, executor)
                    except BaseException as error:
                        stop.request(failure := error)
        except BaseException as error:  # outside any task, where no other rank would hear of it
            _abort(error)
        ended = ranks.bcast(failure and ending(failure))
    ranks.Free()
    if failure:
        raise failure
    if ended:
        kind = next(k for k in (Stopped, BadInput, HpcalError) if k.exit_status == ended[1])
        echo = kind(ended[0].removeprefix("Error: "))
        vars(echo)["is_echo"] = True
        raise echo
    if not executor:
        yield None


_report = sys.excepthook


def _report_once(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    """A script that lets one of our errors through ends as the command line does."""
    if isinstance(error, HpcalError | Stopped):
        sys.exit(stop.announce(error))
    _report(kind, error, traceback)


def _abort(cause: BaseException) -> None:
    status = stop.announce(cause)
    time.sleep(0.2)  # for the launcher to pass the message on
    stop.end_process(status, _mpi().COMM_WORLD.Abort)


@contextmanager
def _relaying_stops(ranks: Any) -> Iterator[None]:
    """Rank 0 and each worker send each other one message: on a stop request, or else at the end."""
    mpi, ended = _mpi(), threading.Event()
    channel, peers = ranks.Dup(), [0] if ranks.rank else range(1, ranks.size)

    def relay() -> None:
        unheard, sends = len(peers), None
        while unheard or sends is None:
            time.sleep(0.001) if ended.is_set() else ended.wait(LISTEN_EVERY)
            while unheard and channel.iprobe():
                unheard -= 1
                if reason := channel.recv():
                    stop.request(HpcalError(reason) if isinstance(reason, str) else None)
            if sends is None and (stop.is_requested() or ended.is_set()):
                reason = str(stop.fault()) if ranks.rank and stop.fault() else stop.is_requested()
                sends = [channel.isend(reason, peer) for peer in peers]
        mpi.Request.Waitall(sends)

    thread = threading.Thread(target=relay, daemon=True)
    if mpi.Query_thread() == mpi.THREAD_MULTIPLE:
        thread.start()
    yield
    ended.set()
    if thread.ident:
        thread.join()
    channel.Free()


_node_cores: set[int] = set()


def _share_cores(ranks: Any) -> None:
    places = ranks.gather((socket.gethostname(), os.sched_getaffinity(0))) or []
    _node_cores.update(*(cores for host, cores in places if host == socket.gethostname()))


def make_room_for(threads: int) -> None:
    """A launcher binds rank 0 to one core. Its node's workers are idle while it trains."""
    if _node_cores and threads > len(os.sched_getaffinity(0)):
        for thread in os.listdir("/proc/self/task"):  # noqa: PTH208
            with suppress(OSError):
                os.sched_setaffinity(int(thread), _node_cores)


def in_team(function: Callable[[Any, Any], Any], share: Any) -> Any:
    """Every worker makes this call. Those that have a share form the communicator."""
    from mpi4py.futures import get_comm_workers

    workers = get_comm_workers()
    has_share = np.empty(workers.size, bool)
    own = np.array([share is not None])
    _await(workers.Iallgather(own, has_share))
    if share is None:
        return None
    everyone = workers.Get_group()
    members = everyone.Incl(np.flatnonzero(has_share).tolist())
    team = workers.Create_group(members)
    result = function(share, team)
    for handle in team, members, everyone:
        handle.Free()
    return result
