"""The joint model, its bounds and the rules, each against a naive form."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro import poutine
from pyro.contrib.oed.eig import nmc_eig
from scipy.special import ndtr
from scipy.stats import multivariate_normal

from hpcal.covariance import Covariance
from hpcal.methods.design.ascent import by_contrastive_bound
from hpcal.methods.design.belief import Belief
from hpcal.methods.design.information import contrastive_bound, information_gain
from hpcal.methods.design.joint import JointModel
from hpcal.methods.design.spreads import SPREADS, even, latin_hypercube
from hpcal.methods.design.variance import by_log_variance
from hpcal.methods.emulation.emulator import ProcessEmulator
from hpcal.methods.emulation.process import KERNELS, Process
from hpcal.methods.emulation.scatter import EVEN, ScatterTrend
from hpcal.methods.emulation.training import Examples
from hpcal.methods.failures import failing_region
from hpcal.methods.linear import Cloud
from hpcal.methods.seeding import seeded
from hpcal.priors import Marginal, Normal, Prior, Uniform

few_examples = settings(max_examples=20, deadline=None, derandomize=True)


pytestmark = pytest.mark.usefixtures("one_thread")


def random_model(rng, kernel="matern52", dimensions=2, runs=6, particles=9):
    def belief(quantities):
        scatter = ScatterTrend(0, rng.normal(0, 0.3, dimensions), (-1, 1))
        process = Process(kernel, dimensions, scatter, trend=rng.choice([0, 100]))
        process.fixed(np.r_[rng.uniform(1, 7), rng.uniform(-0.5, 0.7, dimensions)])
        blank = Belief.without_runs(process, dimensions, rng.uniform(0, 0.2, quantities))
        return blank.given(made) if runs else blank

    made, points = (rng.standard_normal((count, dimensions)) for count in (runs, particles))
    return JointModel(points, belief(3), rng.normal(0, 0.3, (particles, 3)), belief(2))


def naive_covariance(belief, points):
    """Of runs at the points, from one matrix for them and the runs so far."""
    known = len(belief.inputs)
    full = belief.process.covariance(torch.from_numpy(np.r_[belief.inputs, points])).numpy()
    across = full[:known, known:]
    return full[known:, known:] - across.T @ np.linalg.solve(full[:known, :known], across)


def naive_conditionals(belief, theta, world, design):
    """The mean and covariance of the runs given the real world, for each quantity."""
    joint = naive_covariance(belief, np.r_[theta[None], design])
    for value, noise in zip(world, belief.noise, strict=True):
        slope = joint[1:, 0] / (joint[0, 0] + noise)
        yield slope * value, joint[1:, 1:] - np.outer(slope, joint[0, 1:])


def traced(model, design, rng):
    with seeded(rng):
        return poutine.trace(model).get_trace(torch.from_numpy(design)).nodes


def line_model(particles=256, latent=True):
    process = Process("rbf", 1, EVEN, trend=0).fixed(np.log([100, 0.2]))
    belief = Belief.without_runs(process, 1, np.array([0.01]))
    theta = (np.arange(particles)[:, None] + 0.5) / particles
    return JointModel(theta, belief, np.ones((particles, 1)), belief if latent else None)


@few_examples
@given(st.integers(0, 2**32), st.sampled_from(list(KERNELS)), st.integers(1, 3), st.integers(0, 8))
def test_the_fast_likelihood_equals_the_full_joint_gaussian(seed, kernel, dimensions, runs):
    rng = np.random.default_rng(seed)
    model, design = random_model(rng, kernel, dimensions, runs), rng.normal(size=(4, dimensions))
    sites = traced(model, design, rng)
    theta = sites["theta"]["value"]
    worlds = {"y2": model.residuals[theta], "z2": sites["z1"]["value"].numpy()}
    for (site, world), belief in zip(worlds.items(), (model.outputs, model.latents), strict=True):
        value, forms = (
            sites[site]["value"],
            naive_conditionals(belief, model.particles[theta], world, design),
        )
        full = sum(
            multivariate_normal(*form).logpdf(runs)
            for form, runs in zip(forms, value.T, strict=True)
        )
        assert float(sites[site]["fn"].log_prob(value)) == pytest.approx(full, abs=1e-8, rel=0)


def test_drawn_results_have_the_joint_gaussians_moments():
    rng, count = np.random.default_rng(1), 100_000
    model, design = random_model(rng), rng.normal(size=(3, 2))
    design[0] = model.particles[0] + 0.05
    given_first = poutine.condition(model, {"theta": torch.tensor(0)})
    with seeded(rng):
        draws = traced(given_first, design, rng)["y2"]["fn"].sample((count,)).numpy()
    forms = naive_conditionals(model.outputs, model.particles[0], model.residuals[0], design)
    for (mean, covariance), values in zip(forms, draws.T, strict=True):
        white = np.linalg.solve(np.linalg.cholesky(covariance), values - mean[:, None])
        assert np.abs(white.mean(axis=1)).max() < 4.5 / count**0.5
        assert np.abs(np.cov(white) - np.eye(3)).max() < 4.5 * (2 / count) ** 0.5


def mean_and_error(estimate, repeats=12):
    with seeded(np.random.default_rng(0)):
        values = [float(estimate()) for _ in range(repeats)]
    return np.mean(values), np.std(values, ddof=1) / repeats**0.5


@pytest.mark.slow
@pytest.mark.parametrize("latent", [pytest.param(False, marks=pytest.mark.slow), True])
def test_the_gain_agrees_with_pyros_estimator_and_lies_above_the_bound(latent):
    model, design = line_model(latent=latent), torch.tensor([[0.2], [0.5], [0.8]]).double()
    ours, error = mean_and_error(lambda: information_gain(model, design, 1024))
    nested, spread = mean_and_error(
        lambda: nmc_eig(model, design, model.results, "theta", 500, 2000)
    )
    assert abs(ours - nested) < 4 * np.hypot(error, spread) < 0.1 * ours
    loose, tight = (
        mean_and_error(lambda count=count: contrastive_bound(model, design[None], 500, count))
        for count in (3, 1023)
    )
    assert loose[0] < 0.8 * ours
    assert abs(ours - tight[0]) < 4 * np.hypot(error, tight[1])


def test_a_run_far_from_every_particle_teaches_nothing():
    with seeded(np.random.default_rng(0)):
        assert information_gain(line_model(), torch.tensor([[9.0]]).double(), 16) == pytest.approx(
            0, abs=1e-12
        )


def test_gradients_spread_a_bunched_design_within_the_walls():
    model, start, rng = line_model(), np.array([[0.0], [0.45], [0.5]]), np.random.default_rng(0)
    _, end = by_contrastive_bound(model, [start], np.array([[0.0], [1.0]]), rng)
    with seeded(rng):
        before, after = (information_gain(model, torch.from_numpy(x), 2048) for x in (start, end))
    assert 0 <= end.min() < end.max() <= 1
    assert after > before + 0.3


@few_examples
@given(st.integers(0, 2**32))
def test_each_pick_is_the_best_given_those_before_it(seed):
    rng = np.random.default_rng(seed)
    model, candidates = random_model(rng), rng.standard_normal((12, 2))

    def log_variance(runs):
        return sum(
            np.log(
                np.diag(naive_covariance(belief.given(runs), model.particles))[:, None]
                + belief.noise
            ).sum()
            for belief in (model.outputs, model.latents)
        )

    picks = by_log_variance(model.worlds, candidates, 4)
    for count in range(4):
        left = [x for x in candidates if x.tolist() not in picks[:count].tolist()]
        best = min(left, key=lambda x: log_variance(np.r_[picks[:count], x[None]]))
        assert picks[count].tolist() == best.tolist()


@pytest.mark.parametrize("is_curved", [False, True])
def test_a_belief_has_its_emulators_variance_and_a_run_can_be_taken_out(is_curved):
    rng = np.random.default_rng(2)
    x, at = rng.normal(3, [1, 5], (15, 2)), rng.normal(3, [1, 5], (7, 2))
    examples = Examples(x, np.sin(x), Covariance(np.ones(2)), "matern52")
    emulator = examples.flat
    if is_curved:
        process = Process("matern52", 2, EVEN).fixed(np.array([5.0, 0, 0]))
        emulator = ProcessEmulator.of(process, examples.cloud, examples.white, examples.plane)
    variance = Belief.of(emulator, np.zeros(2)).at(torch.from_numpy(at)).variance
    assert variance.numpy() == pytest.approx(emulator.predict(at)[1], rel=1e-3)

    belief, others = Belief.of(emulator, np.zeros(2)), np.arange(15) != 4
    points = torch.from_numpy(np.r_[examples.white[others], examples.cloud.whiten(at)])
    full = belief.process.covariance(points).numpy()
    weights = np.linalg.solve(full[:14, :14], full[:14, 14:])
    mean, variance = emulator.predict_without(4, at)
    assert mean == pytest.approx(weights.T @ np.sin(x[others]), abs=5e-3)
    assert variance == pytest.approx(np.diag(full[14:, 14:] - weights.T @ full[:14, 14:]), rel=1e-3)


MIXED = Prior(
    {
        "flat": Marginal(Uniform(2, 4)),
        "bell": Marginal(Normal(0, 1, lower=-1)),
        "scale": Marginal(Uniform(-3, 3), logarithmic=True),
    }
)


@few_examples
@given(st.integers(0, 2**32), st.integers(1, 200))
def test_spreads_keep_to_the_prior_and_a_hypercube_fills_each_range_once(seed, count):
    rng = np.random.default_rng(seed)
    for spread in SPREADS.values():
        theta = spread(MIXED, count, rng)
        assert len(np.unique(theta, axis=0)) == count
        assert np.isfinite(MIXED.log_density(MIXED.standardised(theta))).all()
    ranges = np.floor(count * ndtr(MIXED.to_normal(latin_hypercube(MIXED, count, rng))))
    assert (np.arange(count) == np.sort(ranges, axis=0).T).all()


def test_even_spacing_takes_both_ends_of_a_uniform_prior_and_no_diagonal():
    assert np.sort(even(MIXED, 5, None)[:, 0]) == pytest.approx([2, 2.5, 3, 3.5, 4])
    correlations = np.corrcoef(MIXED.standardised(even(MIXED, 60, None)).T)
    assert np.abs(correlations - np.eye(3)).max() < 0.2


def test_a_few_failed_runs_are_a_region_if_they_lie_together_and_seldom_by_chance():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(300):
        points = rng.standard_normal((30, 2))
        alarms += failing_region(points, rng.random(30) > 0.25, Cloud.of(points)) is not None
    assert alarms <= 4  # 0.6 are expected
    region = failing_region(
        points, points[:, 0] < np.quantile(points[:, 0], 0.75), Cloud.of(points)
    )
    assert region(np.array([[3.0, 0], [-1, 0]])).tolist() == [True, False]
