"""Designs for a Gaussian process that is its own simulator, and the estimator of their gain.

θ is uniform on [0, 1]; y and z have a unit-variance RBF kernel of length 0.12 and noise of sd 0.05;
there are five runs. hpcal chooses them, and the full joint Gaussian here scores them.
"""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import click
import numpy as np
import torch
from pyro.contrib.oed.eig import nmc_eig
from scipy.special import logsumexp, softmax
from trials import first_seed_option, for_seeds

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.methods import DesignPlan, Observed, Problem
from hpcal.methods.design.belief import Belief
from hpcal.methods.design.choosing import chosen
from hpcal.methods.design.information import CONTRASTS, information_gain
from hpcal.methods.design.joint import JointModel
from hpcal.methods.design.search import PARTICLES
from hpcal.methods.design.spreads import SPREADS
from hpcal.methods.emulation.process import Process
from hpcal.methods.emulation.scatter import EVEN
from hpcal.priors import Marginal, Prior, Uniform
from hpcal.runtime.threads import Threads

LENGTH, NOISE, RUNS = 0.12, 0.05**2, 5
ROLLOUTS_AT_ONCE = 64
PRIOR = Prior({"theta": Marginal(Uniform(0, 1))})
GRID = (np.arange(1000) + 0.5) / 1000


def kernel(a: Floats, b: Floats) -> Floats:
    return np.exp(-(((a[..., :, None] - b[..., None, :]) / LENGTH) ** 2) / 2)


def covariance(x: Floats) -> Floats:
    return kernel(x, x) + NOISE * np.eye(x.shape[-1])


