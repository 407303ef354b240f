"""What a user would run without hpcal, on the suite's simulator. Each needs `pip install .[peers]`.

`python peers.py NAME SEED SIZE` prints the seconds that the work took, without the imports. None
of these stores its runs, and none can resume.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from smooth_simulators import Simulator

from hpcal.arrays import Floats

PARAMETERS, OUTPUTS, NOISE_SD, DRAWS, ITERATIONS = 4, 10, 0.1, 4000, 10
MOST_FOR_A_PROCESS = 500  # runs

type Work = Callable[[], object]


def problem(seed: int) -> tuple[Simulator, Floats]:
    """A new simulator for each seed, and its observations."""
    simulator, rng = Simulator(seed, PARAMETERS, OUTPUTS - 1, 2), np.random.default_rng(seed)
    return simulator, rng.normal(simulator.mean(rng.uniform(0.2, 0.8, PARAMETERS)), NOISE_SD)


def _run_each(simulator: Simulator, points: Floats) -> Floats:
    rng = np.random.default_rng(0)
    return np.array([simulator(dict(enumerate(row)), rng) for row in points.tolist()])


def esmda(seed: int, runs: int) -> Callable[[], tuple[Floats, Floats]]:
    from iterative_ensemble_smoother import ESMDA

    def work() -> tuple[Floats, Floats]:
        (simulator, observed), history = problem(seed), []
        members = np.random.default_rng(seed).random((runs // ITERATIONS, PARAMETERS))
        smoother = ESMDA(np.full(OUTPUTS, NOISE_SD**2), observed, ITERATIONS, seed)
        for _ in range(ITERATIONS):
            history.append((members, outputs := _run_each(simulator, members)))
            smoother.prepare_assimilation(Y=outputs.T)
            members = smoother.assimilate_batch(X=members.T).T.clip(0, 1)
        return tuple(
            np.concatenate(each)[-MOST_FOR_A_PROCESS:] for each in zip(*history, strict=True)
        )

    return work


def _sampled(seed: int, design: Callable[[], tuple[Floats, Floats]]) -> Work:
    """One scikit-learn process for all outputs, and emcee up to 3,000 effective draws."""
    import emcee
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    def work() -> None:
        (points, outputs), observed = design(), problem(seed)[1]
        kernel = kernels.ConstantKernel() * kernels.Matern(np.ones(PARAMETERS), nu=2.5)
        process = GaussianProcessRegressor(kernel, alpha=1e-6, normalize_y=True).fit(
            points, outputs
        )

        def log_density(x: Floats) -> Floats:
            mean, sd = process.predict(x, return_std=True)
            variance = NOISE_SD**2 + sd**2
            value = -np.sum((mean - observed) ** 2 / variance + np.log(variance), axis=1) / 2
            return np.where(((x >= 0) & (x <= 1)).all(axis=1), value, -np.inf)

        best = points[log_density(points).argmax()]
        start = np.random.default_rng(seed).normal(best, 0.01, (128, PARAMETERS)).clip(0, 1)
        sampler = emcee.EnsembleSampler(len(start), PARAMETERS, log_density, vectorize=True)
        state = sampler.run_mcmc(start, 200)
        sampler.reset()
        while (
            not sampler.iteration
            or sampler.get_log_prob().size < 3000 * sampler.get_autocorr_time(tol=0).max()
        ):
            state = sampler.run_mcmc(state, 200)

    return work


def ces(seed: int, runs: int) -> Work:
    return _sampled(seed, esmda(seed, runs))


def hypercube(seed: int, runs: int) -> Work:
    from scipy.stats.qmc import LatinHypercube

    points = LatinHypercube(PARAMETERS, seed=seed).random(runs)
    return _sampled(seed, lambda: (points, _run_each(problem(seed)[0], points)))


def _for_sbi(seed: int) -> tuple[Any, Callable[[Any], Any], Any]:
    import torch
    from sbi.utils import BoxUniform

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    simulator, observed = problem(seed)

    def simulate(theta: Any) -> Any:
        outputs = torch.tensor(_run_each(simulator, theta.numpy()), dtype=torch.float32)
        return outputs + NOISE_SD * torch.randn_like(outputs)

    prior = BoxUniform(torch.zeros(PARAMETERS), torch.ones(PARAMETERS))
    return prior, simulate, torch.tensor(observed, dtype=torch.float32)


def stock_sbi(kind: str, rounds: int, seed: int, runs: int) -> Work:
    """At its defaults, with the spline flow."""
    from sbi import inference, neural_nets

    prior, simulate, observed = _for_sbi(seed)

    def work() -> None:
        network = [] if kind == "NRE" else [neural_nets.NSFConfig()]
        trainer, proposal = (
            getattr(inference, kind)(prior, *network, show_progress_bars=False),
            prior,
        )
        theta = prior.sample((runs // rounds,))
        for left in reversed(range(rounds)):
            trainer.append_simulations(
                theta, simulate(theta), *[proposal] * (kind == "NPE")
            ).train()
            proposal = trainer.build_posterior().set_default_x(observed)
            theta = proposal.sample((runs // rounds if left else DRAWS,), show_progress_bars=False)

    return work


def abc(seed: int, runs: int) -> Work:
    from sbi.inference import MCABC

    prior, simulate, observed = _for_sbi(seed)
    sampler = MCABC(simulate, prior, simulation_batch_size=1000, show_progress_bars=False)
    return partial(sampler, observed, runs, quantile=0.05)


def _untrained(seed: int) -> tuple[Any, Any, Any]:
    """A posterior costs as much to draw from, however little it has learned."""
    from sbi import inference, neural_nets

    prior, simulate, _ = _for_sbi(seed)
    trainer, theta = inference.NPE(prior, neural_nets.NSFConfig()), prior.sample((100,))
    trainer.append_simulations(theta, simulate(theta)).train(max_num_epochs=1)
    return trainer.build_posterior(), prior, simulate


def infer(seed: int, draws: int) -> Work:
    observed = _for_sbi(seed)[2]
    return partial(_untrained(seed)[0].sample, (draws,), observed, show_progress_bars=False)


def check(seed: int, trials: int) -> Work:
    from sbi.diagnostics import run_sbc, run_tarp

    posterior, prior, simulate = _untrained(seed)

    def work() -> None:
        outputs = simulate(theta := prior.sample((trials,)))
        for test in run_sbc, run_tarp:
            test(theta, outputs, posterior, num_posterior_samples=200, show_progress_bar=False)

    return work


def _draws() -> Any:
    import xarray

    return xarray.load_dataset("run/posterior.nc", group="posterior").to_dataframe()


def summary(*_: int) -> Work:
    import arviz

    return lambda: arviz.summary(arviz.from_netcdf("run/posterior.nc"))


def plot(*_: int, with_trace: bool = False) -> Work:
    import arviz

    def work() -> None:
        data = arviz.from_netcdf("run/posterior.nc")
        kinds = [arviz.plot_dist, arviz.plot_pair]
        for draw in kinds + [arviz.plot_trace, arviz.plot_rank] * with_trace:
            draw(data).savefig("peer.png", dpi=150 if with_trace else 300)

    return work


def export(*_: int) -> Work:
    import xarray  # noqa: F401

    return lambda: _draws().to_csv("peer.csv")


def compare(*_: int) -> Work:
    import torch
    from sbi.utils.metrics import c2st

    return lambda: c2st(*[torch.tensor(_draws().sample(DRAWS, replace=True).values) for _ in "ab"])


PEERS: dict[str, Callable[[int, int], Work]] = {
    **dict.fromkeys(["eki", "eks", "uki"], esmda),
    "boed": hypercube,
    "npe": partial(stock_sbi, "NPE", 1),
    "snpe": partial(stock_sbi, "NPE", 4),
    "nle": partial(stock_sbi, "NLE", 1),
    "nre": partial(stock_sbi, "NRE", 1),
    "report": partial(plot, with_trace=True),
    **{each.__name__: each for each in (ces, abc, infer, check, summary, plot, export, compare)},
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    work = PEERS[sys.argv[1]](*map(int, sys.argv[2:]))
    began = time.perf_counter()
    work()
    print(f"\n{time.perf_counter() - began}")
