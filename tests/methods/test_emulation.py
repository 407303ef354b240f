"""The emulator, the likelihood and the misfit check, each alone."""

from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hpcal.covariance import Covariance
from hpcal.job.method import MethodSettings
from hpcal.methods import Observed
from hpcal.methods.emulation.process import KERNELS, Process
from hpcal.methods.emulation.scatter import EVEN
from hpcal.methods.emulation.training import Examples, Training, train
from hpcal.methods.likelihood import estimate_errors
from hpcal.methods.linear import Cloud, fit_plane
from hpcal.methods.misfit import check_fit


def trained(x, outputs, noise, kernel="matern52"):
    examples, training, emulator = Examples(x, outputs, noise, kernel), Training(), None
    while emulator is None:
        training, emulator = train(examples, training)
    return emulator


def wavy(x):
    return np.stack([np.sin(2 * x[:, 0]) + x[:, 1], np.tanh(x[:, 0] * x[:, 1])], axis=1)


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_learns_a_smooth_model_better_than_a_plane(kernel):
    rng = np.random.default_rng(0)
    x, new = rng.uniform(-1, 1, (120, 2)), rng.uniform(-0.9, 0.9, (200, 2))
    emulator = trained(x, wavy(x), Covariance(np.full(2, 1e-6)), kernel)
    error = np.std(emulator.predict(new)[0] - wavy(new))
    assert error < fit_plane(Cloud.of(x).whiten(x), wavy(x)).residuals.std() / 5
    assert error < 2 * emulator.held_out_errors.std()


def test_the_job_file_offers_every_kernel():
    offered, _ = get_args(MethodSettings.model_fields["kernel"].annotation)
    assert set(get_args(offered)) == set(KERNELS)


def test_the_gradient_of_the_marginal_likelihood_matches_differences():
    x = np.random.default_rng(0).standard_normal((30, 2))
    targets = Examples(x, wavy(x), Covariance(np.full(2, 1e-4)), "matern52").targets
    process, at = Process("matern52", 2, EVEN), np.array([2.0, 0.3, -0.2])

    def loss(hyperparameters):
        process.assign(hyperparameters)
        return process.loss(targets)

    differences = [(loss(at + h)[0] - loss(at - h)[0]) / 2e-4 for h in 1e-4 * np.eye(3)]
    assert loss(at)[1:] == pytest.approx(differences, rel=1e-4)


def test_a_thousand_tightly_clustered_runs_are_still_interpolated():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-1, 1, (100, 2)), 0.3 + 1e-5 * rng.standard_normal((900, 2))]
    emulator = trained(x, wavy(x), Covariance(np.full(2, 1e-10)))
    new = 0.3 + 1e-5 * rng.standard_normal((50, 2))
    mean, variance = emulator.predict(new)
    assert len(emulator.inputs) == 1000
    assert np.abs(mean - wavy(new)).max() < 1e-6
    assert (variance > 0).all()


def test_the_emulator_learns_a_smooth_model_and_doubts_itself_far_away():
    rng = np.random.default_rng(0)
    x, new = rng.uniform(-1, 1, (120, 2)), rng.uniform(-0.9, 0.9, (200, 2))
    emulator = trained(x, wavy(x), Covariance(np.full(2, 1e-6)))
    mean, variance = emulator.predict(new)
    assert np.abs(mean - wavy(new)).max() < 0.01
    assert emulator.predict(np.array([[4.0, 4.0]]))[1] > 1000 * np.median(variance)


