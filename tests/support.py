"""Jobs, commands and data that many tests share."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import hpcal

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
BIN = Path(sys.executable).parent
MODELS = Path(__file__).with_name("user_models.py")
STANDARD_NORMAL = {"prior": "normal", "mean": 0, "sd": 1}

SHORT_TWIN = """
seed = 3
[model]
builtin = "cz"
years = 6
season = "july"
[parameters]
gam2 = { prior = "normal", mean = 0.75, sd = 0.15, lower = 0 }
[observations]
truth = { gam2 = 0.7 }
noise_sd = 0.1
[summary]
kind = "window_means"
window = 20
[method]
name = "ces"
ensemble = 30
iterations = 5
draws = 1000
"""


def tiered(quick=(), slow=(), exhaustive=()):
    """Values of one parameter, for `make test`, `make test-slow` and `make test-exhaustive`."""
    later = {"slow": slow, "exhaustive": exhaustive}
    marked = (pytest.param(x, marks=getattr(pytest.mark, m)) for m in later for x in later[m])
    return [*quick, *marked]


def shared(*parts):
    if not (path := SHARED.joinpath(*parts)).exists():
        pytest.skip(f"needs {path}, which is other people's data and not part of the project")
    return path


def python_job(function, parameters, observations, seed=1, **method):
    return {
        "seed": seed,
        "model": {"python": f"{MODELS}:{function}"},
        "parameters": parameters,
        "observations": observations,
        "method": {"name": "ces", "ensemble": 40, "iterations": 6} | method,
    }


def calibrated(job, folder):
    return hpcal.calibrate(job, folder / "run", progress=False)


def draws_of(summary):
    return np.stack([draws.ravel() for draws in summary.draws.values()], axis=1)


def command(*arguments, ranks=None, python=None, programs=BIN):
    """`python` is code that runs in hpcal's place."""
    launcher = [programs / "mpiexec", "-n", ranks] if ranks else []
    program = [programs / "python", "-c", python] if python else [programs / "hpcal"]
    return [str(word) for word in (*launcher, *program, *arguments)]


def run_command(*arguments, status=0, env=None, cwd=None, tracebacks=0, **launch):
    result = subprocess.run(
        command(*arguments, **launch),
        capture_output=True,
        text=True,
        timeout=240,
        env=os.environ | (env or {}),
        cwd=cwd,
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert result.stderr.count("Traceback") <= tracebacks, result.stderr
    return result


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