def predicted(at: Floats, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of new values."""
    weights = np.linalg.solve(covariance(x), across := kernel(x, at))
    return y @ weights, 1 + NOISE - np.sum(weights * across, axis=0)


def joint_model(theta: Floats, departures: Floats, runs: Floats) -> JointModel:
    width = 1 / np.ptp(PRIOR.walls)
    process = Process("rbf", 1, EVEN, trend=0).fixed(np.log([1 / NOISE, LENGTH / width]))
    belief = Belief.without_runs(process, 1, np.zeros(1))
    belief = belief.given(PRIOR.standardised(runs[:, None])) if len(runs) else belief
    residuals = departures[:, None] / np.sqrt(1 + NOISE)
    return JointModel(PRIOR.standardised(theta[:, None]), belief, residuals, belief)


def choose(
    y1: float, x: Floats, y: Floats, count: int, rule: str, rng: np.random.Generator
) -> Floats:
    mean, variance = predicted(GRID, x, y)
    mass = softmax(-((y1 - mean) ** 2) / variance / 2 - np.log(variance) / 2).cumsum()
    rows = mass.searchsorted((np.arange(PARTICLES) + rng.random()) / PARTICLES * mass[-1])
    observed = Observed(["y"], np.array([y1]), Covariance(np.zeros(1)), np.empty(0))
    problem = Problem(PRIOR, observed, replace(DesignPlan(RUNS, 1, 0, 0), rule=rule))
    design = chosen(problem, joint_model(GRID[rows], y1 - mean[rows], x), count, None, rng)
    return PRIOR.from_standardised(design)[:, 0]


def log_likelihood(theta: Floats, world: Floats, x: Floats, results: Floats) -> Floats:
    """Of the runs' results, for each θ with its value in the real world."""
    points = np.c_[theta, np.tile(x, (len(theta), 1))]
    values = np.c_[world, np.tile(results, (len(theta), 1))]
    factor = np.linalg.cholesky(covariance(points))
    white = np.linalg.solve(factor, values[..., None])[..., 0]
    return -(white**2 / 2 + np.log(np.diagonal(factor, axis1=1, axis2=2)))[:, 1:].sum(axis=1)


def rollout(design: str | Floats, rng: np.random.Generator) -> float:
    """One term of the bound. The real world comes first among the points."""
    x, y = rng.random(1), rng.normal(0, np.sqrt(1 + NOISE), 1)
    if isinstance(design, str) and design in SPREADS:
        design = SPREADS[design](PRIOR, RUNS, rng)[:, 0]
    for run in range(RUNS):
        is_adaptive = isinstance(design, str)
        at = choose(y[0], x[1:], y[1:], 1, design, rng) if is_adaptive else design[run : run + 1]
        mean, variance = predicted(at, x, y)
        x, y = np.r_[x, at], np.r_[y, rng.normal(mean, np.sqrt(variance))]
    z = np.linalg.cholesky(covariance(x)) @ rng.standard_normal(RUNS + 1)
    theta = np.r_[x[0], rng.random(CONTRASTS)]
    latent = np.r_[z[0], rng.normal(0, np.sqrt(1 + NOISE), CONTRASTS)]
    logs = log_likelihood(theta, np.full_like(theta, y[0]), x[1:], y[1:])
    logs += log_likelihood(theta, latent, x[1:], z[1:])
    return float(logs[0] - logsumexp(logs) + np.log(CONTRASTS + 1))


def rollouts(design: str | Floats, seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    with Threads(1).limited():
        return [rollout(design, rng) for _ in range(ROLLOUTS_AT_ONCE)]


@click.group()
def main() -> None:
    torch.set_num_threads(1)


@main.command()
@click.option("--rollouts", "count", default=16_384, show_default=True)
@click.option("--rule", type=click.Choice(["log_variance", "pce"]), default="log_variance")
@first_seed_option
def table(count: int, rule: str, first_seed: int) -> None:
    """The contrastive bound of each design, with L = 255."""
    static = choose(1, np.empty(0), np.empty(0), RUNS, "pce", np.random.default_rng(first_seed))
    click.echo(f"the static design: {np.sort(static).round(3)}")
    designs = {name: name for name in ("even", "random", "lhs")} | {
        "static": static,
        "adaptive": rule,
    }
    for name, design in designs.items():
        work = partial(rollouts, design)
        terms = np.ravel([*for_seeds(work, first_seed, count // ROLLOUTS_AT_ONCE)])
        click.echo(f"{name}: {terms.mean():.3f} ± {terms.std() / len(terms) ** 0.5:.3f}")


def measured(estimate: Callable[[], float], repeats: int) -> tuple[float, float, float]:
    """The mean, the variance and the seconds of one estimate."""
    estimate()
    began = time.perf_counter()
    values = [float(estimate()) for _ in range(repeats)]
    return np.mean(values), np.var(values, ddof=1), (time.perf_counter() - began) / repeats


@main.command()
@click.option("--repeats", default=100, show_default=True)
def estimator(repeats: int) -> None:
    """Beside Pyro's `nmc_eig`, on the same Pyro model. The cost is variance times time."""
    torch.manual_seed(1)
    theta = (np.arange(PARTICLES) + 0.5) / PARTICLES
    model = joint_model(theta, np.ones(PARTICLES), np.empty(0))
    design = torch.from_numpy(PRIOR.standardised(np.linspace(0.1, 0.9, RUNS)[:, None]))
    estimates = {
        f"hpcal, {samples} samples": partial(information_gain, model, design, samples)
        for samples in (64, 1024)
    } | {
        f"nmc_eig, N = {outer}, M = {inner}": partial(
            nmc_eig, model, design, ["y2", "z2"], ["theta", "z1"], outer, inner
        )
        for outer, inner in itertools.product((256, 1024), (256, 1024, 4096))
    }
    for name, estimate in estimates.items():
        mean, variance, seconds = measured(estimate, repeats)
        click.echo(
            f"{name}: {mean:.3f} ± {(variance / repeats) ** 0.5:.3f}; sd {variance**0.5:.3f}; "
            f"{1e3 * seconds:.1f} ms; cost {1e6 * variance * seconds:.1f}"
        )


if __name__ == "__main__":
    main()
