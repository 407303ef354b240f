"""The neural methods against reference draws, closed forms, known modes and known truths."""

import resource
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from accuracy import (
    CUBIC,
    JS_DRAWS,
    SEEDS,
    closed_form,
    costs_text,
    js_distance,
    shipped_trial,
    sine_weights,
)
from loky import ProcessPoolExecutor
from neural_tasks import OBSERVATIONS, REFERENCE_DRAWS, c2st, sbibm_option, task
from trials import Trial, calibrated, first_seed_option, for_seeds, shipped

import hpcal
from hpcal.arrays import Floats
from hpcal.job.job import load_job
from hpcal.results import Summary

# Lueckmann et al. (2021): the mean C2ST of 10 observations, by the number of runs.
PUBLISHED = {
    ("npe", "two_moons"): {1000: 0.725, 10_000: 0.606},
    ("npe", "slcp"): {1000: 0.975, 10_000: 0.901},
    ("npe", "gaussian_linear"): {1000: 0.694, 10_000: 0.552},
    ("snpe", "two_moons"): {1000: 0.643, 10_000: 0.554},
    ("snpe", "slcp"): {1000: 0.965, 10_000: 0.845},
    ("snpe", "gaussian_linear"): {1000: 0.652, 10_000: 0.544},
}
STARTS = {"snpe": {"name": "snpe"}, "hybrid": {"name": "snpe", "start": "eki"}}

proposal_option = click.option("--proposal", type=click.Choice(["truncated", "atomic"]))


def sbibm_score(name: str, method: dict[str, Any], folder: Path, first: int, number: int) -> float:
    problem = task(name, number, folder)
    trial = calibrated(problem.job | {"seed": first + number, "method": method})
    return c2st(problem.reference, trial.draws)


def cz_truth(seed: int) -> float:
    prior = load_job(shipped("cz-npe", 0)).prior
    return float(prior.from_normal(np.random.default_rng(seed).standard_normal(1))[0])


def cz_trial(method: dict[str, Any], seed: int) -> Trial:
    job = shipped("cz-npe", seed, **method)
    job["observations"]["truth"] = {"gam2": cz_truth(seed)}
    return calibrated(job)


def intervals_text(summaries: list[Summary], truths: list[float]) -> str:
    draws = np.array([summary.draws["gam2"].ravel() for summary in summaries])
    low, high = np.quantile(draws, [0.05, 0.95], axis=1)
    return (
        f"{np.sum((low <= truths) & (truths <= high))} of {len(truths)} 90% intervals hold the "
        f"truth; median sd {np.median(draws.std(axis=1)):.2g}; median error "
        f"{np.median(np.abs(draws.mean(axis=1) - truths)):.2g}"
    )


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--runs", type=click.Choice([1000, 10_000]), multiple=True, default=[1000, 10_000])
@proposal_option
@sbibm_option
@first_seed_option
def sbibm(runs: tuple[int, ...], proposal: str | None, sbibm: Path, first_seed: int) -> None:
    """With --proposal, only snpe."""
    cells = []
    for (method, name), published in PUBLISHED.items():
        for count in runs if method == "snpe" or not proposal else ():
            settings = {"name": method, "simulations": count, "draws": REFERENCE_DRAWS}
            score = partial(sbibm_score, name, settings | {"proposal": proposal}, sbibm, first_seed)
            cells.append((np.mean([*for_seeds(score, 1, len(OBSERVATIONS))]), published[count]))
            click.echo(f"{method} {name} {count}: {cells[-1][0]:.3f}, published {cells[-1][1]}")
    click.echo("mean {:.3f}, published {:.3f}".format(*np.mean(cells, axis=0)))


@main.command()
@first_seed_option
def polynomial(first_seed: int) -> None:
    from stock_sbi import stock_posterior

    rng = np.random.default_rng(first_seed)

    def distance(draws: Floats, trial: Trial) -> float:
        exact = rng.multivariate_normal(*closed_form(CUBIC, trial.observed), JS_DRAWS)
        return js_distance(draws, exact)

    for name in "npe", "snpe":
        method = {"name": name, "simulations": 1000, "draws": JS_DRAWS}
        trials = [*for_seeds(partial(shipped_trial, "polynomial", method), first_seed, SEEDS)]
        score = np.mean([distance(trial.draws, trial) for trial in trials])
        click.echo(f"{name}: JS {score:.4f}; {costs_text(trials)}")
    scores = []
    for seed, trial in enumerate(trials[:3], first_seed):
        job = shipped("polynomial", seed)
        job["observations"] |= {"truth": None, "values": trial.observed.tolist()}
        scores.append(distance(stock_posterior(job, seed, 1000, 1, JS_DRAWS)[0], trial))
    click.echo(f"stock sbi's NPE: JS {np.mean(scores):.3f}")


