"""The sampler and its diagnostics, on densities that are known exactly."""

import arviz
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

from hpcal.methods.sampling.chains import advance_chains, start_chains
from hpcal.methods.sampling.diagnostics import effective_sample_size, r_hat
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.tempering import start_tempering, temper
from hpcal.methods.sampling.walls import before_truncation


def box(dimensions, lower=-np.inf, upper=np.inf):
    return np.outer([lower, upper], np.ones(dimensions))


def tempered(density, walls, rng, most_branches=1):
    branches = (start_tempering(density, Mixture.standard(walls.shape[1]), walls, 0, rng),)
    while not all(branch.is_finished for branch in branches):
        branches = temper(density, branches, 7, most_branches, rng)
    return branches


def sampled(density, walls, draws=4000):
    (particles,) = tempered(density, walls, rng := np.random.default_rng(0))
    chains = start_chains(density, particles.walkers.points, particles.moves, draws, rng)
    while not chains.is_finished:
        chains = advance_chains(density, chains, draws, 70, rng)
    return chains.segments[0]


def two_modes(share):
    def density(x):
        near, far = (-np.sum((x - [at, 0]) ** 2, axis=-1) / 0.005 for at in (-1, 1))
        return np.logaddexp(np.log(share) + near, np.log(1 - share) + far)

    return density


def test_the_sampler_weighs_separate_modes():
    draws = sampled(density := two_modes(0.7), box(2))
    assert np.mean(draws.points[..., 0] < 0) == pytest.approx(0.7, abs=0.04)
    assert draws.log_density == pytest.approx(density(draws.points))
    assert r_hat(draws.points).max() <= 1.01


def test_branches_keep_a_mode_that_has_next_to_no_weight():
    branches = tempered(two_modes(1e-6), box(2), np.random.default_rng(0), most_branches=8)
    centres = sorted(branch.walkers.points[:, 0].mean() for branch in branches)
    assert centres == pytest.approx([-1, 1], abs=0.02)


def test_the_sampler_goes_round_a_thin_ring():
    points = sampled(lambda x: -(((np.hypot(*x.T) - 1) / 0.01) ** 2) / 2, box(2)).points
    x, y = points.reshape(-1, 2).T
    assert r_hat(points).max() <= 1.01
    assert np.hypot(x, y).std() == pytest.approx(0.01, rel=0.08)
    assert stats.kstest(np.arctan2(y, x), stats.uniform(-np.pi, 2 * np.pi).cdf).statistic < 0.04


@pytest.mark.parametrize("draws", [100, 777, 1000])
def test_the_sample_has_the_size_that_was_asked_for(draws):
    points = sampled(lambda x: -(x[:, 0] ** 2) / 2, box(1), draws).points
    assert points.size == draws
    assert len(points) >= 4


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 3), st.floats(0.3, 1))
def test_stirring_keeps_a_walled_mixture_as_it_is(seed, dimensions, components, stride):
    rng, walls = np.random.default_rng(seed), box(dimensions, -1.0, 1.5)
    shapes = 0.5 * rng.standard_normal((components, dimensions, dimensions)) + np.eye(dimensions)
    groups = [rng.standard_normal((20, dimensions)) @ shape + rng.random() for shape in shapes]
    mixture = Mixture.of_groups(groups)

    def inside(points):
        return ((walls[0] < points) & (points < walls[1])).all(axis=1)

    parts = zip(mixture.centres, mixture.axes, strict=True)
    exact = [stats.multivariate_t(centre, a.T @ a, mixture.freedom) for centre, a in parts]
    exact = np.concatenate([each.rvs(40_000, rng).reshape(-1, dimensions) for each in exact])
    points, others = np.array_split(rng.permutation(exact[inside(exact)])[:8000], 2)
    start = points
    for _ in range(5):
        moved = mixture.stir(points, np.full(len(points), stride), walls, rng)
        points = np.where(inside(moved)[:, None], moved, points)
    assert np.mean(points != start) > 0.9
    for direction in [*np.eye(dimensions), np.ones(dimensions)]:
        assert stats.ks_2samp(points @ direction, others @ direction).pvalue > 1e-4


def test_the_gaussian_before_truncation_is_recovered():
    cut = stats.truncnorm([-0.5, -np.inf], [np.inf, 1], [0.5, -1], [2, 1])
    walls = np.array(cut.support())
    centre, axes = before_truncation(cut.mean(), np.diag(cut.std()), walls)
    assert centre == pytest.approx([0.5, -1], abs=0.02)
    assert np.abs(axes) == pytest.approx(np.diag([2, 1]), abs=0.02)


def test_a_mixture_has_one_component_for_a_gaussian_and_an_island_for_each_mode():
    points = np.random.default_rng(0).standard_normal((900, 5))
    assert len(Mixture.of(points).weights) == 1
    points[:, 3] = np.arange(900) % 3 + 0.01 * points[:, 3]
    islands = Mixture.of(points).islands()
    assert sorted(each.centres[0, 3] for each in islands) == pytest.approx([0, 1, 2], abs=0.01)


@pytest.mark.parametrize(("memory", "offset"), [(0, 0), (0.8, 0), (0.3, 1.0)])
def test_diagnostics_agree_with_arviz(memory, offset):
    chains = signal.lfilter([1], [1, -memory], np.random.default_rng(0).standard_normal((8, 500)))
    chains[0] += offset
    chains = np.exp(chains.round(2))  # skewed, and with ties
    assert r_hat(chains[..., None]).item() == pytest.approx(float(arviz.rhat(chains)), abs=1e-4)
    ess = effective_sample_size(chains[..., None]).item()
    assert ess == pytest.approx(float(arviz.ess(chains)), rel=0.03)
