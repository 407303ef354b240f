"""Posteriors against closed forms and known modes, each over 10 seeds."""

import resource
from collections import Counter
from functools import partial
from typing import Any

import click
import linear_model
import numpy as np
from trials import Trial, calibrated, first_seed_option, for_seeds, shipped

from hpcal.arrays import Floats
from hpcal.models.curves import POLYNOMIAL_POINTS
from hpcal.scores.distances import histogram_scores

SEEDS = 10
NOISE_SD = 0.1
JS_DRAWS = 100_000
CUBIC = np.vander(POLYNOMIAL_POINTS, 4)


def closed_form(matrix: Floats, observed: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance, under a standard normal prior."""
    covariance = np.linalg.inv(np.eye(matrix.shape[1]) + matrix.T @ matrix / NOISE_SD**2)
    return covariance @ matrix.T @ observed / NOISE_SD**2, covariance


def js_distance(first: Floats, second: Floats) -> float:
    """The mean over the marginals."""
    return float(histogram_scores(first, second)[0].mean())


def moments_text(matrices: list[Floats], trials: list[Trial]) -> str:
    errors = []
    for matrix, trial in zip(matrices, trials, strict=True):
        mean, covariance = closed_form(matrix, trial.observed)
        sds, draws = np.diag(covariance) ** 0.5, trial.draws
        errors.append(np.abs([(draws.mean(axis=0) - mean) / sds, draws.std(axis=0) / sds - 1]))
    worst = np.max(errors, axis=2)
    return (
        f"the worst mean is off by {worst[:, 0].mean():.3f} sd (at most {worst[:, 0].max():.3f}), "
        f"the worst sd by {worst[:, 1].mean():.1%} (at most {worst[:, 1].max():.1%})"
    )


def costs_text(trials: list[Trial]) -> str:
    runs = np.mean([trial.summary.status.simulations for trial in trials])
    verdicts = dict(Counter(trial.summary.verdict for trial in trials))
    return f"{runs:.0f} runs, {np.median([trial.seconds for trial in trials]):.1f} s, {verdicts}"


def sine_weights(trials: list[Trial]) -> Floats:
    """(trials, 3): the share of the draws in each mode."""
    modes = np.array([[0.75, 1.2, 0], [-0.75, 1.2, np.pi], [0.75, 1.2, 2 * np.pi]])
    reach = 8 * np.array([0.043, 0.02, 0.1])  # a mode's sds, with room for the noise's shift
    return np.array([(np.abs(t.draws[:, None] - modes) < reach).all(2).mean(0) for t in trials])


def shipped_trial(name: str, method: dict[str, Any], seed: int) -> Trial:
    return calibrated(shipped(name, seed, **method))


def linear_trial(kind: str, method: dict[str, Any], seed: int) -> tuple[Trial, int]:
    """Also the process's peak memory, in MB."""
    names = linear_model.PARAMETERS
    truth = np.random.default_rng([seed, 1]).standard_normal(len(names))
    job = {
        "seed": seed,
        "model": {"python": f"{linear_model.__file__}:{kind}", "fixed": {"seed": seed}},
        "parameters": {name: {"prior": "normal", "mean": 0, "sd": 1} for name in names},
        "observations": {"truth": dict(zip(names, truth, strict=True)), "noise_sd": NOISE_SD},
        "method": method,
    }
    return calibrated(job), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


@click.group()
def main() -> None:
    pass


@main.command()
@first_seed_option
def polynomial(first_seed: int) -> None:
    rng = np.random.default_rng(first_seed)
    for classic in False, True:
        method = {"simulations": 50, "draws": JS_DRAWS, "classic": classic}
        trials = list(for_seeds(partial(shipped_trial, "polynomial", method), first_seed, SEEDS))
        distances = []
        for trial in trials:
            exact = rng.multivariate_normal(*closed_form(CUBIC, trial.observed), (2, JS_DRAWS))
            distances.append([js_distance(draws, exact[0]) for draws in (trial.draws, exact[1])])
        ours, best = np.mean(distances, axis=0)
        click.echo(f"ces, {classic=}: JS {ours:.4f}; exact draws {best:.4f}; {costs_text(trials)}")
    for name in "eks", "uki":
        method = {"name": name, "simulations": None}
        trials = list(for_seeds(partial(shipped_trial, "polynomial", method), first_seed, SEEDS))
        click.echo(f"{name}: {moments_text([CUBIC] * SEEDS, trials)}; {costs_text(trials)}")


@main.command()
@first_seed_option
def sine(first_seed: int) -> None:
    for method in {}, {"simulations": 500}, {"classic": True}:
        trials = list(for_seeds(partial(shipped_trial, "sine", method), first_seed, SEEDS))
        weights = sine_weights(trials)
        click.echo(
            f"{method}: all three weights within 0.33 ± 0.08 in "
            f"{np.sum((np.abs(weights - 1 / 3) <= 0.08).all(axis=1))} of {SEEDS} seeds; they run "
            f"from {weights.min():.3f} to {weights.max():.3f}; {costs_text(trials)}"
        )


@main.command()
@first_seed_option
def many_outputs(first_seed: int) -> None:
    """50 parameters and 2,000 outputs."""
    results = for_seeds(partial(linear_trial, "tall", {"name": "ces"}), first_seed, SEEDS)
    trials, peaks = map(list, zip(*results, strict=True))
    matrices = [linear_model.matrix("tall", trial_seed) for trial_seed in _seeds(first_seed)]
    click.echo(f"{moments_text(matrices, trials)}; {costs_text(trials)}; at most {max(peaks)} MB")


@main.command()
@first_seed_option
def small_ensembles(first_seed: int) -> None:
    """eki's distance from the exact best fit, as a share of its length."""
    click.echo("model, members x iterations: neither, localisation, inflation, both")
    for kind in "banded", "dense":
        for ensemble, iterations in (10, 5), (20, 3), (10, 10):
            sizes = {"name": "eki", "ensemble": ensemble, "iterations": iterations}
            errors = [
                _fit_error(kind, sizes | {"localisation": local, "inflation": wide}, first_seed)
                for wide in (False, True)
                for local in (False, True)
            ]
            click.echo(f"{kind}, {ensemble} x {iterations}: {np.round(errors, 2)}")


def _fit_error(kind: str, method: dict[str, Any], first_seed: int) -> float:
    errors, results = [], for_seeds(partial(linear_trial, kind, method), first_seed, SEEDS)
    for seed, (trial, _) in zip(_seeds(first_seed), results, strict=True):
        exact, _ = closed_form(linear_model.matrix(kind, seed), trial.observed)
        found = [row["best_fit"] for row in trial.summary.parameters.values()]
        errors.append(np.linalg.norm(found - exact) / np.linalg.norm(exact))
    return float(np.mean(errors))


def _seeds(first: int) -> range:
    return range(first, first + SEEDS)


if __name__ == "__main__":
    main()
