"""The shipped mean state gives an ENSO, and can be built again from COADS."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest
from click.testing import CliRunner
from scipy.signal import welch

from hpcal.models.cz import coads, mean_state

COADS = Path("/usr/share/ferret-vis/data/coads_climatology.cdf")


def anomaly(engine, theta, years):
    """Niño-3.4 after 20 years of spin-up, less its mean annual cycle."""
    by_year = engine.run(theta, 36 * (20 + years))["output"].reshape(-1, 36)[20:]
    return (by_year - by_year.mean(axis=0)).ravel()


def peak_and_enso_share(series):
    frequency, power = welch(series, 36, nperseg=40 * 36, nfft=160 * 36)
    in_band = (frequency >= 1 / 8) & (frequency <= 1 / 2)
    return 1 / frequency[power.argmax()], power[in_band].sum() / power.sum()


def likeness_to_its_past(series):
    """The highest autocorrelation at a lag of 10 to 40 years: near 1 if the series repeats."""
    return max(np.corrcoef(series[lag:], series[:-lag])[0, 1] for lag in range(360, 1440, 3))


def test_july_oscillates_every_three_to_five_years(engine_for):
    series = anomaly(engine_for("july"), {}, 200)
    peak, _ = peak_and_enso_share(series)
    assert 3 < peak < 5
    assert 0.6 < series.std() < 1.4


@pytest.mark.parametrize("gam2", [0.6, 0.675, 0.75, 0.825, 0.9])
def test_july_keeps_oscillating_around_the_standard_gam2(engine_for, gam2):
    series = anomaly(engine_for("july"), {"gam2": gam2}, 200)
    assert series.reshape(10, -1).std(axis=1).min() > 0.6
    assert peak_and_enso_share(series)[1] > 0.5


def test_the_seasonal_cycle_gives_a_lasting_enso(engine_for):
    # The run is chaotic, so it differs between processors: only long statistics can be checked.
    series = anomaly(engine_for("cycle"), {}, 1000)
    peak, share = peak_and_enso_share(series)
    assert 3 < peak < 5
    assert share > 0.5
    assert 0.6 < series.std() < 1.4
    assert series.reshape(5, -1).std(axis=1).min() > 0.3


def test_the_seasonal_cycle_is_irregular_where_july_repeats(engine_for):
    assert likeness_to_its_past(anomaly(engine_for("cycle"), {}, 500)) < 0.5
    assert likeness_to_its_past(anomaly(engine_for("july"), {"gam2": 0.6}, 200)) > 0.9


def test_the_shipped_file_credits_its_source():
    with netCDF4.Dataset(mean_state.SHIPPED) as file:
        assert set(file.ncattrs()) == {"title", "source", "credit", "method"}
        assert "COADS" in file.credit


@pytest.mark.skipif(not COADS.exists(), reason=f"no {COADS}: install Debian's ferret-datasets")
def test_the_coads_command_reproduces_the_shipped_file(shipped, tmp_path):
    out = tmp_path / "state.nc"
    result = CliRunner().invoke(coads.main, [str(COADS), "--out", str(out)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    for name, months in mean_state.read(out).items():
        last_bit = np.finfo(np.float32).eps * np.abs(months).max()
        np.testing.assert_allclose(months, shipped[name], rtol=0, atol=last_bit, err_msg=name)
    with netCDF4.Dataset(out) as built, netCDF4.Dataset(mean_state.SHIPPED) as file:
        assert built.__dict__ == file.__dict__


@pytest.mark.parametrize("wrong", [mean_state.SHIPPED, Path(__file__)], ids=["netCDF", "text"])
def test_the_coads_command_refuses_another_file(tmp_path, wrong):
    result = CliRunner().invoke(coads.main, [str(wrong), "--out", str(tmp_path / "state.nc")])
    assert result.exit_code == 2
    assert "is not the COADS climatology" in result.output
    assert not list(tmp_path.iterdir())
