"""What is past a stated limit is refused in 2 GB of memory, which is too little to load it."""

import subprocess

import netCDF4
import numpy as np
import pytest
from support import command

pytestmark = pytest.mark.slow

JOB = """
model = { command = ["sh", "-c", 'ln -s "$0" out.txt; touch out.txt', "HERE/made", "{x}"], output = "out.txt" }
observations = { values = [1.0], noise_sd = 0.1 }
method.name = "eki"  # torch alone would map more than the 2 GB
[parameters]
x = { prior = "normal", mean = 0, sd = 1 }
"""  # noqa: E501
PRIORS = "".join(f'p{n} = {{ prior = "normal", mean = 0, sd = 1 }}\n' for n in range(20_000))


def sparse(path):
    with path.open("wb") as file:
        file.truncate(10**10)


def huge_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("n", 10**10)
        file.createVariable("sst", "f8", ["n"], chunksizes=[1000])


def huge_npy(path):
    np.lib.format.open_memmap(path, "w+", shape=(10**9,))


def text(piece, count):
    return lambda path: path.write_text(piece * count)


def observed(name):
    return JOB.replace("values = [1.0]", f'file = "{name}"')


CASES = {
    "parameters": (JOB + PRIORS, "made", text("1", 1), "limit of 200"),
    "job": (JOB, "hpcal.toml", sparse, "limit of 5 MB"),
    "values": (observed("made"), "made", text("12\n", 100_000), "limit of 20000"),
    "bytes": (observed("made"), "made", sparse, "limit of 50 MB"),
    "device": (observed("/dev/zero"), "made", text("1", 1), "a device, not a file"),
    "lines": (observed("made"), "made", text("12\n", 16_000_000), "lines"),
    "cells": (observed("made"), "made", text("12," * 1000 + "\n", 16_000), "cells"),
    "netcdf": (observed("made.nc"), "made.nc", huge_netcdf, "limit of 5000000"),
    "npy": (observed("made.npy"), "made.npy", huge_npy, "limit of 500 MB"),
    "output bytes": (JOB, "made", sparse, "limit of 50 MB"),
    "output values": (JOB, "made", text("12\n", 16_000_000), "limit of 5000000"),
    "twin": (
        JOB.replace("values = [1.0]", "truth.x = 0"),
        *("made", text("12\n", 100_000), "limit of 20000"),
    ),
    "template": (
        JOB.replace(" output =", ' templates = "made", output ='),
        "made",
        sparse,
        "10 MB",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_limit_is_kept_without_loading_what_passes_it(tmp_path, case):
    job, name, make, message = CASES[case]
    (tmp_path / "hpcal.toml").write_text(job.replace("HERE", str(tmp_path)))
    make(tmp_path / name)
    capped = ["prlimit", f"--as={2 * 10**9}", *command("calibrate")]
    result = subprocess.run(capped, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    (tmp_path / name).unlink()
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
