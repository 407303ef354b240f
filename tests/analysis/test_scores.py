"""The statistics of `check` and `compare`, on samples whose faults are known."""

import numpy as np
import pytest
from closed_forms import linear_posterior
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from user_models import CUBIC

import hpcal
from hpcal.covariance import Covariance
from hpcal.methods import Observed
from hpcal.scores.distances import c2st, histogram_scores, scores_by_chance
from hpcal.scores.predictive import check_predictions
from hpcal.scores.ranks import JOINT

pytestmark = pytest.mark.usefixtures("one_thread")


def polynomial_trials(trials, seed, shift=0.0, width=1.0, is_correlated=True):
    rng = np.random.default_rng(seed)
    truths = rng.standard_normal((trials, 4))
    values = truths @ CUBIC.T + 0.1 * rng.standard_normal((trials, 5))
    means, covariance = linear_posterior(CUBIC, values.T, 0.01 * np.eye(5))
    sds = np.diag(covariance) ** 0.5
    root = np.linalg.cholesky(covariance) if is_correlated else np.diag(sds)
    draws = means.T + shift * sds + width * rng.standard_normal((200, trials, 4)) @ root.T
    return dict(zip("abcd", truths.T, strict=True)), dict(zip("abcd", draws.T, strict=True))


@pytest.mark.parametrize("trials", [50, 200])
@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ({}, []),
        ({"shift": 1}, ["shifted up"]),
        ({"shift": -1}, ["shifted down"]),
        ({"width": 0.5}, ["too narrow"]),
        ({"width": 2}, ["too wide"]),
    ],
)
def test_the_polynomials_exact_posterior_passes_and_a_wrong_one_is_named(trials, change, faults):
    checks = [hpcal.check_draws(*polynomial_trials(trials, seed, **change)) for seed in range(10)]
    # One check in a hundred raises a false alarm.
    assert sum([*check.faults] == faults for check in checks) >= 9
    assert sum(check.verdict == ("failed" if faults else "passed") for check in checks) >= 9


def test_the_fault_is_laid_at_the_right_parameter():
    check = hpcal.check_draws(*polynomial_trials(400, 0, shift=np.array([0, 1, 0, 0])))
    assert check.faults == {"shifted up": ["b"]}
    assert check.table["b"]["shift"] == pytest.approx(1, abs=0.15)
    assert check.table["a"]["coverage"] == pytest.approx(0.9, abs=0.05)


def test_right_marginals_without_their_correlation_fail_together():
    check = hpcal.check_draws(*polynomial_trials(500, 0, is_correlated=False))
    assert [*check.faults.values()] == [[JOINT]]


def test_too_few_trials_give_no_verdict_however_bad():
    check = hpcal.check_draws(*polynomial_trials(49, 0, shift=5))
    assert (check.verdict, check.faults) == ("not checked", {})


def test_a_posterior_far_off_is_shifted_and_not_too_wide():
    assert [*hpcal.check_draws(*polynomial_trials(60, 0, shift=20)).faults] == ["shifted up"]


def test_a_constant_quantity_passes():
    truths, draws = polynomial_trials(100, 0)
    check = hpcal.check_draws(
        truths | {"k": np.full(100, 7)}, draws | {"k": np.full((100, 200), 7)}
    )
    assert check.verdict == "passed"


@pytest.mark.parametrize(
    "draws", [{"b": np.ones((3, 30))}, {"a": np.ones((4, 30))}, {"a": np.ones((3, 2))}]
)
def test_draws_of_the_wrong_shape_are_refused(draws):
    with pytest.raises(hpcal.BadInput):
        hpcal.check_draws({"a": np.ones(3)}, draws)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.floats(-6, 6), st.floats(-100, 100))
def test_ranks_do_not_depend_on_a_parameters_units(power, offset):
    truths, draws = polynomial_trials(5, 0)
    moved = [each | {"a": (each["a"] + offset) * 10**power} for each in (truths, draws)]
    before, after = (hpcal.check_draws(*each).ranks for each in ((truths, draws), moved))
    assert np.array_equal(before.marginal, after.marginal)
    assert np.array_equal(before.tarp, after.tarp)


@pytest.mark.parametrize("runs", [20, 200])
def test_the_predictive_check_rarely_raises_a_false_alarm_and_names_a_wrong_output(runs):
    rng, names = np.random.default_rng(runs), [f"y{n}" for n in range(30)]

    def checked(offset):
        truth, *summaries = rng.standard_normal((runs + 1, 1)) + rng.standard_normal((runs + 1, 30))
        values = truth + 0.1 * rng.standard_normal(30) + offset * (np.arange(30) == 7)
        observed = Observed(names, values, Covariance(np.full(30, 0.01)), np.empty(0))
        return check_predictions(observed, np.array(summaries), rng)

    assert np.mean([checked(0).verdict == "failed" for _ in range(500)]) < 0.02
    assert checked(15).outputs_at_fault[0]["name"] == "y7"


def test_distances_match_their_closed_forms():
    rng = np.random.default_rng(0)
    first, second = rng.standard_normal((2, 100_000, 1)) + np.array([0, 1])[:, None, None]
    x = np.linspace(-8, 9, 2001)
    p, q = norm.pdf(x), norm.pdf(x - 1)
    js = np.sqrt(np.trapezoid(p * np.log2(2 * p / (p + q)), x))
    assert histogram_scores(first, second).ravel() == pytest.approx(
        [js, 2 * norm.cdf(-0.5)], abs=0.01
    )
    assert c2st(first, second, rng) == pytest.approx(norm.cdf(0.5), abs=0.02)


def test_repeated_draws_do_not_pass_for_a_difference():
    rng = np.random.default_rng(0)
    first, second = rng.standard_normal((2000, 3)), rng.standard_normal((200, 3)).repeat(10, axis=0)
    assert c2st(first, second, rng) < 0.56
    found = histogram_scores(first, second).mean(axis=1)
    assert found == pytest.approx(scores_by_chance(first, second, rng), 0.15)


def test_a_freak_run_or_rare_counts_excuse_no_misfit():
    rng = np.random.default_rng(0)
    summaries = np.c_[np.zeros(200), rng.poisson(0.02, (200, 10))]
    summaries[0, 0] = 1000
    noise = Covariance(np.r_[0.01, np.zeros(10)])
    observed = Observed([*"abcdefghijk"], np.r_[3, np.zeros(10)], noise, np.empty(0))
    assert [x["name"] for x in check_predictions(observed, summaries, rng).outputs_at_fault] == [
        "a"
    ]


def test_a_stray_draw_does_not_make_samples_alike():
    first, second = np.random.default_rng(0).standard_normal((2, 4000, 1))
    second[0] = -999
    assert histogram_scores(first, second + 8)[0] > 0.98
