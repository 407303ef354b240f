"""The networks, their hand-written gradients, and the closed forms around them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hpcal.covariance import Covariance
from hpcal.methods.linear import Cloud
from hpcal.methods.neural.estimators import Shape
from hpcal.methods.neural.examples import held_out
from hpcal.methods.neural.network import Network
from hpcal.methods.neural.regression import Regression
from hpcal.methods.neural.training import SIZES, Examples, Pairs, start_training, train

seeded = settings(max_examples=20, deadline=None, derandomize=True)
SEEDS = st.integers(0, 2**32)


def disturbed(shape, rng):
    network = Network(shape, "cpu", rng)
    network.weights += 0.05 * rng.standard_normal(len(network.weights)) * network.mask
    return network


@seeded
@given(
    st.sampled_from(["nsf", "maf", "ratio"]),
    st.integers(1, 9),
    st.sampled_from([0, 70]),
    st.integers(1, 3),
    st.integers(1, 70),
    SEEDS,
)
def test_the_fused_score_and_gradient_are_those_of_sbis_estimator(
    kind, size, series, atoms, count, seed
):
    rng = np.random.default_rng(seed)
    network = disturbed(Shape(kind, size, 3, series, base_sd=1.2), rng)
    targets = 3 * rng.standard_normal((atoms, count, size))  # some lie beyond the spline
    context, by_score = rng.standard_normal((count, 3 + series)), rng.random((atoms, count), "f4")
    results = []
    for network.is_fused in True, False:
        scores, backward = network.differentiable(targets, context)
        backward(by_score.copy())
        results.append((scores, network.gradient.copy(), network.scores(targets, context[:1])))
    for fused, plain in zip(*results, strict=True):
        assert np.abs(fused - plain).max() < 1e-3 * np.abs(plain).max()


@pytest.mark.parametrize("kind", ["nsf", "maf", "mdn"])
def test_a_density_sums_to_one_and_its_draws_follow_it(kind):
    rng, axis = np.random.default_rng(0), np.linspace(-12, 12, 401)
    network, context = disturbed(Shape(kind, 2, 3, base_sd=1.2), rng), rng.standard_normal((1, 3))
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(1, -1, 2)
    mass = np.exp(network.scores(grid, context)).reshape(401, 401) * 0.06**2
    assert mass.sum() == pytest.approx(1, abs=0.005)
    draws = network.draw(4000, context, rng)[:, 0]
    for column, marginal in zip(draws.T, (mass.sum(axis=1), mass.sum(axis=0)), strict=True):
        quantiles = np.interp(column, axis + 0.03, marginal.cumsum())
        assert stats.kstest(quantiles, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("kind", ["nsf", "maf", "mdn", "ratio"])
@pytest.mark.parametrize("size", [1, 3, 8])
def test_a_network_that_grows_keeps_its_scores(kind, size):
    rng = np.random.default_rng(0)
    small = disturbed(Shape(kind, size, 3), rng)
    large = Network(replace(small.shape, width=48, transforms=3), "cpu", rng)
    large.take_over(small)
    pairs = rng.standard_normal((1, 50, size)), rng.standard_normal((50, 3))
    assert large.scores(*pairs) == pytest.approx(small.scores(*pairs), abs=1e-3)


def test_torchs_global_generator_is_neither_used_nor_moved():
    draws = []
    for seed in 1, 2:
        before, rng = torch.manual_seed(seed).get_state(), np.random.default_rng(0)
        draws.append(disturbed(Shape("nsf", 2, 1), rng).draw(5, np.ones((1, 1)), rng))
        assert torch.equal(torch.get_rng_state(), before)
    np.testing.assert_array_equal(*draws)


@seeded
@given(st.booleans(), SEEDS)
def test_the_atomic_loss_has_the_gradient_that_it_states(is_plain, seed):
    scores, log_prior, direction = np.random.default_rng(seed).standard_normal((3, 8, 5))
    pairs = Pairs(None, None, log_prior, np.full(5, is_plain))
    up, down = (pairs.losses(scores + step * direction)[0] for step in (1e-5, -1e-5))
    gradient = pairs.losses(scores)[1]
    assert (up - down) / 2e-5 == pytest.approx(np.sum(gradient * direction, axis=0), abs=1e-6)


@seeded
@given(st.integers(1, 4), SEEDS)
def test_a_regression_on_a_proposal_is_turned_into_the_priors_posterior(size, seed):
    rng = np.random.default_rng(seed)
    design, observed = rng.standard_normal((size, 5)), rng.standard_normal(5)
    theta = rng.standard_normal(size) + rng.standard_normal((20_000, size)) / 2
    noises = Covariance(np.ones(5)), Covariance(np.zeros(size))
    fit = Regression.of(theta @ design, theta, *noises).under_standard_normal(Cloud.of(theta))
    covariance = np.linalg.inv(np.eye(size) + design @ design.T)
    assert fit.residual.axes.T @ fit.residual.axes == pytest.approx(covariance, abs=0.01)
    assert fit.colour(np.zeros(size), observed) == pytest.approx(
        covariance @ design @ observed, abs=0.02
    )


def trained(targets, context):
    def pairs(rows, rng):
        return Pairs(targets[None, rows], context[rows])

    rng, shape = np.random.default_rng(0), Shape("nsf", targets.shape[1], context.shape[1])
    examples = Examples(shape, pairs, held_out(len(targets)), 128, "cpu", 0)
    training = start_training(examples, rng)
    while not training.is_finished:
        training = train(training, examples, 1, rng)
    return training


def test_training_lasts_and_grows_as_far_as_there_is_something_to_learn():
    context, noise = np.random.default_rng(1).standard_normal((2, 5000, 1))
    easy, hard = trained(noise, context), trained(np.sin(3 * context) + 0.02 * noise, context)
    assert easy.steps < hard.steps
    assert easy.best.shape.width == SIZES[0][0] < hard.best.shape.width
    untouched = easy.best.network("cpu").scores(noise[None], context)
    assert untouched == pytest.approx(stats.norm.logpdf(noise.T), abs=1e-4)
    assert hard.loss == pytest.approx(stats.norm(0, 0.02).entropy(), abs=0.2)


@seeded
@given(st.sampled_from(["nsf", "maf"]), st.integers(1, 9), st.integers(1, 3), SEEDS)
def test_the_fused_draws_are_those_of_sbis_estimator(kind, size, contexts, seed):
    rng = np.random.default_rng(seed)
    network = disturbed(Shape(kind, size, 3, base_sd=2.5), rng)  # some lie beyond the spline
    context, results = rng.standard_normal((contexts, 3)), []
    for network.is_fused in True, False:
        results.append(network.draw(70, context, np.random.default_rng(seed)))
    assert results[0] == pytest.approx(results[1], rel=1e-3, abs=1e-3)
