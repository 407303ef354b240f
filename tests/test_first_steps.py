"""`init` and the dry run."""

import json
import re

import pytest
from support import run_command

import hpcal
from hpcal.job.job import load_job
from hpcal.starting import TEMPLATES


@pytest.fixture
def job(tmp_path):
    hpcal.init(out=tmp_path)
    return tmp_path / "hpcal.toml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize("template", TEMPLATES)
def test_each_template_runs_as_it_is_at_about_the_foreseen_size(tmp_path, template):
    run_command("init", template, cwd=tmp_path)
    plan = json.loads(run_command("calibrate", "--dry-run", "--json", cwd=tmp_path).stdout)
    assert "Verdict: ok" in run_command("calibrate", cwd=tmp_path).stdout
    size = sum(path.stat().st_size for path in (tmp_path / "hpcal.run").rglob("*.*"))
    assert size / 2 < plan["disk_bytes"] < 2 * size
    assert hpcal.dry_run(tmp_path / "hpcal.toml").simulations == 0


def test_the_keys_in_the_templates_comments_exist(job):
    for name in "settings.txt", "restart.dat", "forcing":
        job.with_name(name).write_text("{steps}")
    job.write_text(re.sub(r"(?m)^# (?=\w+ = |\[summary)", "", job.read_text()))
    assert (load_job(job).model.tasks, load_job(job).summary.window) == (4, 3)


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "model.py").write_text("mine")
    with pytest.raises(hpcal.BadInput, match=r"model\.py would be overwritten"):
        hpcal.init("python", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_dry_run_makes_one_run_compares_it_and_leaves_nothing(job):
    edit(job.with_name("example-model"), "LC_ALL", 'echo >>"$0.calls"; LC_ALL')
    before = {*job.parent.iterdir(), calls := job.with_name("example-model.calls")}
    result = hpcal.dry_run(job)
    assert ({*job.parent.iterdir()}, calls.read_text()) == (before, "\n")
    assert result.outputs[0] == pytest.approx(
        {"name": "output[0]", "observed": 2.06, "model": 1, "sds_off": -1.06 / 0.05}
    )
    assert result.core_hours == pytest.approx(400 * result.seconds * result.cores / 3600)
    assert "12 values of column anomaly, 2020-01..2020-12" in result.observations
    edit(job, "# keep", "keep")
    kept = hpcal.dry_run(job)
    assert kept.disk_bytes > result.disk_bytes + 390 * 1024
    assert kept.folder.endswith("start-0")


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("month < 12", "month < 11", 2, "gives 11 values, but the observations have 12"),
        ("example.nml >", "absent.nml >", 1, r"it said: .*absent\.nml.*hpcal\.run\.dry/failed"),
        ("height * exp", "273.15 + exp", 0, "is one in kelvin"),
        ("height * exp", "27 + exp", 0, r"set observations\.anomalies"),
    ],
)
def test_a_dry_run_shows_what_is_amiss(job, old, new, status, message):
    edit(job.with_name("example-model"), old, new)
    if status:
        with pytest.raises(hpcal.HpcalError, match=message) as error:
            hpcal.dry_run(job)
        assert error.value.exit_status == status
    else:
        assert re.search(message, hpcal.dry_run(job).warnings[0])
    assert not job.with_suffix(".run").exists()
