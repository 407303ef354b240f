"""The CZ model and the twin experiment, timed beside a peer in one run.

The peer's command makes one 20-year run of the model and exits. Keep the machine quiet.
"""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from tomllib import loads

import click
import numpy as np
import psutil
from processes import BIN, run, seconds

import hpcal
from hpcal.job.job import load_job
from hpcal.models.cz.parameters import STANDARD

TWIN = Path(__file__).parents[1] / "jobs" / "cz-twin.toml"
DRAWS = """
model.builtin = "cz"
[parameters]
gam2 = { prior = "normal", mean = 0.75, sd = 0.075 }
eps = { prior = "uniform", lower = 0.25, upper = 0.35 }
"""


def kernel_seconds(**settings: object) -> float:
    model = load_job({"model": {"builtin": "cz", **settings}}).model.build()
    rng = np.random.default_rng(0)

    def one_run() -> None:
        model.run({key: x * rng.normal(1, 0.01) for key, x in STANDARD.items()}, rng, False)

    return seconds(one_run, 100)


def with_peak_memory(words: Sequence[object]) -> tuple[float, float]:
    """Seconds, and the largest resident size in MB of any one process."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, words)), stderr=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, *(member.memory_info().rss for member in family))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if process.returncode:
        raise click.ClickException(f"{words} failed")
    return time.perf_counter() - began, peak / 1e6


@click.command()
@click.option("--peer", required=True, help="The command for one 20-year run.")
@click.option(
    "--peer-folder", type=click.Path(exists=True, path_type=Path), help="Where to run it."
)
@click.option("--kernel-only", is_flag=True)
@click.option("--large", is_flag=True, help="Also simulate ten times as many draws.")
def main(peer: str, peer_folder: Path | None, kernel_only: bool, large: bool) -> None:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    peer_run = seconds(lambda: run(shlex.split(peer), peer_folder), 15)

    def report(what: str, taken: float, peer_runs: float, note: str = "") -> None:
        theirs = peer_run * peer_runs
        click.echo(f"| {what} | {taken:.3g} s | {theirs:.3g} s | {theirs / taken:.1f}x | {note} |")

    click.echo("| what | hpcal | peer | ratio | peak memory |\n| --- | --- | --- | --- | --- |")
    for season, precision in ("cycle", "float64"), ("july", "float64"), ("cycle", "float32"):
        report(
            f"one run, {season}, {precision}", kernel_seconds(season=season, precision=precision), 1
        )
    if kernel_only:
        return
    report("one run of 200 years", kernel_seconds(years=200), 10)

    with tempfile.TemporaryDirectory() as scratch:
        (job := Path(scratch, "draws.toml")).write_text(DRAWS)
        out, mpiexec = Path(scratch, "draws.nc"), [BIN / "mpiexec", "-n", len(cores) + 1]
        simulate = [BIN / "hpcal", "simulate", job, "--out", out, "--draws"]
        taken = seconds(lambda: hpcal.simulate(loads(DRAWS), out, draws=2000, progress=False))
        report("`hpcal.simulate`, 2,000 draws", taken, 2000)
        for draws in [20, 2000, 20_000][: 2 + large]:
            taken, memory = with_peak_memory([*simulate, draws])
            report(f"`simulate --draws {draws}`", taken, draws, f"{memory:.0f} MB")

        os.sched_setaffinity(0, cores)
        taken, memory = with_peak_memory([*mpiexec, *simulate, 2000])
        what = f"`simulate --draws 2000`, MPI, {len(cores)} cores"
        report(what, taken, 2000 / len(cores), f"{memory:.0f} MB")
        for name, launcher, options in (
            ("MPI", mpiexec, []),
            ("`--workers`", [], ["--workers", len(cores)]),
        ):
            words = [*launcher, BIN / "hpcal", "calibrate", TWIN, *options, "--out"]
            taken = seconds(lambda words=words: run([*words, tempfile.mkdtemp(dir=scratch)]), 3)
            report(f"twin experiment, {name}, {len(cores)} cores", taken, 1000 / len(cores))


if __name__ == "__main__":
    main()
