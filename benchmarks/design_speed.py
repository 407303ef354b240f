"""The parts of one round of boed beside each other."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import click
import numpy as np
from smooth_simulators import Simulator

from hpcal.covariance import Covariance
from hpcal.methods import DesignPlan, Observed, Problem, Runs, boed
from hpcal.methods.design import search
from hpcal.priors import Marginal, Prior, Uniform
from hpcal.runtime.threads import Threads

PARTS = {
    "refitting": (boed.Fits, "trained"),
    "choosing": (boed, "chosen"),
    "finding the posterior": (search, "searched"),
    "the gain": (boed, "information_gain"),
}
seconds: dict[str, float] = defaultdict(float)


def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        began = time.perf_counter()
        result = function(*arguments)
        seconds[name] += time.perf_counter() - began
        return result

    return call


def rounds(simulator: Simulator, plan: DesignPlan) -> list[dict[str, float]]:
    """The seconds of each part, in each round that chooses from an emulator."""
    rng, outputs = np.random.default_rng(simulator.seed), simulator.outputs
    prior = Prior({f"x{i}": Marginal(Uniform(0, 1)) for i in range(simulator.parameters)})
    values = rng.normal(simulator.mean(rng.random(len(prior)))[:outputs], 0.05)
    noise = Covariance(np.full(outputs, 0.05**2))
    problem = Problem(prior, Observed(["y"] * outputs, values, noise, values), plan)
    state, batches, found = boed.start(problem, rng), [], []
    while sum(map(len, batches)) + plan.batch < plan.simulations:
        theta = state.batch
        batches.append(Runs(theta, simulator.mean(theta)[:, :outputs], np.ones(len(theta), bool)))
        seconds.clear()
        while (state := boed.update(problem, state, batches, rng)).batch is None:
            pass
        found += [dict(seconds)] * ("choosing" in seconds)
    return found


@click.command()
@click.option("--parameters", default=6, show_default=True)
@click.option("--outputs", default=40, show_default=True)
@click.option("--runs", default=60, show_default=True)
@click.option("--batch", default=10, show_default=True)
@click.option("--rule", type=click.Choice(["log_variance", "pce"]), default="log_variance")
@click.option("--seeds", default=20, show_default=True)
def main(parameters: int, outputs: int, runs: int, batch: int, rule: str, seeds: int) -> None:
    for name, (module, function) in PARTS.items():
        setattr(module, function, timed(name, getattr(module, function)))
    plan = DesignPlan(runs, batch, runs // 3, 1000, rule=rule)
    with Threads(1).limited():
        simulators = [Simulator(seed, parameters, outputs, 3) for seed in range(seeds + 1)]
        times = [each for simulator in simulators for each in rounds(simulator, plan)][1:]
    for name in PARTS:
        ratio = np.median([each[name] / each["refitting"] for each in times])
        median = np.median([each[name] for each in times])
        click.echo(f"{name}: {1e3 * median:.1f} ms a round, {ratio:.2f} of refitting")


if __name__ == "__main__":
    main()
