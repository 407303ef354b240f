import re
import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MODELS, ROOT, shared

from hpcal import BadInput
from hpcal.covariance import Covariance
from hpcal.job.job import load_job
from hpcal.models.cz import grid
from hpcal.observations.enso import EnsoStatistics, anomalies
from hpcal.observations.records import Period, read_cpc_table
from hpcal.observations.summaries import WindowMeans
from hpcal.observations.target import define_target, observe

ANOMALY = np.random.default_rng(0).standard_normal(150).round(2)
TABLE = " YR   MON  NINO3    ANOM   NINO3.4  ANOM\n" + "".join(
    f"{1990 + (n + 2) // 12} {(n + 2) % 12 + 1:3}   25.00    0.10   {27 + x:.2f} {x:7.2f}\n"
    for n, x in enumerate(ANOMALY)
)
MARCH_1990 = 1990 * 12 + 2


def separated(text, separator):
    return re.sub(r"(?<=\S) +", separator, text).replace(" ", "")


def read(tmp_path, text, column="NINO3.4", start=None, end=None):
    (tmp_path / "table.txt").write_bytes(text.encode())
    return read_cpc_table(tmp_path / "table.txt", column, start, end)


def target_of(observations, summary=None, model=None):
    job = load_job(
        {
            "model": model or {"builtin": "cz"},
            "observations": observations,
            "summary": summary or {"kind": "enso_statistics"},
        }
    )
    return define_target(job.model, job.observations, job.summary)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Niño indices, 1990 on\n\n" + TABLE.replace("\n", "\n\n") + "Source: a test\n",
        TABLE.lower().replace("yr", "Year").replace("mon", "Month"),
        separated(TABLE, ",") + ",,,,,\n",
        separated(TABLE, "\t"),
        separated(TABLE, ",").replace("\n", ",,\n") + "2002,9,25.00,0.10,,\n",
        re.sub(r"(?<=\d)\.(?=\d\d)", ",", separated(TABLE, ";")),
        re.sub(r"[^,\n]+", r'"\g<0>"', separated(TABLE, ",")),
        "".join([TABLE.splitlines(True)[0], *TABLE.splitlines(True)[:0:-1]]),
        TABLE + "2002   9  -99.99  -99.99  -99.99  -99.99\n",
    ],
    ids=lambda text: ascii(text[:14]),
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    period, values = read(tmp_path, text)
    assert period == Period(MARCH_1990, 150)
    assert values.tolist() == ANOMALY.tolist()


def test_columns_and_periods_can_be_chosen(tmp_path):
    period, values = read(tmp_path, TABLE, "Niño 3.4 total", MARCH_1990 + 10, MARCH_1990 + 12)
    assert period == Period(1991 * 12, 3)
    assert values == pytest.approx(27 + ANOMALY[10:13])


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        (TABLE, None, "NINO3, NINO3 total, NINO3.4"),
        (TABLE, "NINO3.5", "did you mean 'NINO3.4'"),
        (TABLE, "ANOM", "no column 'ANOM'"),
        ("1 2 3\n", "NINO3", "starts with YR and MON"),
        (re.sub(r"1991   5.*\n", "", TABLE), "NINO3", "no value for 1991-05"),
        (re.sub(r"(1991   5.*)0\.10", r"\1-99.9", TABLE), "NINO3", "no value for 1991-05"),
        (TABLE.replace("1991   5", "1991   4"), "NINO3", "line 16: 1991-04 comes twice"),
        (TABLE.replace("1991   5", "1991  13"), "NINO3", "line 16: 1991 13 is not a year"),
        (TABLE.replace("1991   5   25.00", "1991   5"), "NINO3", "line 16: 5 values under 6"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, text, column, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text, column)


def test_the_ersst_record_has_its_published_values_and_is_the_observed_jobs():
    path = shared("observations", "ersst5.nino.mth.91-20.ascii")
    period, values = read_cpc_table(path, "NINO3.4", None, None)
    assert period == Period(1950 * 12, 71 * 12 + 9)
    assert values[47 * 12 + 11] == 2.29
    years = values[32 * 12 : 71 * 12].reshape(-1, 12)
    assert np.std(years - years.mean(axis=0)) == pytest.approx(0.901, abs=0.002)

    from_file = target_of({"file": path, "column": "NINO3.4"})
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
    assert anomalies(series + design @ rng.uniform(0, 30, 13), calendar) == pytest.approx(expected)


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
