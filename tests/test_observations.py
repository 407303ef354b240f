import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MODELS, ROOT, STANDARD_NORMAL, calibrated, shared

from hpcal import BadInput
from hpcal.covariance import Covariance
from hpcal.job.job import load_job
from hpcal.models.cz import grid
from hpcal.observations.enso import EnsoStatistics, anomalies
from hpcal.observations.observing import observe
from hpcal.observations.summaries import WindowMeans
from hpcal.observations.target import define_target
from hpcal.tables.names import SEASONS

ANOMALY = np.random.default_rng(0).standard_normal(150).round(2)
TABLE = " YR   MON  NINO3    ANOM   NINO3.4  ANOM\n" + "".join(
    f"{1990 + (n + 2) // 12} {(n + 2) % 12 + 1:3}   25.00    0.10   {27 + x:.2f} {x:7.2f}\n"
    for n, x in enumerate(ANOMALY)
)


def target_of(observations, summary=None, model=None):
    job = load_job(
        {
            "model": model or {"builtin": "cz"},
            "observations": observations,
            "summary": summary or {"kind": "enso_statistics"},
        }
    )
    return define_target(job.model, job.observations, job.summary)


def test_the_ersst_record_is_the_observed_jobs():
    path = shared("observations", "ersst5.nino.mth.91-20.ascii")
    from_file = target_of({"file": path, "column": "NINO3.4", "end": "1999-12"})
    job = tomllib.loads((ROOT / "jobs" / "cz-observed.toml").read_text())
    written = target_of(job["observations"])
    expected, actual = observe(from_file, 0, None), observe(written, 0, None)
    assert (actual.names, written.model) == (expected.names, from_file.model)
    assert actual.values == pytest.approx(expected.values, abs=5e-5)
    assert not expected.noise.values.any()


def test_the_statistics_of_a_sine_are_known():
    months = np.arange(4800)
    values = EnsoStatistics(0)(2 * np.sin(months * np.pi / 24))
    found = dict(zip(EnsoStatistics.names, values, strict=True))
    for name, value in found.items():
        if name.startswith("variance"):
            assert value == pytest.approx(2, abs=0.01)
        elif name.startswith("autocorrelation"):
            assert value == pytest.approx(np.cos(int(name.split("_")[1]) * np.pi / 24), abs=0.01)
        else:
            assert value == pytest.approx(float(name == "power_3_to_5_years"), abs=0.01)


@pytest.mark.parametrize("first", [0, 5, 11])
def test_winter_is_december_to_february_whenever_the_record_starts(first):
    calendar = (first + np.arange(1200)) % 12
    series = np.random.default_rng(0).standard_normal(1200) * np.isin(calendar, [11, 0, 1])
    assert EnsoStatistics(first)(series)[:4] == pytest.approx([1, 0, 0, 0], abs=0.2)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 10**6), st.integers(120, 400), st.integers(0, 11))
def test_anomalies_are_the_residual_of_monthly_means_and_a_trend(seed, count, first):
    rng, calendar = np.random.default_rng(seed), (first + np.arange(count)) % 12
    design = np.c_[np.eye(12)[calendar], np.arange(count)]
    series = rng.standard_normal(count)
    expected = series - design @ np.linalg.lstsq(design, series)[0]
    assert anomalies(
        series + design @ rng.uniform(0, 30, 13), first + np.arange(count)
    ) == pytest.approx(expected)


def test_the_model_is_averaged_to_the_records_months_after_its_spin_up(tmp_path):
    (tmp_path / "table.txt").write_text(TABLE)
    target = target_of({"file": tmp_path / "table.txt", "column": "NINO3.4"})
    times = grid.months_at(np.arange(1, target.model.steps + 1))
    assert target.comparison.series(times) == pytest.approx(240 + 2.5 + np.arange(150))
    like_the_record = np.r_[np.zeros(242), ANOMALY][times.astype(int)]
    assert target.comparison(like_the_record) == pytest.approx(observe(target, 0, None).values)