@main.command()
@proposal_option
@first_seed_option
def sine(proposal: str | None, first_seed: int) -> None:
    for label, method in STARTS.items():
        settings = method | {"simulations": 5000, "proposal": proposal}
        trials = [*for_seeds(partial(shipped_trial, "sine", settings), first_seed, SEEDS)]
        weights = sine_weights(trials)
        click.echo(
            f"{label}: all three weights within 0.33 ± 0.10 in "
            f"{np.sum((np.abs(weights - 0.33) <= 0.10).all(axis=1))} of {SEEDS} seeds; they run "
            f"from {weights.min():.3f} to {weights.max():.3f}; {costs_text(trials)}"
        )


@main.command()
@click.option("--networks", default=3, show_default=True)
@click.option("--truths", default=200, show_default=True)
@click.option("--learned", is_flag=True, help="Learn the summary, in place of 36 means.")
@first_seed_option
def cz_npe(networks: int, truths: int, learned: bool, first_seed: int) -> None:
    """Each network answers truths of its own, from the prior."""
    for seed in range(first_seed, first_seed + networks):
        job, rng = shipped("cz-npe", seed), np.random.default_rng(seed)
        job |= {"summary": {"kind": "learned"}} if learned else {}
        values = [cz_truth(each) for each in rng.integers(2**32, size=truths)]
        model, noise_sd = load_job(job).model.build(), job["observations"]["noise_sd"]
        series = [model.run({"gam2": value}, rng, False)["output"] for value in values]
        with tempfile.TemporaryDirectory() as folder:
            hpcal.calibrate(job, run := Path(folder, "run"), progress=False)
            trained, began = hpcal.TrainedRun(run), time.perf_counter()
            answers = [trained.infer(rng.normal(each, noise_sd)) for each in series]
        click.echo(
            f"{intervals_text(answers, values)}; {dict(Counter(a.verdict for a in answers))}; "
            f"{1000 * (time.perf_counter() - began) / truths:.0f} ms an answer"
        )


@main.command()
@click.argument("start", type=click.Choice(list(STARTS)))
@click.option("--runs", default=1000, show_default=True)
@click.option("--trials", default=50, show_default=True)
@proposal_option
@first_seed_option
def cz_rounds(start: str, runs: int, trials: int, proposal: str | None, first_seed: int) -> None:
    """Each trial has a truth of its own, from the prior."""
    method = STARTS[start] | {"simulations": runs, "proposal": proposal}
    results = [*for_seeds(partial(cz_trial, method), first_seed, trials)]
    truths = [*map(cz_truth, range(first_seed, first_seed + trials))]
    text = intervals_text([trial.summary for trial in results], truths)
    click.echo(f"{text}; {costs_text(results)}")


def peak_memory(job: dict[str, Any]) -> str:
    trial = calibrated(job)
    return f"{costs_text([trial])}; {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"


@main.command()
@click.option("--runs", default=100_000, show_default=True)
@first_seed_option
def memory(runs: int, first_seed: int) -> None:
    """One process runs the model, stores the runs and trains. A series has 720 values."""
    job = {
        "seed": first_seed,
        "model": {"python": f"{Path(__file__).with_name('series_model.py')}:oscillator"},
        "parameters": {
            "period": {"prior": "uniform", "lower": 20, "upper": 200},
            "damping": {"prior": "uniform", "lower": 0.01, "upper": 0.2},
        },
        "observations": {"truth": {"period": 100, "damping": 0.05}, "noise_sd": 0.1},
        "method": {"name": "npe", "simulations": runs},
    }
    for summary in {"kind": "window_means", "window": 20}, None, {"kind": "learned"}:
        with ProcessPoolExecutor(1) as fresh:
            text = fresh.submit(peak_memory, job | {"summary": summary}).result()
        click.echo(f"summary {summary}: {text}")


if __name__ == "__main__":
    main()
