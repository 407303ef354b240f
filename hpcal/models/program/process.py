"""Running a program to its end, by way of the keeper."""

import marshal
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcal import stop
from hpcal.errors import BadInput, FailedRun, HpcalError

THREAD_SETTINGS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
# With these, an MPI program that the model starts would take itself for a rank of our job.
_LAUNCHER_VARIABLES = (
    *("PMI_", "PMIX_", "OMPI_COMM_", "OMPI_MCA_orte_", "OMPI_MCA_ess", "OMPI_MCA_pmix", "HYDRA_"),
    *("MPI_LOCAL", "SLURM_STEP", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"),
    *("SLURM_CPU_BIND", "SLURM_SRUN_", "SLURM_DISTRIBUTION"),
)
# The job's shape, which srun would take for that of a run's step.
_JOB_VARIABLES = "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NNODES", "SLURM_HOSTFILE", "SLURM_LABELIO"
# Or Open MPI would bind the first task of every run to the same core.
_UNBOUND = "OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"


@dataclass(frozen=True)
class Slot:
    """The share of the machine on which one run at a time takes place."""

    launcher: tuple[str, ...] = ()  # the words before the command
    threads: int | None = None  # None where the user has set them


def without_launcher() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not k.startswith(_LAUNCHER_VARIABLES)}


def fate(status: int) -> str:
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def overdue(timeout: float | None) -> FailedRun:
    return FailedRun(f"timed out: the run passed the timeout of {timeout:g} s")


def _environment(is_parallel: bool) -> dict[str, str]:
    environment = without_launcher()
    if not is_parallel:
        return environment
    own = {k: v for k, v in environment.items() if not k.startswith(_JOB_VARIABLES)}
    return dict.fromkeys(_UNBOUND, "none") | own


class Keeper:
    def __init__(self, is_parallel: bool) -> None:
        with stop.uninterruptible(), stop.masked():
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", Path(__file__).with_name("keeper.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        self._ask(([*map(os.path.abspath, sys.path)], _environment(is_parallel), is_parallel))

    def run(
        self,
        words: Sequence[str],
        folder: Path,
        stdin: str,
        timeout: float | None,
        threads: int | None,
    ) -> None:
        """Raises FailedRun. Its `stdout` and `stderr` are then files in the folder."""
        more = {"PWD": str(folder)} | dict.fromkeys(
            THREAD_SETTINGS if threads else (), str(threads)
        )
        answer = self._ask(([*words], str(folder), stdin, more, timeout))
        if isinstance(answer, str):
            raise BadInput(
                f"cannot start {words[0]}: {answer}. A script needs a first line like #!/bin/sh, "
                "without a carriage return; a compiled program must be built for this machine"
            )
        if answer is None:
            raise overdue(timeout)
        if answer:
            raise FailedRun(f"the program {fate(answer)}")

    def _ask(self, request: Any) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        try:
            self.process.stdin.write(marshal.dumps(request))
            self.process.stdin.flush()
            return marshal.load(self.process.stdout)
        except EOFError, BrokenPipeError:
            raise HpcalError(f"the process that starts the model {fate(self.close())}") from None
        except BaseException:
            self.close()
            raise

    def close(self) -> int:
        """Once every program has ended. Returns the keeper's exit status."""
        with suppress(BrokenPipeError), self.process:
            pass
        return self.process.wait()
