import bz2
import csv
import tomllib

import f90nml
import numpy as np
import pandas as pd
import pytest
import xarray
from closed_forms import CUBIC_VALUES, cubic_job, linear_posterior
from support import calibrated, draws_of, run_command, shared
from user_models import CUBIC

import hpcal
from hpcal.tables.samples import read_sample

SAMPLE = np.random.default_rng(0).standard_normal((60, 2)).round(4)


def exported(run, name, what=None):
    return hpcal.export(run, run.parent / name, what).file


def test_draws_come_back_exactly(cubic):
    summary = hpcal.summary(cubic)
    table = pd.read_csv(exported(cubic, "draws.csv"))
    assert np.array_equal(table[[*"abcd"]], draws_of(summary))
    data = xarray.load_dataset(exported(cubic, "draws.nc"))
    assert np.array_equal(data["c"], summary.draws["c"])
    assert data.verdict == "ok"


def test_simulations_come_with_their_failures_and_text_stays_text(decay):
    status, path = hpcal.status(decay), exported(decay, "runs.csv", "simulations")
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header[3:5] == ["<b>x</b>", "'=1+1"]
    assert (len(rows), sum(bool(row[2]) for row in rows)) == (status.simulations, status.failed)
    assert status.failed
    assert not any(row[2].startswith("=") for row in rows)
    table, data = pd.read_csv(path), xarray.load_dataset(exported(decay, "runs.nc", "simulations"))
    sound = table[table["failure"].isna()]
    assert np.allclose(sound["output[2]"], sound["<b>x</b>"] * np.exp(-2 * sound["'=1+1"]))
    np.testing.assert_allclose(data["output"][:, 2], table["output[2]"])
    assert [*data["failure"].values] == [row[2] for row in rows]


def test_an_interrupted_run_gives_every_stored_run_and_is_left_alone(interrupted):
    def contents():
        return {path: path.read_bytes() for path in interrupted.run.rglob("*") if path.is_file()}

    before, table = contents(), pd.read_csv(exported(interrupted.run, "runs.csv", "simulations"))
    assert table["x"].tolist() == pytest.approx([*map(float, interrupted.finished[-50:])])
    data = xarray.load_dataset(exported(interrupted.run, "runs.nc", "simulations"))
    assert np.allclose(data["output"][:, 1], table["x"] ** 3)
    assert contents() == before


def test_the_best_parameters_go_to_toml_and_to_a_namelist(cubic, decay):
    assert tomllib.loads(exported(decay, "best.toml").read_text()) == hpcal.summary(decay).best
    assert f90nml.read(exported(cubic, "best.nml"))["parameters"] == hpcal.summary(cubic).best
    with pytest.raises(hpcal.BadInput, match="no name in Fortran"):
        exported(decay, "other.nml")
    assert not (decay.parent / "other.nml").exists()


@pytest.mark.slow
def test_a_program_gets_its_own_namelist_back_and_can_be_run_again(tmp_path):
    hpcal.init("command", tmp_path)
    summary = hpcal.calibrate(tmp_path / "hpcal.toml", progress=False)
    paths = tmp_path / "example.nml", exported(summary.status.run, "best.nml")
    (group, before), (same, after) = (next(iter(f90nml.read(path).items())) for path in paths)
    assert (same, dict(after)) == (group, dict(before) | summary.best)
    check = hpcal.check(summary.status.run, trials=1, draws=20, progress=False)
    assert (check.calibration.trials, check.predictive.verdict) == (1, "passed")


@pytest.mark.parametrize(
    ("name", "what", "message"),
    [
        ("mine.toml", None, "exists"),
        ("draws.xlsx", None, "should end in"),
        ("draws.toml", "draws", r"go into \.csv or \.nc"),
        ("draws.csv", "drawz", "did you mean 'draws'"),
        ("cubic.run/posterior.nc", None, "own files"),
    ],
)
def test_a_bad_export_is_refused_and_overwrites_nothing(cubic, name, what, message):
    (cubic.parent / "mine.toml").write_text("mine")
    with pytest.raises(hpcal.BadInput, match=message):
        exported(cubic, name, what)
    assert (cubic.parent / "mine.toml").read_text() == "mine"


