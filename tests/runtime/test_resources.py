"""What the ranks ask of their cores, and of the compiler."""

import mmap
import os
import time
from pathlib import Path

import pytest
import threadpoolctl
import torch
import xarray
from support import SHORT_TWIN, run_command
from watched import ranks_of

from hpcal.methods import eki
from hpcal.runtime.ranks import unlink_shared_memory

# Notes each compilation, and leaves Numba no folder for its cache.
COUNTING = """
import numba.core.caching, numba.core.dispatcher, hpcal.cli

def refuse(self):
    raise PermissionError

def compile(self, *arguments, original=numba.core.dispatcher._FunctionCompiler.compile):
    if self.py_func.__name__ == "advance":
        print("compiling", flush=True)
    return original(self, *arguments)

numba.core.caching._CacheLocator.ensure_cache_path = refuse
numba.core.dispatcher._FunctionCompiler.compile = compile
hpcal.cli.main()
"""


def test_a_waiting_rank_does_not_spin(watched):
    watched.edit("ensemble = 20", "ensemble = 17")  # the 51st run is the last of its batch
    with watched.stuck("mpi") as process:
        ranks = ranks_of(process)
        before = [sum(rank.cpu_times()[:2]) for rank in ranks]
        time.sleep(2)
        used = [sum(rank.cpu_times()[:2]) - then for rank, then in zip(ranks, before, strict=True)]
    assert len(used) == 3
    assert max(used) < 0.3  # one that spins takes whatever share of a core it can get


@pytest.mark.parametrize("threads", [1, 2])
def test_the_method_gets_the_job_s_threads(watched, monkeypatch, threads):
    seen, before = set(), torch.get_num_threads()

    def update(*arguments, original=eki.update):
        seen.update(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        seen.add(torch.get_num_threads())
        return original(*arguments)

    monkeypatch.setattr(eki, "update", update)
    watched.edit("iterations = 5", f"iterations = 5, threads = {threads}")
    watched.calibrate()
    assert seen == {threads}
    assert torch.get_num_threads() == before
    assert xarray.load_dataset(watched.run / "posterior.nc").attrs["threads"] == threads


@pytest.mark.slow
def test_the_kernel_is_compiled_once_for_a_job_that_can_cache_nothing(tmp_path):
    (job := tmp_path / "job.toml").write_text(SHORT_TWIN)
    words = "simulate", job, "--draws", 60, "--out"
    result = run_command(*words, tmp_path / "a.nc", ranks=4, python=COUNTING)
    assert result.stdout.count("compiling") == 1
    run_command(*words, tmp_path / "b.nc")
    first, second = (xarray.load_dataset(tmp_path / name)["output"] for name in ("a.nc", "b.nc"))
    assert first.equals(second)


def test_mpichs_segment_loses_its_name_but_not_its_contents_and_other_jobs_keep_theirs():
    ours, theirs = (Path(f"/dev/shm/mpich_shm_{os.getpid():x}_{node}") for node in range(2))
    for path in ours, theirs:
        path.write_bytes(b"queue")
    with ours.open("r+b") as file, mmap.mmap(file.fileno(), 0) as segment:
        unlink_shared_memory()
        assert segment[:] == b"queue"
    theirs.unlink()
    assert not ours.exists()
