"""npe and snpe beside stock sbi: time and C2ST, on four tasks.

sbi's time is its training alone. hpcal's is the whole call, with its runs, files and draws.
Each trial has a process of its own, on one thread. Neither side's imports are timed.
"""

import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from neural_tasks import OBSERVATIONS, REFERENCE_DRAWS, c2st, sbibm_option, task
from scipy.stats import gmean
from threadpoolctl import threadpool_limits
from trials import calibrated, first_seed_option

from hpcal.arrays import Floats

TASKS = "two_moons", "slcp", "gaussian_linear", "sine"
ROUNDS = {"npe": 1, "snpe": 4}


def stock(job: dict[str, Any], method: str, seed: int, runs: int) -> tuple[Floats, float]:
    from stock_sbi import stock_posterior

    warnings.simplefilter("ignore")
    return stock_posterior(job, seed, runs, ROUNDS[method], REFERENCE_DRAWS)


def ours(job: dict[str, Any], method: str, seed: int, runs: int) -> tuple[Floats, float]:
    calibrated(job | {"method": {"name": "npe", "simulations": 100}})  # which imports everything
    settings = {"name": method, "simulations": runs, "draws": REFERENCE_DRAWS}
    trial = calibrated(job | {"seed": seed, "method": settings})
    return trial.draws, trial.seconds


def scored(
    side: Callable[..., tuple[Floats, float]],
    runs: int,
    first_seed: int,
    sbibm: Path,
    cell: tuple[str, str, int],
) -> tuple[float, float]:
    method, name, observation = cell
    problem = task(name, observation, sbibm)
    with threadpool_limits(1):
        draws, seconds = side(problem.job, method, first_seed + observation, runs)
        score = c2st(problem.reference, draws)
    click.echo(f"{side.__name__} {cell}: {seconds:.2f} s, C2ST {score:.3f}", err=True)
    return seconds, score


@click.command()
@click.option("--runs", default=10_000, show_default=True)
@click.option("--processes", default=1, show_default=True)
@sbibm_option
@first_seed_option
def main(runs: int, processes: int, sbibm: Path, first_seed: int) -> None:
    cells = [(m, name, number) for m in ROUNDS for name in TASKS for number in OBSERVATIONS]
    context, results = multiprocessing.get_context("spawn"), []
    with ProcessPoolExecutor(processes, context, max_tasks_per_child=1) as pool:
        for side in stock, ours:
            results.append([*pool.map(partial(scored, side, runs, first_seed, sbibm), cells)])
    means = np.reshape(results, (2, len(ROUNDS), len(TASKS), len(OBSERVATIONS), 2)).mean(axis=3)
    for method, theirs, own in zip(ROUNDS, *means, strict=True):
        for name, (slow, before), (fast, after) in zip(TASKS, theirs, own, strict=True):
            click.echo(
                f"{method:5}{name:16} sbi {slow:6.1f} s, C2ST {before:.3f}; "
                f"hpcal {fast:5.1f} s, C2ST {after:.3f}; {slow / fast:.1f}x"
            )
        click.echo(f"{method}: {gmean(theirs[:, 0] / own[:, 0]):.1f}x, as a geometric mean")


if __name__ == "__main__":
    main()
