"""A step of training, on the CPU and on a GPU: for the smallest network, and the largest.

Whole runs would not compare, since rounding decides how many steps they take. A step's time
includes its fresh noise and its share of the look at the held-out runs.
"""

import time
from dataclasses import replace

import click
import numpy as np
import torch

from hpcal.covariance import Covariance
from hpcal.methods import Observed, Problem, RoundsPlan
from hpcal.methods.neural.examples import Table, examples_for, frame_for
from hpcal.methods.neural.training import LESSON, SIZES, Examples, start_training, train
from hpcal.priors import Marginal, Normal, Prior
from hpcal.runtime.threads import Threads

RUNS, PARAMETERS, NOISE_SD = 2000, "abcd", 0.1


def examples_of(length: int, learns_summary: bool) -> Examples:
    """For npe, on a linear model that draws noise of its own."""
    rng, noise = np.random.default_rng(0), Covariance(np.full(length, NOISE_SD**2))
    z = rng.standard_normal((RUNS, len(PARAMETERS)))
    outputs = rng.normal(z @ rng.standard_normal((len(PARAMETERS), length)))
    problem = Problem(
        Prior(dict.fromkeys(PARAMETERS, Marginal(Normal(0, 1)))),
        Observed(["y"] * length, outputs[0], noise, outputs[0]),
        RoundsPlan("npe", RUNS, rounds=1, draws=0, learns_summary=learns_summary),
    )
    table = Table(z, outputs, np.arange(RUNS), np.ones(RUNS, bool))
    return examples_for(problem, table, frame_for(problem, table), seed=0)


def step_milliseconds(examples: Examples, repeats: int) -> float:
    rng, seconds = np.random.default_rng(0), []
    # Within a later stage, so that the lesson neither ends training nor grows the network.
    training = replace(start_training(examples, rng), stage=1)
    for _ in range(repeats):
        began = time.perf_counter()
        train(training, examples, 1, rng)
        seconds.append(time.perf_counter() - began)
    return 1000 * float(np.median(seconds)) / LESSON


@click.command()
@click.option("--raw", multiple=True, default=[5, 720], show_default=True)
@click.option("--learned", multiple=True, default=[250, 1000, 2000, 4000, 8000], show_default=True)
@click.option("--threads", default=1, show_default=True)
@click.option("--repeats", default=3, show_default=True)
def main(raw: tuple[int, ...], learned: tuple[int, ...], threads: int, repeats: int) -> None:
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    click.echo(torch.cuda.get_device_name() if "cuda" in devices else "torch finds no GPU")
    with Threads(threads).limited():
        for kind, length in [*(("raw", n) for n in raw), *(("learned", n) for n in learned)]:
            examples = examples_of(length, kind == "learned")
            for width, transforms in SIZES[0], SIZES[-1]:
                shape = replace(examples.shape, width=width, transforms=transforms)
                each = (replace(examples, shape=shape, device=device) for device in devices)
                times = (f"{e.device} {step_milliseconds(e, repeats):6.1f} ms" for e in each)
                click.echo(
                    f"{kind:8}{length:6} values,{width:4} units: {', '.join(times)}; "
                    f"auto takes {examples.device}"
                )


if __name__ == "__main__":
    main()