def test_held_out_errors_are_those_of_refitting_without_each_run():
    rng = np.random.default_rng(1)
    x = rng.standard_normal((40, 2))
    y = wavy(x) + 0.1 * rng.standard_normal((40, 2))
    emulator, plane = trained(x, y, Covariance(np.zeros(2))), fit_plane(Cloud.of(x).whiten(x), y)
    with torch.no_grad():
        kernel = emulator.process.covariance(torch.from_numpy(emulator.inputs)).numpy()
    design = np.c_[np.ones(40), x]
    for i in range(40):
        rest = np.arange(40) != i
        weights = np.linalg.solve(kernel[rest][:, rest], kernel[rest, i])
        error = plane.residuals[i] - weights @ plane.residuals[rest]
        assert emulator.held_out_errors[i] == pytest.approx(error, abs=1e-8)
        assert emulator.held_out_scale[i] == pytest.approx(kernel[i, i] - weights @ kernel[rest, i])
        refit = design[i] @ np.linalg.lstsq(design[rest], y[rest])[0]
        assert plane.held_out[i] == pytest.approx(y[i] - refit)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 8), st.floats(-6, 6))
def test_the_likelihoods_covariance_is_the_noise_plus_the_scatter(seed, outputs, log_size):
    rng = np.random.default_rng(seed)
    units = 10 ** (log_size * rng.random(outputs))
    root = rng.standard_normal((outputs, outputs + 2)) * units[:, None]
    held_out = rng.standard_normal((50, outputs)) @ rng.standard_normal((outputs, outputs)) * units
    errors = estimate_errors(held_out, held_out, Covariance(root @ root.T), 1)
    scatter, transform = held_out.T @ held_out / 50, errors.transform
    assert transform.T @ scatter @ transform == pytest.approx(np.diag(errors.share), abs=1e-8)
    total = transform.T @ (root @ root.T + scatter) @ transform
    assert total == pytest.approx(np.eye(outputs), abs=1e-8)


@pytest.mark.parametrize("runs", [75, 300])
def test_intervals_hold_and_sound_fits_pass_when_the_scatter_comes_from_few_runs(runs):
    rng, trials, outputs = np.random.default_rng(runs), 300, 36
    mixing, slope = rng.standard_normal((outputs, outputs)), rng.standard_normal(outputs)
    grid = np.linspace(-6, 6, 801) / np.linalg.norm(np.linalg.solve(mixing.T, slope))
    held, flagged = 0, 0
    for _ in range(trials):
        held_out, values = np.split(rng.standard_normal((runs + 1, outputs)) @ mixing, [runs])
        observed = Observed(["y"] * outputs, values[0], Covariance(np.zeros(outputs)), values[0])
        errors = estimate_errors(held_out, held_out, observed.noise, 1)
        residuals = grid[:, None] * slope - values
        log_like = errors.log_likelihood(residuals @ errors.transform, np.ones(len(grid)))
        mass = np.cumsum(np.exp(log_like - log_like.max()))
        held += 0.05 < mass[400] / mass[-1] < 0.95
        flagged += check_fit(observed, errors, -values, np.ones(1), rng).failed
    assert stats.binomtest(int(held), trials, 0.9).pvalue > 0.001
    assert flagged <= 3


def test_one_freak_run_does_not_excuse_a_misfit():
    rng = np.random.default_rng(0)
    held_out = rng.standard_normal((250, 10))
    held_out[0, 0] = 100
    values = np.r_[0, np.full(9, 4.0)]
    observed = Observed(list("abcdefghij"), values, Covariance(np.zeros(10)), values)
    errors = estimate_errors(held_out, held_out, observed.noise, 1)
    fit = check_fit(observed, errors, -values[None], np.ones(1), rng)
    assert fit.failed
    assert sorted(output["name"] for output in fit.at_fault) == list("bcdefghij")


def test_observations_that_only_freak_runs_excuse_are_doubted():
    rng = np.random.default_rng(0)
    held_out = rng.standard_normal((250, 10))
    held_out[:5, :5] += 100 * np.eye(5)
    values = np.r_[np.zeros(5), np.full(5, 4.0)]
    observed = Observed(list("abcdefghij"), values, Covariance(np.zeros(10)), values)
    errors = estimate_errors(held_out, held_out, observed.noise, 1)
    fit = check_fit(observed, errors, -values[None], np.ones(1), rng)
    assert (fit.failed, fit.is_doubtful) == (False, True)
    assert "f" in {output["name"] for output in fit.at_fault}
