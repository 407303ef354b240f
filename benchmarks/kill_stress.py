"""Kill a random rank at a random moment, over and over, and check the store after each kill.

Each start has another number of ranks. A run that finishes is compared with an unbroken one, and
the next begins, until all the kills are made.
"""

import collections
import contextlib
import itertools
import subprocess
import tempfile
import time
from pathlib import Path

import click
import h5py
import numpy as np
import psutil
from processes import under_mpi

import hpcal
from hpcal.job.method import KALMAN, NEURAL
from hpcal.store.seals import verify

ENSEMBLE = 60
MODEL = """
import time
from pathlib import Path

def run(theta, rng):
    with open(Path(__file__).with_name("calls"), "a") as calls:
        calls.write(f"{theta['x']!r}\\n")
    time.sleep(rng.uniform(0, 0.01))
    if rng.random() < 0.05:
        raise ValueError("bad luck")
    return [theta["x"] + theta["y"] ** 3, theta["y"] + rng.normal(0, 0.001), *rng.random(3)]
"""
JOB = """
seed = {seed}
model.python = "model.py:run"
parameters.x = {{ prior = "normal", mean = 0, sd = 1 }}
parameters.y = {{ prior = "uniform", lower = -1, upper = 1 }}
observations = {{ values = [0.5, 0.1, 0.5, 0.5, 0.5], noise_sd = 0.01 }}
method = {{ name = "{method}", {sizes} }}
"""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise click.ClickException(fault)


def stored_runs(run: Path) -> dict[tuple[int, int], float]:
    """Each run's duration, by batch and member. It tells one execution from another."""
    runs = {}
    for path in sorted([*run.rglob("[!.]*.h5"), *run.glob("*.nc")]):
        verify(path)
        with h5py.File(path, locking=False) as file:
            if "seconds" in file:
                is_part = path.parent.suffix == ".parts"
                batch = int((path.parent if is_part else path).stem)
                start = int(path.stem.split("-")[0]) if is_part else 0
                for member, duration in enumerate(file["seconds"][()], start):
                    require(runs.setdefault((batch, member), duration) == duration, "stored twice")
    return runs


def attempt(job: Path, ranks: int, rng: np.random.Generator, kill: bool) -> str | None:
    """The stage in which a rank was killed. None if the job finished first."""
    log = job.with_name("log")
    with log.open("w") as file:
        process = psutil.Popen(under_mpi(ranks, "calibrate", job), stdout=file, stderr=file)
    family: list[psutil.Process] = []
    if kill:
        is_early, began = rng.random() < 0.15, time.monotonic()
        while process.poll() is None and not is_early and "runs done" not in log.read_text():
            if time.monotonic() > began + 3:  # it resumed in the middle of training
                break
            time.sleep(0.002)
        time.sleep(rng.uniform(0.1, 1.5) if is_early else rng.uniform(0, 0.8))
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.poll() is None and not family:
                family = [p for p in process.children(recursive=True) if p.name() == "hpcal"]
            if family:
                family[rng.integers(len(family))].kill()
    try:
        status = process.wait(120)
    except subprocess.TimeoutExpired, psutil.TimeoutExpired:
        raise click.ClickException(f"the job hangs:\n{log.read_text()}") from None
    psutil.wait_procs(family, 5)
    if status == 0:
        return None
    require(family and "\nError:" not in log.read_text(), f"the job failed:\n{log.read_text()}")
    return stage(job.with_suffix(".run"), log.read_text())


def stage(run: Path, log: str) -> str:
    if "workers:" not in log:
        return "starting"
    if (run / "posterior.nc").exists():
        return "ending"
    if any(run.rglob("*.unfinished")):
        return "writing a file"
    return "simulating" if any(run.glob("batches/*.parts")) else "in the method"


@click.command()
@click.option("--kills", default=200)
@click.option("--seed", default=1)
@click.option("--method", "methods", multiple=True, default=[*KALMAN, *NEURAL, "abc", "boed"])
@click.option("--iterations", default=10)
def main(kills: int, seed: int, methods: list[str], iterations: int) -> None:
    rng, ranks = np.random.default_rng(seed), 0
    stages: collections.Counter[str] = collections.Counter()
    for finished, method in enumerate(itertools.cycle(methods), 1):
        with tempfile.TemporaryDirectory() as scratch:
            job, calls, run = (Path(scratch, name) for name in ("job.toml", "calls", "job.run"))
            sizes = f"ensemble = {ENSEMBLE}, iterations = {iterations}"
            if method not in KALMAN:
                sizes = f"simulations = {ENSEMBLE * iterations}"
            if method == "boed":
                sizes = f"simulations = {10 * iterations}, batch = 10"
            job.write_text(JOB.format(seed=seed + finished, method=method, sizes=sizes))
            job.with_name("model.py").write_text(MODEL)
            unbroken = hpcal.calibrate(job, Path(scratch, "unbroken"), progress=False)
            assert unbroken
            members = {}
            for path in sorted(unbroken.status.run.glob("batches/*.h5")):
                with h5py.File(path) as file:
                    rows = enumerate(file["parameters"][:, 0].tolist())
                    members |= {(int(path.stem), member): repr(x) for member, x in rows}

            stored: dict[tuple[int, int], float] = {}
            while True:
                calls.write_text("")
                ranks = int(rng.choice([count for count in range(1, 6) if count != ranks]))
                killed = attempt(job, ranks, rng, kill=stages.total() < kills)
                before, stored = stored, stored_runs(run)
                require(before.items() <= stored.items(), "a stored run was lost or replaced")
                due = collections.Counter(x for key, x in members.items() if key not in before)
                require(collections.Counter(calls.read_text().split()) <= due, "a run was repeated")
                if stored:
                    require(hpcal.status(run).simulations == len(stored), "status miscounts")
                if not killed:
                    break
                stages[killed] += 1

            require(stored.keys() == members.keys(), "runs are missing")
            for name, draws in hpcal.summary(run).draws.items():
                require(np.array_equal(draws, unbroken.draws[name]), "the posterior differs")
        click.echo(f"{stages.total()} kills; calibration {finished} ({method}) ended as unbroken")
        if stages.total() >= kills:
            break
    click.echo(", ".join(f"{count} {name}" for name, count in stages.most_common()))


if __name__ == "__main__":
    main()
