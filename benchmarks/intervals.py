"""How often the 90% intervals of twin experiments hold the truth, and how wide they are."""

from collections import Counter
from functools import partial

import click
import numpy as np
from trials import Trial, calibrated, first_seed_option, for_seeds, shipped

from hpcal.errors import BadInput
from hpcal.job.job import load_job

TRIALS = {"cz-twin": 100, "lorenz63": 100, "cz-six": 20}
MOST_TRUTHS = 3


def trial(name: str, method: dict[str, object], seed: int) -> Trial:
    job, rng = shipped(name, seed, **method), np.random.default_rng(seed)
    prior = load_job(job).prior
    for _ in range(MOST_TRUTHS):
        truth = prior.from_normal(rng.standard_normal(len(prior)))
        if name == "cz-twin":
            truth = rng.uniform(0.6, 0.9, 1)  # where the model oscillates
        job["observations"]["truth"] = dict(zip(prior.names, truth, strict=True))
        try:
            return calibrated(job)
        except BadInput as error:  # a truth at which the model diverges gives no observations
            click.echo(f"seed {seed} draws another truth: {error}")
    raise click.ClickException(f"seed {seed} found no truth")


@click.command()
@click.argument("name", type=click.Choice(list(TRIALS)))
@click.option("--trials", type=int, help="[default: 100, or 20 for cz-six]")
@click.option("--classic", is_flag=True, help="Use the classic form of ces.")
@first_seed_option
def main(name: str, trials: int | None, classic: bool, first_seed: int) -> None:
    results = list(
        for_seeds(partial(trial, name, {"classic": classic}), first_seed, trials or TRIALS[name])
    )
    held = []
    for parameter, prior in shipped(name, 0)["parameters"].items():
        truth = np.array([each.summary.parameters[parameter]["truth"] for each in results])
        draws = np.array([each.summary.draws[parameter].ravel() for each in results])
        low, high = np.quantile(draws, [0.05, 0.95], axis=1)
        errors, sds = draws.mean(axis=1) - truth, draws.std(axis=1)
        held.append((low <= truth) & (truth <= high))
        click.echo(
            f"{parameter}: {held[-1].sum()} of {len(results)} intervals hold the truth; median sd "
            f"{np.median(sds):.2g}, or {np.median(sds) / prior['sd']:.2g} of the prior's "
            f"(at most {sds.max() / prior['sd']:.2g}); RMS error {np.mean(errors**2) ** 0.5:.2g}; "
            f"largest error {np.max(np.abs(errors) / sds):.1f} sds"
        )
    click.echo(f"all intervals: {np.mean(held):.1%}")
    click.echo(f"verdicts: {dict(Counter(each.summary.verdict for each in results))}")
    click.echo(f"median time on one core: {np.median([each.seconds for each in results]):.1f} s")


if __name__ == "__main__":
    main()