def test_runs_are_scored_against_an_exact_sample(cubic, tmp_path):
    mean, covariance = linear_posterior(CUBIC, CUBIC_VALUES, 0.01 * np.eye(5))
    exact = np.random.default_rng(0).multivariate_normal(mean, covariance, 2000)
    pd.DataFrame(exact[:, ::-1], columns=[*"dcba"]).to_csv(reference := tmp_path / "exact.csv")
    calibrated(cubic_job() | {"method": {"name": "abc", "simulations": 1000}}, tmp_path)
    result = hpcal.compare(cubic, tmp_path / "run", reference=reference, out=tmp_path / "both.svg")
    right, wide = result.distances
    assert right.c2st < 0.54
    assert right.js < 1.15 * right.js_by_chance
    assert wide.c2st > 0.85
    assert wide.overlap < 0.5
    assert [run.simulations for run in result.runs.values()] == [240, 1000]
    assert result.figure.read_text().startswith("<?xml")


def test_an_unfinished_run_is_compared_by_its_cost_alone(cubic, interrupted):
    text = run_command("compare", cubic, interrupted.run).stdout
    assert "job.run has no posterior yet" in text
    assert "C2ST" not in text


def lines(separator=",", header=("x", "y"), mark=".", rows=SAMPLE):
    rows = [separator.join(str(value).replace(".", mark) for value in row) for row in rows]
    return "\n".join([separator.join(header)] * bool(header) + rows) + "\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", lines().encode()),
        ("excel.csv", ("\ufeffMy draws\r\n\r\n" + lines(";", ("X", "Y"), ",") + ";\n").encode()),
        ("spaces.txt", lines("   ").encode()),
        ("bare.txt", lines(" ", ()).encode()),
        ("other names.csv.bz2", bz2.compress(lines(header=("theta_1", "theta_2")).encode())),
        ("units.csv", lines(header=("y (m)", "x [K]"), rows=SAMPLE[:, ::-1]).encode()),
        ("row of units.csv", lines(header=("y", "x\nm", "K"), rows=SAMPLE[:, ::-1]).encode()),
        ("savetxt.txt", ("# y, x\n" + lines(" ", (), rows=SAMPLE[:, ::-1])).encode()),
        ("r.txt", ('"x" "y"\n' + lines(" ", (), rows=np.c_[1:61, SAMPLE])).encode()),
        ("numbered.csv", lines(header=("1", "2")).encode()),
        ("pandas.csv", pd.DataFrame(SAMPLE).to_csv().encode()),
        ("pandas bare.csv", pd.DataFrame(SAMPLE).to_csv(index=False).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_reference_reads_alike_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert np.array_equal(read_sample(tmp_path / name, ["x", "y"])[0], SAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines(header=("x", "z")), "lacks y"),
        (lines() + "1,nan\n", "line 62"),
        ("x,y\n1,2\n", "needs 50 draws"),
        ("1,2,3\n" * 60, "3 columns for 2 parameters"),
        ("x,y,weight\n" + "1,2,3\n" * 60, "have weights"),
        ("\n", "is empty"),
        (lines() + "#DIV/0!,2\n", "line 62"),
    ],
    ids=["name", "nan", "short", "wide", "weights", "empty", "error"],
)
def test_a_bad_reference_is_refused(tmp_path, text, message):
    (tmp_path / "draws.csv").write_text(text)
    with pytest.raises(hpcal.BadInput, match=message):
        read_sample(tmp_path / "draws.csv", ["x", "y"])


def test_exports_and_published_samples_serve_as_references(decay):
    summary = hpcal.summary(decay)
    for path in exported(decay, "a.csv"), exported(decay, "a.nc"), decay / "posterior.nc":
        assert np.array_equal(read_sample(path, [*summary.parameters])[0], draws_of(summary))
    path = shared("sbibm", "two_moons", "1", "reference_posterior_samples.csv.bz2")
    assert np.allclose(read_sample(path, ["a", "b"])[0], pd.read_csv(path))


def test_choosing_parameters_does_not_reorder_a_bare_reference(tmp_path):
    np.savetxt(path := tmp_path / "draws.txt", SAMPLE)
    assert np.array_equal(read_sample(path, ["y"], ["x", "y"])[0], SAMPLE[:, 1:])
