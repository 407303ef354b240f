"""What the figures show, read back from their artists."""

import json

import numpy as np
import pytest
from closed_forms import cubic_job
from scipy.stats import norm
from support import STANDARD_NORMAL, calibrated, python_job, run_command

import hpcal
from hpcal.analysis.enso import events
from hpcal.figures.density import Scale
from hpcal.figures.enso import power


def line(axes, label):
    return next(each for each in axes.lines if each.get_label() == label).get_data()


def test_a_marginal_has_the_posterior_the_prior_the_truth_and_the_units(decay):
    axes = hpcal.figure(decay, "marginals", parameters=["<b>x</b>"]).axes[0]
    (x, density), row = line(axes, "posterior"), hpcal.summary(decay).parameters["<b>x</b>"]
    assert np.trapezoid(x * density, x) == pytest.approx(row["mean"], 0.005)
    assert line(axes, "prior")[1] == pytest.approx(norm.pdf(x, 1, 1), 1e-4)
    assert (line(axes, "truth")[0][0], axes.get_xlabel()) == (1.2, "<b>x</b> (<i>$m$)")


def test_a_density_keeps_narrow_modes_and_walls():
    rng = np.random.default_rng(0)
    modes, flat = rng.normal(rng.choice([0, 5], 4000), 0.05), rng.random(4000)
    assert Scale(-1, 6, False).density(modes).max() == pytest.approx(norm.pdf(0, 0, 0.05) / 2, 0.15)
    assert Scale(0, 1, False).density(flat) == pytest.approx(1, 0.12)


def test_the_emulator_of_a_linear_model_is_shown_to_be_exact(cubic):
    for axes in hpcal.figure(cubic, "emulator").axes[:-1]:
        simulated, predicted = line(axes, "held-out run")
        assert predicted == pytest.approx(simulated)
        assert min(abs(simulated.mean() - x) for x in cubic_job()["observations"]["values"]) < 0.2


def test_an_event_lasts_more_than_six_months_in_the_five_month_mean():
    series = np.zeros(100)
    series[10:16] = series[30:37] = 0.7  # three of five months lift the mean over 0.4
    series[50:70] = -0.41
    series[80:95] = 0.39
    assert events(series, 1) == {"El Niño": [slice(30, 37)], "La Niña": [slice(52, 68)]}


def test_the_spectrum_has_the_period_and_the_variance():
    periods, density = power(2 * np.sin(2 * np.pi * np.arange(3600) / 36 / 4), 36)
    assert periods[density.argmax()] == pytest.approx(4, 0.02)
    assert -np.trapezoid(density, np.log(periods)) == pytest.approx(2, 0.02)


def test_each_format_is_written_without_a_display(cubic, tmp_path):
    for suffix, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        assert (
            hpcal.plot(cubic, "misfit", format=suffix)
            .files["misfit"]
            .read_bytes()
            .startswith(start)
        )
    words = "plot", cubic, "Workers", "--out", tmp_path / "one.pdf", "--json"
    result = json.loads(run_command(*words, env={"MPLBACKEND": "TkAgg", "DISPLAY": ""}).stdout)
    assert result["files"] == {"workers": str(tmp_path / "one.pdf")}


def test_each_command_works_on_an_interrupted_run_or_says_what_is_missing(interrupted, tmp_path):
    run, missing = (
        interrupted.run,
        "has no posterior yet: its state is interrupted, after 50 of 100",
    )
    report = hpcal.report(run)
    assert report.figures == ["paths", "misfit", "workers"]
    assert missing in report.missing["marginals"]
    assert missing in report.file.read_text()
    assert len(line(hpcal.figure(run, "misfit").axes[0], "median")[0]) == 3
    for command in hpcal.summary, hpcal.predict, hpcal.check:
        with pytest.raises(hpcal.HpcalError, match=f"{missing}.*resume"):
            command(run)
    with pytest.raises(hpcal.HpcalError, match=missing):
        hpcal.export(run, tmp_path / "draws.csv")


def test_a_misfit_is_on_the_figure_and_no_interval_is(tmp_path):
    bounded = {"x": {"prior": "uniform", "lower": 0, "upper": 1}}
    calibrated(python_job("identity", bounded, {"values": [3.0], "noise_sd": 0.1}), tmp_path)
    figure = hpcal.figure(tmp_path / "run", "marginals")
    assert figure.get_suptitle().startswith("MISFIT")
    assert not figure.axes[0].collections
    text = run_command("export", tmp_path / "run", "--out", tmp_path / "best.toml").stdout
    assert text.startswith("Verdict: MISFIT")
    assert (tmp_path / "best.toml").read_text().startswith("# Verdict: MISFIT")


def test_a_damaged_batch_costs_only_its_figures(cubic):
    with (cubic / "batches/00001.h5").open("r+b") as file:
        file.seek(3000)
        file.write(b"\xff" * 50)
    plots = hpcal.plot(cubic, ["misfit", "marginals"])
    assert [*plots.files] == ["marginals"]
    assert "00001.h5 is damaged" in plots.missing["misfit"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": "pair"}, "did you mean 'pairs'"),
        ({"format": "jpg"}, "png, pdf or svg"),
        ({"out": "all.png"}, "can hold one figure"),
        ({"parameters": ["aa"]}, "did you mean 'a'"),
        ({"kinds": "training"}, "only the neural methods"),
    ],
)
def test_a_bad_request_names_its_fault(cubic, options, message):
    with pytest.raises(hpcal.HpcalError, match=message):
        hpcal.plot(cubic, **options)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning:matplotlib", "error::RuntimeWarning:hpcal")
@pytest.mark.parametrize(
    ("size", "method", "own"),
    [
        (1, {"name": "boed", "simulations": 12}, {"designs", "emulator"}),
        (6, {"name": "snpe", "simulations": 400, "rounds": 2}, {"training", "pairs"}),
        (30, {"name": "ces"}, {"emulator", "pairs"}),
        (2, {"name": "abc", "simulations": 1000}, {"pairs"}),
    ],
)
def test_every_figure_is_drawn_within_its_page(tmp_path, size, method, own):
    priors = {f"parameter_{n}": STANDARD_NORMAL for n in range(size)}
    job = python_job("identity", priors, {"truth": dict.fromkeys(priors, 0.5), "noise_sd": 0.1})
    run = calibrated(job | {"method": method}, tmp_path).status.run
    hpcal.check(run, trials=2, progress=False)
    for kind in {
        "marginals",
        "predictive",
        "ranks",
        "coverage",
        "paths",
        "misfit",
        "workers",
    } | own:
        (figure := hpcal.figure(run, kind)).draw_without_rendering()
        drawn, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.02)
        assert page.contains(*drawn.min), kind
        assert page.contains(*drawn.max), kind


def test_one_output_has_a_band_whatever_the_parameter_is_called(tmp_path):
    job = python_job("identity", {"series": STANDARD_NORMAL}, {"values": [1.0], "noise_sd": 0.1})
    calibrated(job, tmp_path)
    hpcal.predict(tmp_path / "run", draws=20, progress=False)
    x, median = line(hpcal.figure(tmp_path / "run", "predictive").axes[0], "median")
    assert x[0] < 0 < x[1]
    assert median == pytest.approx(1, abs=0.1)
