"""The runtime's own costs: runs a second, busy workers, a million runs, and rank 0's limit.

Keep the machine quiet.
"""

import heapq
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click
import h5py
import numpy as np
import psutil
from processes import BIN, run, seconds, under_mpi

import hpcal

MODELS = """
import os, time
import numpy as np

RAMP = np.linspace(1, 2, 20)

def nothing(theta, rng):
    return [theta["x"]]

def ramp(theta, rng):
    return theta["x"] * RAMP

def sleeps(theta, rng):
    began = time.time()
    time.sleep(rng.uniform(0.1, 1))
    with open("spans", "a") as spans:
        spans.write(f"{theta['x']!r} {began} {time.time()}\\n")
    return [theta["x"]]
"""
FIELDS = """
model = { builtin = "cz", fields = true }
parameters.gam2 = { prior = "uniform", lower = 0.6, upper = 0.8 }
observations = { truth = { gam2 = 0.7 }, noise_sd = 0.1 }
method = { name = "eki", ensemble = 100, iterations = 1 }
"""
# Gives every run a task and a file of its own, as a slow model's have, and times both stages.
ONE_RUN_A_TASK = """
import json, time, hpcal
from hpcal.runtime import dispatch, loop

costs, dispatch.LARGEST_TASK = {}, 1

def timed(name, function, clock):
    def call(*arguments):
        began = clock()
        result = function(*arguments)
        costs[name] = clock() - began
        return result
    return call

dispatch.Dispatcher.run_batch = timed("task", dispatch.Dispatcher.run_batch, time.process_time)
loop.write_batch = timed("part", loop.write_batch, time.perf_counter)
if hpcal.calibrate("job.toml", "tasks.run", progress=False):
    print(json.dumps(costs))
"""


def write_job(folder: Path, model: str, timeout: str = "", **method: object) -> Path:
    (folder / "models.py").write_text(MODELS)
    values = np.linspace(0.5, 1, 20).tolist() if model == "ramp" else [0.5]
    (job := folder / "job.toml").write_text(
        f'model.python = "models.py:{model}"\n{timeout}\n'
        'parameters.x = { prior = "normal", mean = 0, sd = 1 }\n'
        f"observations = {{ values = {values}, noise_sd = 0.001 }}\n"
        + "".join(f"method.{key} = {json.dumps(value)}\n" for key, value in method.items())
    )
    return job


def rates(folder: Path, peer: Path | None) -> Iterator[str]:
    yield "| what | runs | runs a second | against the peer |\n| --- | --- | --- | --- |"
    best, peer_rates = np.nan, {}
    for runs in (10_000, 100_000) if peer else ():
        script = Path(__file__).with_name("libensemble_rate.py").absolute()
        words, inner = [peer / "mpiexec", "-n", 3, peer / "python", script, runs], []
        whole = seconds(lambda w=words, times=inner: times.append(float(run(w, folder))), 3)
        rate = runs / np.median(inner)
        peer_rates[runs], best = runs / whole, np.fmax(best, rate)
        yield f"| libEnsemble ({rate:,.0f} without start-up) | {runs:,} | {runs / whole:,.0f} | |"

    def row(what: str, runs: int, taken: float) -> str:
        rate = runs / taken
        return f"| {what} | {runs:,} | {rate:,.0f} | {rate / peer_rates.get(runs, best):.1f}x |"

    job, out = write_job(folder, "nothing", name="eki"), folder / "out.nc"
    simulate = ["simulate", job, "--out", out, "--draws"]
    for runs in 10_000, 100_000, 1_000_000:
        yield row(
            "`simulate`, 3 ranks", runs, seconds(lambda n=runs: run(under_mpi(3, *simulate, n)), 3)
        )
    words = [BIN / "hpcal", *simulate, runs, "--workers", 2]
    yield row("`simulate --workers 2`", runs, seconds(lambda: run(words)))
    taken = seconds(lambda: hpcal.simulate(job, out, draws=runs, progress=False))
    yield row("`hpcal.simulate`, one process", runs, taken)
    write_job(folder, "nothing", name="ces", simulations=runs)
    yield row(
        "`calibrate` by `ces`, 3 ranks", runs, seconds(lambda: run(under_mpi(3, "calibrate", job)))
    )
    write_job(folder, "nothing", "model.timeout = 60", name="eki")
    taken = seconds(lambda: run(under_mpi(3, *simulate, 100_000)))
    yield row("`simulate` with a `timeout`, 3 ranks", 100_000, taken)


def in_order(durations: np.ndarray, workers: int) -> float:
    """How long they take if each starts at the very moment that a worker is free."""
    free = [0.0] * workers
    for duration in durations:
        heapq.heapreplace(free, free[0] + duration)
    return max(free)


