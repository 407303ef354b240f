"""The peer of the neural methods: sbi's own NPE with its spline flow, all at its defaults."""

import io
import tempfile
import time
from contextlib import chdir, redirect_stdout
from typing import Any

import numpy as np
import torch
from sbi.inference import NPE
from sbi.neural_nets import NSFConfig
from sbi.utils import BoxUniform

from hpcal.arrays import Floats
from hpcal.job.job import load_job


def _prior(entries: list[dict[str, Any]]) -> torch.distributions.Distribution:
    def column(key: str) -> torch.Tensor:
        return torch.tensor([float(entry[key]) for entry in entries])

    if entries[0]["prior"] == "uniform":
        return BoxUniform(column("lower"), column("upper"))
    return torch.distributions.MultivariateNormal(column("mean"), torch.diag(column("sd") ** 2))


def stock_posterior(
    job: dict[str, Any], seed: int, runs: int, rounds: int, draws: int
) -> tuple[Floats, float]:
    """The draws, and the seconds that were spent in training alone, on one thread."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng, model = np.random.default_rng(seed), load_job(job).model.build()
    observed, noise = job["observations"]["values"], job["observations"].get("noise_sd", 0)
    proposal = prior = _prior([*job["parameters"].values()])
    seconds = 0.0
    with tempfile.TemporaryDirectory() as logs, chdir(logs), redirect_stdout(io.StringIO()):
        inference = NPE(prior, NSFConfig(), show_progress_bars=False)
        theta = prior.sample((runs // rounds,))
        for rounds_left in reversed(range(rounds)):
            members = (dict(zip(job["parameters"], row, strict=True)) for row in theta.tolist())
            outputs = np.array([model.run(member, rng, False)["output"] for member in members])
            noisy = torch.tensor(rng.normal(outputs, noise), dtype=torch.float32)
            inference.append_simulations(theta, noisy, proposal)
            began = time.perf_counter()
            inference.train()
            seconds += time.perf_counter() - began
            proposal = inference.build_posterior().set_default_x(torch.tensor(observed))
            count = runs // rounds if rounds_left else draws
            theta = proposal.sample((count,), show_progress_bars=False)
    return theta.double().numpy(), seconds
