"""Posteriors that are known exactly, and the checks against them."""

import numpy as np
from support import STANDARD_NORMAL, python_job
from user_models import CUBIC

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
