"""Starting and timing the commands that benchmarks measure."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

BIN = Path(sys.executable).parent


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def run(words: Sequence[object], folder: Path | None = None) -> str:
    return subprocess.run(
        list(map(str, words)), cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def under_mpi(ranks: int, *words: object, program: str = "hpcal") -> list[str]:
    return list(map(str, [BIN / "mpiexec", "-n", ranks, BIN / program, *words]))
