"""With an MPI build of h5py the workers write a file together, and it holds the same."""

import subprocess
import time

import h5py
import numpy as np
import psutil
import pytest
import xarray
from disks import small_disk
from support import ROOT, command, run_command, wait_until

from hpcal.store.seals import verify

pytestmark = pytest.mark.parallel

PARALLEL = ROOT / ".venv-parallel" / "bin"
# At the larger drags the model blows up, so that some runs fail.
JOB = """
model = { builtin = "cz", years = 2, fields = true }
parameters.drag = { prior = "loguniform", lower = 0.001, upper = 3 }
observations = { truth = { drag = 0.03 }, noise_sd = 0.1 }
method = { name = "eki", ensemble = 24, iterations = 2 }
"""
# Says which ranks open a file for writing through MPI-IO, and whether rank 0 reads a part.
SPY = """
import os, re, sys, h5py, hpcal.cli

def tell(how):
    os.write(1, f"opens {os.environ['PMI_RANK']} {how}\\n".encode())

def spy(self, *arguments, original=h5py.File.__init__, **options):
    original(self, *arguments, **options)
    if self.driver == "mpio":
        tell("mpio")

def is_part(event, arguments):
    return event == "open" and re.search("-[0-9]+[.]h5$", str(arguments[0]))

h5py.File.__init__ = spy
sys.addaudithook(lambda *call: is_part(*call) and tell("part"))
hpcal.cli.main()
"""


@pytest.fixture
def job(tmp_path):
    (path := tmp_path / "job.toml").write_text(JOB)
    return path


def contents(path):
    with h5py.File(path) as file:
        return {name: dataset[()] for name, dataset in file.items() if name != "seconds"}


def written(job, name, *words, **launch):
    """Also who opened what, if there is a spy."""
    printed = run_command(*words, job, "--out", out := job.with_name(name), **launch).stdout
    return out, {tuple(x.split()[1:]) for x in printed.splitlines() if x.startswith("opens")}


def assert_alike(path, other):
    """The two environments have their own NumPy, which may round differently."""
    ours, theirs = contents(path), contents(other)
    assert {k: (a.shape, a.dtype) for k, a in ours.items()} == {
        k: (a.shape, a.dtype) for k, a in theirs.items()
    }
    for name, array in ours.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(array, theirs[name], rtol=1e-6, atol=1e-6)
        else:
            np.testing.assert_equal(array, theirs[name])


def assert_written_together(opened):
    assert len({rank for rank, driver in opened if driver == "mpio"}) >= 2
    assert "0" not in {rank for rank, _ in opened}


def test_batches_with_their_fields(job):
    together, opened = written(job, "a", "calibrate", ranks=4, programs=PARALLEL, python=SPY)
    alone, _ = written(job, "b", "calibrate", programs=PARALLEL)
    from_pypi, _ = written(job, "c", "calibrate", ranks=4)
    assert_written_together(opened)
    for name in "batches/00000.h5", "batches/00001.h5":
        assert verify(together / name)["writers"] >= 2
        assert verify(alone / name)["writers"] == verify(from_pypi / name)["writers"] == 1
        np.testing.assert_equal(contents(together / name), contents(alone / name))
    assert_alike(together / "batches/00000.h5", from_pypi / "batches/00000.h5")
    first = contents(together / "batches/00000.h5")
    assert first["sst"].shape == (24, 72, 20, 27)
    assert 0 < first["sound"].sum() < 24
    assert np.array_equal(np.isnan(first["sst"]).all(axis=(1, 2, 3)), ~first["sound"])


def test_simulate_s_netcdf_file(job):
    words = "simulate", "--draws", 30
    together, opened = written(job, "a.nc", *words, ranks=5, programs=PARALLEL, python=SPY)
    alone, _ = written(job, "b.nc", *words, programs=PARALLEL)
    assert_written_together(opened)
    assert_alike(together, written(job, "c.nc", *words, ranks=3)[0])
    first, second = (xarray.load_dataset(x).drop_vars("seconds") for x in (together, alone))
    assert first.identical(second)
    assert first["sst"].dims == ("member", "value", "lat", "lon")


@pytest.mark.parametrize("name", ["ufs:a.nc", "a b:c.nc"])
def test_a_colon_in_the_path_names_no_file_system(job, name):
    words = "simulate", "--draws", 6
    assert written(job, name, *words, ranks=3, programs=PARALLEL)[0].exists()


def test_a_disk_that_fills_under_mpi_io(job, tmp_path):
    with small_disk(tmp_path) as disk:
        words = "calibrate", job, "--out", disk.path / "run"
        disk.remount("size=90m")  # room for the parts, and not for their batch as well
        log = run_command(*words, ranks=4, programs=PARALLEL, status=1).stderr
        assert log.count("Error: ") == log.count("No space left on device. Stored") == 1, log
        assert "24 of 48" in run_command("status", disk.path / "run").stdout
        disk.remount("size=300m")
        run_command(*words, ranks=3, programs=PARALLEL)


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_an_end_while_the_workers_write(job, ending):
    run = job.with_suffix(".run")
    slowly = "import time, hpcal.store.gathering as g, hpcal.cli\n"
    slowly += "g._write_window = lambda *_: open('writing', 'w').close() or time.sleep(0.02)\n"
    words = command(
        "calibrate", job, ranks=3, programs=PARALLEL, python=f"{slowly}hpcal.cli.main()"
    )
    with psutil.Popen(words, cwd=job.parent, stderr=subprocess.DEVNULL) as process:
        wait_until(job.with_name("writing").exists)
        time.sleep(0.1)
        getattr(process.children(recursive=True)[-1], ending)()
        assert (process.wait(60) == 75) == (ending == "terminate")
    assert not (run / "batches/00000.h5").exists()
    run_command("calibrate", job, ranks=4, programs=PARALLEL)
    alone, _ = written(job, "b", "calibrate", programs=PARALLEL)
    np.testing.assert_equal(*(contents(x / "batches/00000.h5") for x in (run, alone)))
