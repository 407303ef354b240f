"""Posteriors that are known exactly, and the checks against them."""

import numpy as np
from support import STANDARD_NORMAL, python_job
from user_models import CUBIC, LONG, RAMP, rough

CUBIC_PRIORS = dict.fromkeys("abcd", STANDARD_NORMAL)
CUBIC_VALUES = CUBIC @ [0.9, -0.5, -0.1, 0.3] + [0.05, -0.12, 0.03, 0.08, -0.02]


def linear_posterior(design, values, noise):
    weighted = np.linalg.solve(noise, design).T
    covariance = np.linalg.inv(np.eye(design.shape[1]) + weighted @ design)
    return covariance @ weighted @ values, covariance


def assert_gaussian(draws, mean, covariance, within=0.08):
    """4,000 draws give whitened moments to 0.02, so the default is four standard errors."""
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert np.abs(white.mean(axis=1)).max() < within
    assert np.abs(np.sqrt(np.linalg.eigvalsh(np.atleast_2d(np.cov(white)))) - 1).max() < within


def assert_cubic(draws, noise_sd=0.1, **options):
    noise = noise_sd**2 * np.eye(5)
    assert_gaussian(draws, *linear_posterior(CUBIC, CUBIC_VALUES, noise), **options)


def cubic_job(function="cubic", **method):
    return python_job(function, CUBIC_PRIORS, {"values": CUBIC_VALUES, "noise_sd": 0.1}, **method)


def awkward_cubic_job():
    """With the factors that bring its draws back to the plain cubic's units."""
    job = cubic_job("awkward_cubic")
    job["parameters"] = CUBIC_PRIORS | {
        "a": STANDARD_NORMAL | {"sd": 1e-4},
        "b": STANDARD_NORMAL | {"sd": 1e9},
    }
    job["observations"]["values"] = np.r_[CUBIC_VALUES + np.array([1e9, 0, 0, 0, 0]), 7]
    return job, [1e4, 1e-9, 1, 1]


# Each of these gives a job, and the mean and covariance of its posterior.


def correlated_case():
    noise = 0.01 * 0.7 ** np.abs(np.subtract.outer(np.arange(5), np.arange(5)))
    job = cubic_job()
    job["observations"] = {"values": CUBIC_VALUES, "noise_cov": noise, "discrepancy_sd": 0.05}
    return job, linear_posterior(CUBIC, CUBIC_VALUES, noise + 0.05**2 * np.eye(5))


def narrow_case():
    job, values = cubic_job(), CUBIC @ [0.9, -0.5, -0.1, 0.3]
    job["observations"] = {"values": values, "noise_sd": 1e-8}
    return job, linear_posterior(CUBIC, values, 1e-16 * np.eye(5))


def long_case():
    values = LONG @ [0.3, -1] + np.random.default_rng(0).standard_normal(600)
    observations = {"values": values, "noise_sd": 1}
    job = python_job("long_series", dict.fromkeys("xy", STANDARD_NORMAL), observations)
    return job, linear_posterior(LONG, values, np.eye(600))


def rough_case(**method):
    values = rough({"x": 0.4}, None) + 0.02 * np.random.default_rng(0).standard_normal(20)
    observations = {"values": values, "noise_sd": 0.02}
    job = python_job("rough", {"x": STANDARD_NORMAL}, observations, **method)
    return job, linear_posterior(RAMP[:, None], values, 0.3**2 + 2 * 0.02**2 * np.eye(20))


def banana_case(**method):
    observations = {"values": [0.2, 1.0], "noise_sd": [0.7, 0.1]}
    job = python_job("banana", dict.fromkeys("xy", STANDARD_NORMAL), observations, **method)
    x, y = np.meshgrid(np.linspace(-3, 3, 601), np.linspace(-5, 3, 801))
    squares = x**2 + y**2 + ((x - 0.2) / 0.7) ** 2 + ((y + x**2 - 1) / 0.1) ** 2
    weights, points = np.exp(-squares.ravel() / 2), np.stack([x.ravel(), y.ravel()])
    return job, (np.average(points, 1, weights), np.cov(points, aweights=weights))
