"""A model behaves alike however the job is launched."""

import subprocess

import pytest
from support import BIN, run_command
from watched import LAUNCHES

import hpcal

MODEL = """
import multiprocessing, os

with open("loads", "a") as loads:
    print(os.getpid(), file=loads)

def double(x):
    return 2 * x

def run(theta, rng):
    with multiprocessing.get_context(METHOD).Pool(1) as pool:
        return pool.map(double, [theta["x"]])

def summary(values):
    return values
"""
JOB = """
model.python = "physics.py:run"
summary.python = "physics.py:summary"
parameters.x = { prior = "normal", mean = 0, sd = 1 }
observations = { statistics = { a = 1.0 }, discrepancy_sd = 0.1 }
method = { name = "eki", ensemble = 6, iterations = 1 }
"""


@pytest.mark.parametrize(
    ("launch", "method"), [*((launch, None) for launch in LAUNCHES), ("workers", "spawn")]
)
def test_a_file_with_a_model_and_a_summary_may_use_multiprocessing(tmp_path, launch, method):
    (tmp_path / "physics.py").write_text(f"METHOD = {method!r}{MODEL}")
    (tmp_path / "hpcal.toml").write_text(JOB)
    ranks, options = LAUNCHES[launch]
    run_command("calibrate", *options, ranks=ranks, cwd=tmp_path)
    result = hpcal.summary(tmp_path / "hpcal.run")
    assert result.status.failed == 0
    assert result.parameters["x"]["best_fit"] == pytest.approx(200 / 401)
    loads = (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads))


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "limit"), [(None, ""), (3, ""), (None, "model.timeout = 60")])
def test_a_pool_needs_neither_an_importable_file_nor_a_guarded_script(tmp_path, ranks, limit):
    (tmp_path / "my-physics.py").write_text(f"METHOD = None{MODEL}")
    (tmp_path / "hpcal.toml").write_text(limit + JOB.replace("physics", "my-physics"))
    script = "import hpcal, multiprocessing as mp; hpcal.calibrate('hpcal.toml')\n"
    script += "mp.set_start_method('spawn')"  # which is still open to the script
    (tmp_path / "script.py").write_text(script)
    launcher = [BIN / "mpiexec", "-n", str(ranks)] if ranks else []
    subprocess.run([*launcher, BIN / "python", "script.py"], cwd=tmp_path, timeout=90, check=True)
    assert hpcal.status(tmp_path / "hpcal.run").failed == 0
