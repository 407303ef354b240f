"""boed on random smooth simulators and on the CZ model, beside Latin hypercubes."""

import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import click
import intervals
import numpy as np
from scipy.optimize import least_squares
from scipy.special import log_softmax
from scipy.stats import chi2
from smooth_simulators import Simulator
from trials import first_seed_option, for_seeds, shipped

import hpcal
from hpcal.arrays import Floats
from hpcal.job.job import load_job
from hpcal.methods import Problem, boed
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.sampler import Sampler, Target
from hpcal.methods.state import restore
from hpcal.priors import Prior
from hpcal.runtime.threads import Threads
from hpcal.store import hdf5
from hpcal.store.batches import StoredBatches
from hpcal.store.inventory import RunFolder
from hpcal.store.record import read_record

type LogDensity = Callable[[Floats], Floats]
DESIGNS = {
    "adaptive": {},
    "pce": {"rule": "pce"},
    "static": {"design": "static"},
    "lhs": {"design": "lhs"},
    "lhs180": {"design": "lhs", "simulations": 180},
}
IMPORTANCE_DRAWS = 40_000


@dataclass(frozen=True)
class Case:
    simulator: Simulator
    noise_sd: float
    runs: int
    batch: int
    seeds: int


CASES = {
    "p2": Case(Simulator(0, 2, 3, 6), 0.05, 30, 5, 40),
    "noisy": Case(Simulator(0, 2, 3, 6, 0.1), 0.1, 30, 5, 40),
    # The observations are one run, and no noise is stated: the emulator has to measure it.
    "unstated": Case(Simulator(0, 2, 3, 6, 0.1), 0, 30, 5, 40),
    "p6": Case(Simulator(0, 6, 12, 3), 0.05, 60, 10, 20),
}


@dataclass(frozen=True)
class Score:
    verdict: str
    divergence: float
    holds_truth: bool
    holds_latent: bool
    can_fit: bool  # the simulator itself, anywhere in the prior


def emulated_density(run: Path, prior: Prior) -> LogDensity:
    """That from which the run's draws come."""
    folder = RunFolder(run)
    record, last = read_record(folder), max(folder.checkpointed())
    batches = StoredBatches(folder, map, len(record.observed.values), record.plan.latents)
    batches.count_stored = last
    problem = Problem(prior, record.observed, record.plan).with_noise_floor(batches[0])
    state = restore(boed.State, hdf5.load(folder.checkpoint_file(last)))
    return boed.trained_fits(problem, state, batches).surrogate.log_posterior


def divergence(
    exact: LogDensity, emulated: LogDensity, truth: Floats, draws: Floats, prior: Prior
) -> float:
    """KL(exact ‖ emulated), by importance sampling from both and from the prior."""
    rng, whole = np.random.default_rng(0), Mixture.standard(len(prior))
    near_truth = Mixture.of_groups([rng.normal(truth, 0.1, (200, len(prior)))])
    target = Target(exact, Mixture.joined([whole, near_truth]), prior.walls, 1000, lambda _: 100)
    sampler = Sampler()
    while not sampler.is_finished:
        sampler = sampler.advanced(target, rng)
    mixture = Mixture.joined([Mixture.of(sampler.points), Mixture.of(draws[::4]), whole])
    # Without walls the mixture's draws are exact.
    points = mixture.draw(IMPORTANCE_DRAWS, np.inf * np.sign(prior.walls), rng)
    points = points[np.isfinite(prior.log_density(points))]
    right, ours = (log_softmax(f(points) - mixture.log_density(points)) for f in (exact, emulated))
    return float(np.exp(right) @ (right - ours))


def can_fit(simulator: Simulator, values: Floats, sd: float) -> bool:
    """Its least χ² is within the 99.9% point."""

    def residuals(x: Floats) -> Floats:
        return (simulator.mean(x)[..., :-1] - values) / sd

    points = np.random.default_rng(0).random((20_000, simulator.parameters))
    starts = points[np.argsort(np.sum(residuals(points) ** 2, axis=1))[:10]]
    least = min(2 * least_squares(residuals, start, bounds=(0, 1)).cost for start in starts)
    return least < chi2.ppf(0.999, simulator.outputs - simulator.parameters)