def test_some_statistics_can_be_given_in_any_order():
    given = {"skewness": 0.3, "variance_djf": 1.0}
    target = target_of({"statistics": given, "start": "1950-01", "end": "1979-12"})
    output = np.random.default_rng(0).standard_normal(target.model.steps)
    everything = EnsoStatistics(0)(target.comparison.series(output))
    assert target.comparison(output).tolist() == everything[[4, 0]].tolist()
    with pytest.raises(BadInput, match="did you mean 'skewness'"):
        target_of({"statistics": {"skew": 0}, "start": "1950-01", "end": "1979-12"})


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 30), st.integers(1, 12), st.booleans())
def test_noise_passes_through_window_means_exactly(count, window, is_diagonal):
    root = np.random.default_rng(count).standard_normal((count, count))
    noise = np.diag(root[0] ** 2) if is_diagonal else root @ root.T
    matrix = (np.arange(count) // window == np.arange(-(-count // window))[:, None]) * 1.0
    matrix /= matrix.sum(axis=1, keepdims=True)
    assert WindowMeans(window)(root[0]) == pytest.approx(matrix @ root[0])
    after = WindowMeans(window).noise(Covariance(np.diagonal(noise) if is_diagonal else noise))
    assert after.projected(np.eye(len(matrix))) == pytest.approx(matrix @ noise @ matrix.T)


def test_noise_passes_through_any_summary_with_its_bias():
    target = target_of(
        {"values": [2.0] * 50, "noise_sd": 0.5},
        {"python": f"{MODELS}:mean_and_power"},
        {"python": f"{MODELS}:identity"},
    )
    observed = observe(target, 0, None)
    assert observed.values == pytest.approx([2, 4 - 0.25], abs=0.005)
    expected = np.array([[1, 4], [4, 16 + 2 * 0.25]]) * 0.25 / 50
    assert observed.noise.values == pytest.approx(expected, rel=0.1)


def test_cz_is_compared_only_with_statistics_of_its_own_region(tmp_path):
    (table := tmp_path / "table.txt").write_text(TABLE)
    with pytest.raises(BadInput, match="cannot be compared with NINO3"):
        target_of({"file": table, "column": "NINO3"})
    with pytest.raises(BadInput, match="compare statistics"):
        target_of({"file": table, "column": "NINO3.4"}, {"kind": "window_means", "window": 3})


def with_gaps(tmp_path, gaps, offset=0, text=None):
    values = np.where(np.isin(np.arange(150), gaps), -99.99, ANOMALY + offset)
    rows = (f"{1990 + n // 12}-{n % 12 + 1:02},{x:.2f}" for n, x in enumerate(values))
    (tmp_path / "gaps.csv").write_text("\n".join(["date,sst", *rows]))
    return {"file": tmp_path / "gaps.csv"}


OWN_MODEL = {"python": f"{MODELS}:identity"}
SUMMARIES = [
    {"kind": "learned"},
    {"kind": "window_means", "window": 4},
    {"kind": "enso_statistics"},
    {"python": f"{MODELS}:mean_and_power"},
]


@pytest.mark.parametrize("summary", SUMMARIES, ids=lambda summary: str(summary)[-12:])
def test_what_the_model_gives_in_a_gap_does_not_count(tmp_path, summary):
    gaps = [3, 8, 9, 10, 11, 77]
    target = target_of(with_gaps(tmp_path, gaps), summary, OWN_MODEL)
    output, observed = ANOMALY.copy(), observe(target, 0, None)
    output[gaps] = 1e6
    assert target.comparison(output) == pytest.approx(observed.values)
    assert np.flatnonzero(np.isnan(observed.series)).tolist() == gaps


def test_windows_keep_their_months_and_their_noise_around_gaps(tmp_path):
    observations = with_gaps(tmp_path, [1, 4, 5, 6, 7]) | {"noise_sd": [*range(1, 151)]}
    observed = observe(target_of(observations, SUMMARIES[1], OWN_MODEL), 0, None)
    assert observed.names[:2] == ["window[0]", "window[2]"]
    assert observed.values[:2] == pytest.approx([ANOMALY[[0, 2, 3]].mean(), ANOMALY[8:12].mean()])
    assert observed.noise.variances[:2] == pytest.approx([26 / 9, (81 + 100 + 121 + 144) / 16])


def test_gaps_keep_the_seasons_and_the_lags_in_place():
    months = np.arange(4800)
    present = np.random.default_rng(0).random(4800) > 0.02
    series = np.sin(months * np.pi / 24) * (1 + (months % 12 < 2))
    whole = EnsoStatistics(0)(series)
    assert EnsoStatistics(0, present)(series[present]) == pytest.approx(whole, abs=0.04)


def test_absolute_temperatures_become_anomalies_for_cz_and_on_request(tmp_path):
    cycle, summary = 27 + np.round(np.sin(np.arange(150) * np.pi / 6), 2), SUMMARIES[3]
    means = np.array([ANOMALY[month::12].mean() for month in range(12)])
    expected, record = ANOMALY - means[np.arange(150) % 12], with_gaps(tmp_path, [], cycle)
    assert observe(target_of(record, summary), 0, None).series == pytest.approx(expected)
    assert observe(target_of(record, summary, OWN_MODEL), 0, None).series.mean() > 26
    target = target_of(record | {"anomalies": True}, summary, OWN_MODEL)
    assert observe(target, 0, None).series == pytest.approx(expected)
    assert target.comparison.series(ANOMALY + 273) == pytest.approx(expected)


def test_the_model_is_smoothed_like_a_record_of_seasons(tmp_path):
    (path := tmp_path / "oni.txt").write_text(
        "SEAS YR ANOM\n" + "".join(f"{SEASONS[n % 12]} {1950 + n // 12} 0.1\n" for n in range(36))
    )
    output = np.arange(36.0) ** 2
    series = target_of({"file": path}, SUMMARIES[0], OWN_MODEL).comparison.series(output)
    assert series[:3] == pytest.approx([1 / 2, 5 / 3, 14 / 3])
    unsmoothed = target_of({"file": path, "running_mean": 1}, SUMMARIES[0], OWN_MODEL)
    assert unsmoothed.comparison.series(output).tolist() == output.tolist()


@pytest.mark.parametrize(("window", "first_year"), [(1, 2.0), (5, 0.1), (3, 2.0)])
def test_noise_passes_through_the_anomalies_into_the_exact_posterior(tmp_path, window, first_year):
    pattern, sds = np.sin(np.arange(60) / 3), np.where(np.arange(60) < 12, first_year, 0.1)
    values = 27 + pattern + sds * np.random.default_rng(0).standard_normal(60)
    (tmp_path / "model.py").write_text(
        f"run = lambda t, _: [t['a'] * x for x in {pattern.tolist()}]"
    )
    job = {
        "model": {"python": f"{tmp_path}/model.py:run"},
        "parameters": {"a": STANDARD_NORMAL},
        "observations": {"values": values, "noise_sd": sds, "anomalies": True},
        "summary": {"kind": "window_means", "window": window},
        "method": {"name": "uki"},
    }
    calendar = np.eye(12)[np.arange(60) % 12]
    linear = WindowMeans(window)(np.eye(60) - calendar @ calendar.T / 5).T
    weighted = np.linalg.pinv(linear * sds**2 @ linear.T, 1e-10) @ linear @ pattern
    variance = 1 / (1 + weighted @ linear @ pattern)
    result = calibrated(job, tmp_path)
    found, sd = result.parameters["a"], np.sqrt(variance)
    assert result.verdict != "misfit"
    assert (found["mean"], found["sd"]) == pytest.approx(
        (variance * weighted @ linear @ values, sd), abs=0.05 * sd
    )
