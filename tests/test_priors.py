import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hpcal.job.parameters import PriorSettings
from hpcal.priors import Prior

CASES = [
    ({"prior": "normal", "mean": 1e9, "sd": 1e8}, stats.norm(1e9, 1e8)),
    (
        {"prior": "normal", "mean": 0.75, "sd": 0.15, "lower": 0},
        stats.truncnorm(-5, 99, 0.75, 0.15),
    ),
    ({"prior": "normal", "mean": 0, "sd": 1, "lower": 9, "upper": 11}, stats.truncnorm(9, 11)),
    ({"prior": "normal", "mean": 0, "sd": 1, "upper": -3}, stats.truncnorm(-np.inf, -3)),
    ({"prior": "uniform", "lower": -1, "upper": 3}, stats.uniform(-1, 4)),
    ({"prior": "loguniform", "lower": 1e-6, "upper": 10}, stats.loguniform(1e-6, 10)),
    ({"prior": "lognormal", "mu": 1, "sigma": 0.5, "lower": 0}, stats.lognorm(0.5, 0, np.e)),
]


def prior_of(table):
    return Prior({"x": PriorSettings(**table).marginal()})


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(CASES), st.floats(-5, 5))
def test_a_prior_maps_normal_quantiles_to_its_own_and_back(case, z):
    prior, distribution = prior_of(case[0]), case[1]
    theta = prior.from_normal(np.array([z]))
    assert theta.item() == pytest.approx(distribution.ppf(stats.norm.cdf(z)), rel=1e-7)
    assert prior.to_normal(theta).item() == pytest.approx(z, abs=1e-6)


@pytest.mark.parametrize("table", [table for table, _ in CASES])
def test_the_far_tails_are_finite_and_within_the_bounds(table):
    prior = prior_of(table)
    theta = prior.from_normal(np.array([[-40.0], [40.0]]))
    assert np.isfinite(prior.to_normal(theta)).all()
    assert table.get("lower", -np.inf) <= theta[0, 0] < theta[1, 0] <= table.get("upper", np.inf)


def test_mean_and_sd_of_a_lognormal_are_the_parameters_own():
    z = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    theta = prior_of({"prior": "lognormal", "mean": 30, "sd": 10}).from_normal(z[:, None])
    assert (theta.mean(), theta.std()) == pytest.approx((30, 10), rel=1e-3)
