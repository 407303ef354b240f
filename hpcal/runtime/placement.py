"""Where a program's runs go. Each of an MPI model is a job step of its own, or an `mpiexec`.

hpcal's own ranks hold all of a job's cores, and sleep. So the steps must overlap them, and Slurm
then keeps no account of which cores are free. Each concurrent run therefore gets its own share of
the job's tasks, by naming their nodes.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from hpcal.errors import BadInput
from hpcal.job.command import CommandSettings
from hpcal.job.model import ModelSettings
from hpcal.models.program.process import THREAD_SETTINGS, Slot
from hpcal.runtime.ranks import installed_mpi_type


def slots(model: ModelSettings, workers: int, share_a_node: bool) -> list[Slot]:
    """One for each run that may be under way at once."""
    if not isinstance(model, CommandSettings):
        return [Slot()] * workers
    threads = int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
    if share_a_node and not model.tasks:
        threads = max(1, min(threads, int(os.environ.get("SLURM_CPUS_ON_NODE", 1)) // workers))
    launchers = _launchers(model, model.tasks, workers) if model.tasks else [()] * workers
    is_set = any(name in os.environ for name in THREAD_SETTINGS)
    return [Slot(launcher, None if is_set else threads) for launcher in launchers]


def _launchers(model: CommandSettings, tasks: int, workers: int) -> list[tuple[str, ...]]:
    is_in_job = "SLURM_JOB_ID" in os.environ
    shares = _shares(tasks)[:workers] if is_in_job else [["localhost"] * tasks] * workers
    if model.launcher:
        name, *words = model.launcher
        program = _program(str(model.folder / name) if "/" in name else name)
        return [(program, *_filled(words, share)) for share in shares]
    if is_in_job:
        mpi = _mpi_type()
        return [_step(share, mpi) for share in shares]
    return [(_program("mpiexec"), "-n", str(tasks))] * workers


def _program(name: str) -> str:
    """The [mpi] extra puts its launcher beside Python, which need not be on the PATH."""
    if not (found := shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)):
        raise BadInput(f"model.tasks needs {name}, and there is no such program")
    return str(Path(found).absolute())


def _filled(words: list[str], share: list[str]) -> list[str]:
    tasks, hosts = str(len(share)), ",".join(share)
    return [word.replace("{tasks}", tasks).replace("{hosts}", hosts) for word in words]


def _scontrol(*words: str) -> str:
    answer = subprocess.run([_program("scontrol"), "show", *words], capture_output=True, text=True)
    if answer.returncode:
        raise BadInput(f"cannot ask Slurm about this job: {answer.stderr.strip()}")
    return answer.stdout


def _counts(variable: str) -> list[int]:
    """Slurm writes 4,4,2 as 4(x2),2."""
    found = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(variable, ""))
    return [int(count) for count, times in found for _ in range(int(times or 1))]


def _shares(tasks: int) -> list[list[str]]:
    """The node of each task of each run. Those that fit on one node come first."""
    nodes = _scontrol("hostnames", os.environ.get("SLURM_JOB_NODELIST", "")).split()
    counts = _counts("SLURM_TASKS_PER_NODE")
    if len(counts) != len(nodes) or sum(counts) < tasks:  # hpcal's own step is a part of the job
        cores = int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
        counts = [count // cores for count in _counts("SLURM_JOB_CPUS_PER_NODE")]
    if sum(counts) < tasks:
        raise BadInput(f"a run takes {tasks} tasks, and this Slurm job has {sum(counts)}")
    room = dict(zip(nodes, counts, strict=True))
    places = [node for node in nodes for _ in range(room[node] - room[node] % tasks)]
    places += [node for node in nodes for _ in range(room[node] % tasks)]
    return [places[first : first + tasks] for first in range(0, len(places) - tasks + 1, tasks)]


def _mpi_type() -> str | None:
    """None leaves it to the site. Without any, the tasks would not know of each other."""
    is_unset = re.search(r"MpiDefault\s*=\s*(none|\(null\))", _scontrol("config"))
    return (installed_mpi_type() or "pmi2") if is_unset else os.environ.get("SLURM_MPI_TYPE")


def _step(share: list[str], mpi: str | None) -> tuple[str, ...]:
    options = {"ntasks": len(share), "nodes": len({*share}), "nodelist": ",".join(share)}
    options |= {"distribution": "arbitrary", "cpu-bind": "none", "export": "ALL", "mpi": mpi}
    options |= {"kill-on-bad-exit": 1, "cpus-per-task": os.environ.get("SLURM_CPUS_PER_TASK")}
    given = (f"--{name}={value}" for name, value in options.items() if value)
    return _program("srun"), "--overlap", *given
