"""The cost of an effective sample, beside a random walk that calls GPyTorch at each step.

Both sample the posterior of a finished run, from the same training runs, on one core. Keep the
machine quiet.
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import gpytorch
import numpy as np
import torch
from threadpoolctl import threadpool_limits
from trials import first_seed_option, for_seeds, shipped

import hpcal
from hpcal.arrays import Floats
from hpcal.job.job import load_job
from hpcal.methods import Problem, ces
from hpcal.methods.emulation.emulator import ProcessEmulator
from hpcal.methods.emulation.patches import Patch
from hpcal.methods.sampling.diagnostics import effective_sample_size
from hpcal.methods.sampling.mixture import nearest
from hpcal.methods.state import restore
from hpcal.store import hdf5
from hpcal.store.batches import StoredBatches
from hpcal.store.inventory import RunFolder
from hpcal.store.record import read_record

TIMED_CALLS = 9


class ProcessForEachOutput(gpytorch.models.ExactGP):
    """With the hyperparameters that hpcal found, or GPyTorch's own where a plane was enough."""

    def __init__(self, patch: Patch) -> None:
        examples, surrogate = patch.selection.examples, patch.surrogate
        targets = torch.from_numpy(examples.plane.residuals @ surrogate.errors.transform).T
        batch, floor = targets.shape[:1], gpytorch.constraints.Positive()
        noise = gpytorch.likelihoods.GaussianLikelihood(batch_shape=batch, noise_constraint=floor)
        super().__init__(torch.from_numpy(examples.white), targets.contiguous(), noise)
        self.kernel = gpytorch.kernels.MaternKernel(
            ard_num_dims=examples.white.shape[1], batch_shape=batch
        )
        self.double().eval()
        if isinstance(surrogate.emulator, ProcessEmulator):
            process = surrogate.emulator.process
            self.kernel.lengthscale = process.kernel.lengthscale.detach()
            noise.noise = torch.exp(-process.log_ratio.detach())

    def forward(self, x: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        covariance = self.kernel(x)
        return gpytorch.distributions.MultivariateNormal(
            x.new_zeros(covariance.shape[:-1]), covariance
        )


def seconds_a_call(patch: Patch, points: Floats, is_approximate: bool) -> float:
    """For the mean and variance at one point, once GPyTorch's caches are filled."""
    model, white = ProcessForEachOutput(patch), patch.selection.examples.cloud.whiten(points)
    times, variances = [], []
    with torch.no_grad(), gpytorch.settings.fast_pred_var(is_approximate):
        for point in torch.from_numpy(white[:TIMED_CALLS]):
            began = time.perf_counter()
            variances.append(model.likelihood(model(point[None])).variance)
            times.append(time.perf_counter() - began)
    return float(np.median(times))


def steps_a_sample(patch: Patch, points: Floats, rng: np.random.Generator) -> float:
    """Of a random walk in one mode, ideally scaled to it and needing no burn-in."""
    density, dimensions = patch.surrogate.log_posterior, points.shape[1]
    covariance = np.atleast_2d(np.cov(points.T)) * 2.38**2 / dimensions
    here, path = points[:16], []
    values = density(here)
    for step in rng.multivariate_normal(np.zeros(dimensions), covariance, (1000, len(here))):
        new = density(here + step)
        accepted = new - values > -rng.exponential(size=len(here))
        here, values = (
            np.where(accepted[:, None], here + step, here),
            np.where(accepted, new, values),
        )
        path.append(here)
    return len(path) * len(here) / effective_sample_size(np.stack(path, axis=1)).min()


def compare(name: str, seed: int, run: Path) -> Floats:
    """Seconds for an effective sample: hpcal's, the walk's, and the walk's with `fast_pred_var`."""
    hpcal.calibrate(job := shipped(name, seed), run, progress=False)
    folder, rng = RunFolder(run), np.random.default_rng(seed)
    record, batches = read_record(folder), StoredBatches(folder, map)
    batches.count_stored = record.plan.iterations
    problem = Problem(load_job(job).prior, record.observed, record.plan)
    state = restore(ces.State, hdf5.load(folder.checkpoint_file(len(batches))))
    # A first step reads the runs and factorises the emulator, which the walk is not charged for.
    state = replace(ces.update(problem, replace(state, chains=None), batches, rng), tempering=None)
    began = time.perf_counter()
    while ces.propose(problem, state) is not None:
        state = ces.update(problem, state, batches, rng)
    ours = (time.perf_counter() - began) / state.chains.ess.min()

    points = rng.permutation(np.concatenate(state.chains.segments[0].points))
    homes = nearest([patch.region for patch in state.patches], points)
    patch, points = state.patches[homes[0]], points[homes == homes[0]]
    calls = [seconds_a_call(patch, points, is_approximate) for is_approximate in (False, True)]
    return np.r_[ours, steps_a_sample(patch, points, rng) * np.array(calls)]


def trial(name: str, seed: int) -> Floats:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        return compare(name, seed, Path(scratch, "run"))


@click.command()
@click.argument("names", nargs=-1)
@click.option("--seeds", default=10, show_default=True)
@first_seed_option
def main(names: tuple[str, ...], seeds: int, first_seed: int) -> None:
    for name in names or ("polynomial", "sine", "lorenz63", "cz-twin", "cz-six"):
        ours, exact, fast = np.mean([*for_seeds(partial(trial, name), first_seed, seeds)], axis=0)
        click.echo(
            f"{name}: {ours * 1e3:.3f} ms; the walk {exact * 1e3:.1f} ms ({exact / ours:.0f}x), "
            f"or {fast * 1e3:.1f} ms with fast_pred_var ({fast / ours:.0f}x)"
        )


if __name__ == "__main__":
    main()