def smooth_trial(case: Case, design: str, bias: float, seed: int) -> Score:
    simulator, rng = replace(case.simulator, seed=seed), np.random.default_rng(seed)
    truth = rng.random(simulator.parameters)
    *world, latent = simulator(dict(enumerate(truth)), rng)
    values = rng.normal(world, case.noise_sd)
    values[rng.integers(len(values))] += bias * rng.choice([-1, 1])
    method = {"simulations": case.runs, "batch": case.batch} | DESIGNS[design]
    with tempfile.TemporaryDirectory() as folder:
        job = simulator.job(Path(folder), values, case.noise_sd, **method)
        summary = hpcal.calibrate(job, Path(folder, "run"), progress=False)
        prior = load_job(job).prior
        with Threads(1).limited():
            emulated = emulated_density(Path(folder, "run"), prior)

    def exact(points: Floats) -> Floats:
        residuals = simulator.mean(prior.from_standardised(points))[:, :-1] - values
        variance = case.noise_sd**2 + simulator.scatter**2
        return prior.log_density(points) - np.sum(residuals**2, axis=1) / variance / 2

    draws = prior.standardised(np.stack([summary.draws[name].ravel() for name in prior.names], 1))
    point, (low, high) = prior.standardised(truth), np.quantile(summary.draws["z"], [0.05, 0.95])
    with Threads(1).limited():
        return Score(
            summary.verdict,
            np.nan if bias else divergence(exact, emulated, point, draws, prior),
            emulated(point[None])[0] >= np.quantile(emulated(draws), 0.1),
            low <= latent <= high,
            not bias or can_fit(simulator, values, np.hypot(case.noise_sd, simulator.scatter)),
        )


@click.group()
def main() -> None:
    pass


def designs_option(*default: str) -> Callable:
    choice = click.Choice(list(DESIGNS))
    return click.option("--design", "designs", type=choice, multiple=True, default=default)


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@designs_option("lhs", "adaptive")
@click.option("--seeds", type=int, help="[default: 40, or 20 for p6]")
@click.option("--bias", default=0.0, help="Added to one observation, in sds of its output.")
@first_seed_option
def smooth(
    names: list[str], designs: list[str], seeds: int | None, bias: float, first_seed: int
) -> None:
    for name in names or CASES:
        first = None
        for design in designs:
            trial = partial(smooth_trial, CASES[name], design, bias)
            scores = list(for_seeds(trial, first_seed, seeds or CASES[name].seeds))
            if bias:
                for fits in False, True:
                    verdicts = Counter(score.verdict for score in scores if score.can_fit == fits)
                    click.echo(f"{name}, {design}, some θ fits: {fits}: {dict(verdicts)}")
                continue
            divergences = np.array([score.divergence for score in scores])
            first = divergences if first is None else first
            click.echo(
                f"{name}, {design}, {len(scores)} seeds: median KL {np.median(divergences):.2g}, "
                f"at most {divergences.max():.2g}, below {designs[0]} in "
                f"{np.sum(divergences < first)}; "
                f"90% regions hold the truth in {sum(score.holds_truth for score in scores)} and "
                f"the latent quantity in {sum(score.holds_latent for score in scores)}; "
                f"{dict(Counter(score.verdict for score in scores))}"
            )


@main.command()
@designs_option("adaptive", "lhs", "lhs180")
@click.option("--trials", default=20, show_default=True)
@first_seed_option
def cz(designs: list[str], trials: int, first_seed: int) -> None:
    """Errors are in sds of the prior. Truths are drawn from it."""
    priors = shipped("cz-design", 0)["parameters"]
    for design in designs:
        trial = partial(intervals.trial, "cz-design", DESIGNS[design])
        summaries = [each.summary for each in for_seeds(trial, first_seed, trials)]
        names = [*priors, *summaries[0].latent]
        truths = np.array(
            [[(s.parameters | s.latent)[name]["truth"] for name in names] for s in summaries]
        )
        draws = np.array([[s.draws[name].ravel() for name in names] for s in summaries])
        low, high = np.quantile(draws, [0.05, 0.95], axis=2)
        held, latent = np.split((low <= truths) & (truths <= high), [len(priors)], axis=1)
        errors = (draws.mean(axis=2) - truths)[:, : len(priors)] / [
            p["sd"] for p in priors.values()
        ]
        click.echo(
            f"{design}: RMS error {np.mean(errors**2) ** 0.5:.3f}, and in the median trial "
            f"{np.median(np.mean(errors**2, axis=1)) ** 0.5:.3f}; {held.sum()} of {held.size} 90% "
            f"intervals hold the truth, and {latent.sum()} of {latent.size} the latent quantity; "
            f"{dict(Counter(summary.verdict for summary in summaries))}"
        )


if __name__ == "__main__":
    main()
