"""Time and memory of the commands on a stored run, at several sizes, and the power of `check`."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import numpy as np
from accuracy import CUBIC, NOISE_SD, closed_form
from trials import first_seed_option, shipped

import hpcal

HPCAL = Path(sys.executable).with_name("hpcal")
COMMANDS = (
    *("summary", "plot marginals pairs", "predict", "report", "export --out draws.csv --force"),
    "export --what simulations --out runs.nc --force",
    "export --what simulations --out runs.csv --force",
    "compare --reference draws.csv",
)


def measured(words: list[str | Path], folder: str) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen(
        words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, words
    return time.perf_counter() - began, usage.ru_maxrss / 1000


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--runs", multiple=True, type=int, default=[10_000, 1_000_000], show_default=True)
@click.option("--job", default="polynomial", show_default=True, help="One of jobs/.")
@first_seed_option
def speed(runs: tuple[int, ...], job: str, first_seed: int) -> None:
    for count in runs:
        with tempfile.TemporaryDirectory() as folder:
            tables = shipped(job, first_seed) | {"method": {"name": "ces", "simulations": count}}
            # In a child, since a process's peak memory starts at its parent's.
            code = f"import hpcal; hpcal.calibrate({tables!r}, 'run', workers=2, progress=False)"
            subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
            for command in COMMANDS:
                name, *rest = command.split()
                seconds, megabytes = measured([HPCAL, name, "run", *rest], folder)
                click.echo(f"{count:>9} runs  {command:50} {seconds:5.2f} s {megabytes:4.0f} MB")


@main.command()
@click.option("--trials", default=50, show_default=True)
@first_seed_option
def power(trials: int, first_seed: int) -> None:
    """What 1,000 checks find in the polynomial's exact posterior, and in three wrong ones."""
    rng = np.random.default_rng(first_seed)
    for name, shift, width in ("exact", 0, 1), ("shifted", 1, 1), ("half", 0, 0.5), ("twice", 0, 2):
        found: Counter[str] = Counter()
        for _ in range(1000):
            truths = rng.standard_normal((4, trials))
            means, covariance = closed_form(
                CUBIC, CUBIC @ truths + rng.normal(0, NOISE_SD, (5, trials))
            )
            errors = rng.multivariate_normal(np.zeros(4), covariance, (200, trials))
            draws = means.T + shift * np.diag(covariance) ** 0.5 + width * errors
            check = hpcal.check_draws(
                *(dict(zip("abcd", x, strict=True)) for x in (truths, draws.T))
            )
            found[" and ".join(sorted(check.faults)) or check.verdict] += 1
        click.echo(f"{name}: {dict(found)}")


if __name__ == "__main__":
    main()
