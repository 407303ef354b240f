"""Repeating a job over seeds, for the benchmarks of accuracy."""

import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
import xarray
from loky import get_reusable_executor

import hpcal
from hpcal.arrays import Floats
from hpcal.results import Summary

JOBS = Path(__file__).parents[1] / "jobs"


first_seed_option = click.option("--first-seed", default=1, show_default=True)


@dataclass(frozen=True)
class Trial:
    summary: Summary
    observed: Floats
    seconds: float

    @property
    def draws(self) -> Floats:
        return np.stack([draws.ravel() for draws in self.summary.draws.values()], axis=1)


def shipped(name: str, seed: int, /, **method: object) -> dict[str, Any]:
    job = tomllib.loads((JOBS / f"{name}.toml").read_text())
    return job | {"seed": seed, "method": job["method"] | method}


def calibrated(job: dict[str, Any]) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        summary = hpcal.calibrate(job, run := Path(folder, "run"), progress=False)
        seconds = time.perf_counter() - began
        observed = xarray.load_dataset(run / "posterior.nc", group="observed_data")
        return Trial(summary, observed["summary"].values, seconds)


def for_seeds[Result](work: Callable[[int], Result], first: int, count: int) -> Iterator[Result]:
    """One process a core."""
    return get_reusable_executor().map(work, range(first, first + count))
