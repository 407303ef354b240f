"""The tasks on which the neural methods are scored: their jobs, reference draws and C2ST."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy.special import softmax
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from trials import shipped

from hpcal.arrays import Floats

OBSERVATIONS = 1, 2, 3
REFERENCE_DRAWS = 10_000
SBIBM_PRIORS = {
    "two_moons": [{"prior": "uniform", "lower": -1, "upper": 1}] * 2,
    "slcp": [{"prior": "uniform", "lower": -3, "upper": 3}] * 5,
    "gaussian_linear": [{"prior": "normal", "mean": 0, "sd": 0.1**0.5}] * 10,
}
SINE_PLACES = np.linspace(0, 3 * np.pi, 11)
SINE_NOISE = 0.1
GRID = 1501  # no cell is centred where the wave vanishes


sbibm_option = click.option(
    "--sbibm",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=True,
    help="Holds TASK/N/observation.csv and reference_posterior_samples.csv.bz2, as sbibm does.",
)


@dataclass(frozen=True)
class Task:
    job: dict[str, Any]  # without a seed or a method
    reference: Floats


def task(name: str, observation: int, sbibm: Path) -> Task:
    if name == "sine":
        return _sine(np.random.default_rng(observation))
    observed, reference = (
        np.loadtxt(sbibm / name / str(observation) / file, delimiter=",", skiprows=1)
        for file in ("observation.csv", "reference_posterior_samples.csv.bz2")
    )
    job = {
        "model": {"python": f"{Path(__file__).with_name('sbibm_models.py')}:{name}"},
        "parameters": {f"theta{i}": prior for i, prior in enumerate(SBIBM_PRIORS[name], 1)},
        "observations": {"values": observed.tolist()},
    }
    return Task(job, reference)


def _sine(rng: np.random.Generator) -> Task:
    """The posterior is exact on a grid of b and c, given which a is normal."""
    job = shipped("sine", 0)
    observed = 0.75 * np.sin(1.2 * SINE_PLACES) + SINE_NOISE * rng.standard_normal(11)
    bounds = np.array([[prior["lower"], prior["upper"]] for prior in job["parameters"].values()])
    cell = np.ptp(bounds[1:], axis=1) / GRID
    grid = bounds[1:, 0] + cell * (np.mgrid[:GRID, :GRID].reshape(2, -1).T + 0.5)
    waves = np.sin(grid[:, :1] * SINE_PLACES + grid[:, 1:]) / SINE_NOISE
    precision = np.sum(waves**2, axis=1)
    mean = waves @ observed / SINE_NOISE / precision
    weights = softmax((precision * mean**2 - np.log(precision)) / 2)
    cells = rng.choice(len(grid), 2 * REFERENCE_DRAWS, p=weights)
    amplitude = rng.normal(mean[cells], precision[cells] ** -0.5)
    draws = np.c_[amplitude, grid[cells] + cell * rng.uniform(-0.5, 0.5, (len(cells), 2))]
    draws = draws[(bounds[0, 0] < amplitude) & (amplitude < bounds[0, 1])][:REFERENCE_DRAWS]
    observations = {"values": observed.tolist(), "noise_sd": SINE_NOISE}
    job = {"model": job["model"], "parameters": job["parameters"], "observations": observations}
    return Task(job, draws)


def c2st(reference: Floats, draws: Floats) -> float:
    """As sbibm has it: an MLP of two layers, each 10 times the dimension, over 5 folds."""
    points = (np.r_[reference, draws] - reference.mean(axis=0)) / reference.std(axis=0)
    labels = np.arange(len(points)) >= len(reference)
    classifier = MLPClassifier((10 * points.shape[1],) * 2, max_iter=10_000, random_state=1)
    folds = KFold(5, shuffle=True, random_state=1)
    return float(cross_val_score(classifier, points.astype("f4"), labels, cv=folds).mean())