def busy(folder: Path, workers: int = 32) -> Iterator[str]:
    yield "| batches | busy | of the best without foresight | of the best with foresight |"
    yield "| --- | --- | --- | --- |"
    for ensemble, iterations in (100, 10), (320, 4), (2000, 2):
        job = write_job(folder, "sleeps", name="eki", ensemble=ensemble, iterations=iterations)
        (folder / "spans").write_text("")
        run(under_mpi(workers + 1, "calibrate", job, "--out", out := f"{ensemble}.run"), folder)
        spans = np.loadtxt(folder / "spans")
        duration = dict(zip(spans[:, 0], spans[:, 2] - spans[:, 1], strict=True))
        batches = []
        for path in sorted((folder / out).glob("batches/*.h5")):
            with h5py.File(path) as file:
                batches.append(np.array([duration[x] for x in file["parameters"][:, 0]]))
        taken = spans[:, 2].max() - spans[:, 1].min()
        ideals = [
            sum(map(np.sum, batches)) / workers,
            sum(in_order(batch, workers) for batch in batches),
            sum(max(batch.sum() / workers, batch.max()) for batch in batches),
        ]
        shares = " | ".join(f"{ideal / taken:.1%}" for ideal in ideals)
        yield f"| {len(batches)} of {ensemble:,} runs | {shares} |"


def million(folder: Path) -> Iterator[str]:
    """Killed in its last batch, and resumed."""
    job = write_job(folder, "ramp", name="ces", simulations=1_000_000)
    out, words = folder / "million.run", under_mpi(3, "calibrate", job, "--out", "million.run")
    limited = ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", *words]
    last, status_times, most_files = out / "batches" / "00009.parts", [], 0

    process = psutil.Popen(
        limited, cwd=folder, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    while not any(last.glob("*.h5")):
        if (out / "run.h5").exists() and not (out / "batches" / "00007.h5").exists():
            status_times.append(seconds(lambda: run([BIN / "hpcal", "status", out])))
            most_files = max(most_files, len(run(["find", out, "-ignore_readdir_race"]).split()))
        time.sleep(0.05)
    ranks = [p for p in process.children(recursive=True) if p.name() == "hpcal"]
    first = next(rank for rank in ranks if rank.environ()["PMI_RANK"] == "0")
    peak = Path(f"/proc/{first.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    first.kill()
    process.wait()

    stored, began = set(last.glob("*.h5")), time.perf_counter()
    with subprocess.Popen(
        limited, cwd=folder, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ):
        while set(last.glob("*.h5")) == stored:
            time.sleep(0.01)
        resumed = time.perf_counter() - began
    assert hpcal.status(out).state == "finished"
    yield f"rank 0's peak, up to the last batch: {int(peak) * 1024 / 1e6:.0f} MB"
    yield f"files: {sum(p.is_file() for p in out.rglob('*'))}; at most {most_files} while it ran"
    yield f"from the resume's launch to its first stored run: {resumed:.1f} s"
    yield f"live status: {np.median(status_times):.2f} s, at worst {max(status_times):.2f} s"


def rank_0(folder: Path) -> Iterator[str]:
    for ranks, tasks in (3, 2000), (9, 2000), (33, 2000), (33, 20_000):
        write_job(folder, "ramp", name="eki", ensemble=tasks, iterations=1)
        run(["rm", "-rf", folder / "tasks.run"])
        costs = json.loads(run(under_mpi(ranks, "-c", ONE_RUN_A_TASK, program="python"), folder))
        task, part = (1000 * costs[name] / tasks for name in ("task", "part"))
        yield f"{ranks} ranks, {tasks} tasks: {task:.2f} ms of rank 0 each; gathering {part:.2f} ms"


def fields(folder: Path, parallel: Path | None) -> Iterator[str]:
    """The time from the last run to the finished file."""
    (folder / "job.toml").write_text(FIELDS)
    for name, programs in ("serial", BIN), ("parallel", parallel):
        if not programs:
            continue
        for _ in range(3):
            run(["rm", "-rf", folder / "tasks.run"])
            words = [programs / "mpiexec", "-n", 3, programs / "python", "-c", ONE_RUN_A_TASK]
            taken = json.loads(run(words, folder))["part"]
            size = (folder / "tasks.run" / "batches" / "00000.h5").stat().st_size
            yield f"{name} h5py gathers and seals {size / 1e9:.1f} GB in {taken:.1f} s"


@click.command()
@click.argument(
    "studies", nargs=-1, type=click.Choice(["rates", "busy", "million", "rank-0", "fields"])
)
@click.option(
    "--peer",
    type=click.Path(exists=True, path_type=Path),
    help="The bin folder of an environment that has libEnsemble, mpi4py and mpiexec.",
)
@click.option(
    "--parallel",
    type=click.Path(exists=True, path_type=Path),
    help="The bin folder of an environment that has hpcal and an MPI build of h5py.",
)
def main(studies: list[str], peer: Path | None, parallel: Path | None) -> None:
    """Run the STUDIES, or all of them."""
    known = {
        "rates": lambda folder: rates(folder, peer and peer.absolute()),
        "busy": busy,
        "million": million,
        "rank-0": rank_0,
        "fields": lambda folder: fields(folder, parallel and parallel.absolute()),
    }
    for name in studies or known:
        with tempfile.TemporaryDirectory() as scratch:
            for line in known[name](Path(scratch)):
                click.echo(line)
        click.echo()


if __name__ == "__main__":
    main()
