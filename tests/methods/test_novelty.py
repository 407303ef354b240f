"""An observation unlike anything simulated is reported, and a sound one is not."""

import numpy as np
import pytest
from scipy.stats import binom
from threadpoolctl import threadpool_limits

from hpcal.covariance import Covariance
from hpcal.methods import Observed
from hpcal.methods.novelty import Novelty

SD = 0.1


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def linear(rng, count, outputs=36):
    waves = np.cos(np.outer(np.arange(4), np.linspace(0, np.pi, outputs)))
    return rng.standard_normal((count, 4)) @ waves


def heavy_tailed(rng, count):
    return linear(rng, count, 8) * np.exp(rng.standard_normal((count, 1))) + rng.standard_t(
        2, (count, 8)
    )


def chaotic(rng, count):
    rate, series = rng.uniform(2.8, 4, count), [rng.uniform(0.1, 0.9, count)]
    for _ in range(60):
        series.append(rate * series[-1] * (1 - series[-1]))
    return np.transpose(series[-12:])


def ring(rng, count):
    angle = rng.uniform(0, 2 * np.pi, count)
    return 10 * np.c_[np.cos(angle), np.sin(angle)]


def judge(summaries, noise, rng):
    if not isinstance(noise, Covariance):
        noise = Covariance(np.full(summaries.shape[1], noise**2))
    novelty, names = Novelty.of(noise, summaries, rng), [*map(str, range(summaries.shape[1]))]
    return lambda values: novelty.check(Observed(names, np.array(values), noise, np.empty(0)))


def names_at_fault(fit):
    assert fit.failed
    assert fit.misfit > fit.threshold
    return [output["name"] for output in fit.at_fault]


@pytest.mark.parametrize("runs", [30, 500])
@pytest.mark.parametrize(
    ("model", "sd"), [(linear, SD), (heavy_tailed, 1e-6), (chaotic, 0.01), (ring, SD)]
)
def test_false_alarms_are_rarer_than_one_in_500(model, sd, runs):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(20):
        check = judge(model(rng, runs), sd, rng)
        fits = map(check, rng.normal(model(rng, 75), sd))
        alarms += sum(fit.failed or fit.is_doubtful for fit in fits)
    assert alarms <= binom.ppf(0.999, 1500, 1 / 500)


@pytest.mark.parametrize(("runs", "outputs"), [(30, 36), (3000, 36), (60, 5000)])
def test_an_output_that_is_ten_sds_off_is_named(runs, outputs):
    rng = np.random.default_rng(0)
    check, truth = judge(linear(rng, runs, outputs), SD, rng), linear(rng, 1, outputs)[0]
    values = rng.normal(truth, SD)
    assert not check(values).failed
    for sds in 10, 1e4:
        values[7] = truth[7] + sds * SD
        assert names_at_fault(fit := check(values)) == ["7"]
        assert fit.at_fault[0]["model"] == pytest.approx(truth[7], abs=2 * SD)
        assert fit.at_fault[0]["sds_off"] == pytest.approx(-sds, rel=0.2)


def test_correlated_noise_forbids_what_independent_noise_allows():
    rng = np.random.default_rng(0)
    summaries, shared = linear(rng, 300), Covariance(SD**2 * (0.999 + 0.001 * np.eye(36)))
    values = summaries[0] + SD * np.eye(36)[7]
    assert not judge(summaries, SD, rng)(values).failed
    assert names_at_fault(judge(summaries, shared, rng)(values)) == ["7"]


@pytest.mark.parametrize("sd", [0, SD])
def test_a_contradicted_constant_shows_among_heavy_tails(sd):
    rng = np.random.default_rng(0)
    check = judge(np.c_[heavy_tailed(rng, 500), np.full(500, 0.7)], sd, rng)
    assert not check([*np.zeros(8), 0.7]).failed
    assert names_at_fault(check([*np.zeros(8), 1.7])) == ["8"]


def test_the_middle_of_a_ring_and_a_value_past_the_range_are_reported():
    rng = np.random.default_rng(0)
    assert names_at_fault(judge(ring(rng, 500), SD, rng)([0.0, 0.0]))
    check = judge(rng.random((500, 1)), 0.01, rng)
    assert not check([1.01]).failed
    assert names_at_fault(check([1.2])) == ["0"]


def test_units_offsets_and_a_freak_run_change_nothing():
    summaries, units = linear(np.random.default_rng(0), 300), np.logspace(-9, 0, 36)
    values, offset = summaries[0] + np.eye(36)[7], 1e9 * np.eye(36)[-1]
    plain = judge(summaries, SD, np.random.default_rng(1))(values)
    noise, moved = Covariance((SD * units) ** 2), summaries * units + offset
    fit = judge(moved, noise, np.random.default_rng(1))(values * units + offset)
    assert (fit.misfit, fit.threshold) == pytest.approx((plain.misfit, plain.threshold), rel=1e-3)
    summaries[1] = 1e12
    assert names_at_fault(judge(summaries, SD, np.random.default_rng(1))(values)) == ["7"]


def test_an_observation_among_the_freak_runs_is_only_doubtful():
    rng = np.random.default_rng(0)
    summaries = linear(rng, 300)
    summaries[:6] += 1e12
    fit = judge(summaries, SD, rng)(summaries[0])
    assert (fit.failed, fit.is_doubtful) == (False, True)


def test_a_few_runs_judge_nothing():
    rng = np.random.default_rng(0)
    fit = judge(linear(rng, 5), SD, rng)(np.full(36, 100.0))
    assert (fit.failed, fit.is_measured) == (False, False)
