"""The package works as users install it, away from its source and without an MPI library."""

import os
import subprocess
import sys

import pytest
from support import ROOT, SHORT_TWIN

from hpcal.starting import TEMPLATES

pytestmark = pytest.mark.install


def test_a_wheel_and_a_git_url_each_run_a_calibration(tmp_path):
    def run(*words):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        result = subprocess.run(
            words, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    (tmp_path / "hpcal.toml").write_text(SHORT_TWIN)
    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    run(sys.executable, "-m", "venv", "venv")
    for name, source in ("wheel", *tmp_path.glob("dist/*.whl")), ("git", f"git+{ROOT.as_uri()}"):
        run("venv/bin/pip", "install", source)
        assert "finished; ces, 150 of 150" in run("venv/bin/hpcal", "calibrate", "--out", name)
        for template in TEMPLATES:
            run("venv/bin/hpcal", "init", template, "--out", folder := f"{name}-{template}")
            assert "core-hours" in run(
                "venv/bin/hpcal", "calibrate", f"{folder}/hpcal.toml", "--dry-run"
            )
        run("venv/bin/pip", "uninstall", "--yes", "hpcal")
