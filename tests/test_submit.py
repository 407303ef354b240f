"""`hpcal submit` and its scripts, with stand-ins for Slurm's commands. tests/slurm has the real."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import ROOT

import hpcal
from hpcal.cli import main
from hpcal.submission.examples import examples

JOB = """
model.python = "model.py:run"
parameters.x = { prior = "normal", mean = 0, sd = 1 }
observations = { values = [0.5], noise_sd = 0.1 }
method.name = "ces"
"""


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """The working folder, with a job in it. The PATH has no Slurm."""
    (work := tmp_path / "work").mkdir()
    (work / "job.toml").write_text(JOB)
    (work / "model.py").write_text("def run(theta, rng): return [theta['x']]")
    monkeypatch.chdir(work)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_MPI_TYPE", "pmi2")
    return work


@pytest.fixture
def program(tmp_path):
    def install(name, code):
        (file := tmp_path / name).write_text(f"#!/bin/bash\n{code}\n")
        file.chmod(0o755)

    return install


def submit(*words, status=0):
    result = CliRunner().invoke(main, ["submit", *words], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def directives(text):
    return [line.removeprefix("#SBATCH ") for line in text.splitlines() if line[:7] == "#SBATCH"]


def is_untouched(work):
    return sorted(path.name for path in work.iterdir()) == ["job.toml", "model.py"]


def test_the_scripts_in_the_repository_are_current():
    found = {file.name: file.read_text() for file in (ROOT / "slurm").iterdir()}
    assert found == examples(), "run make scripts"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("job.toml --nodes 2 --ntasks=8 --time 1:00", "--nodes=2 --ntasks=8 --time=1:00"),
        ("-N2 -n 8 -t5 job.toml", "--nodes=2 --ntasks=8 --time=5"),
        ("--partition debug job.toml --mem=4G", "--partition=debug --mem=4G"),
        ("-p debug job.toml -Jhello", "--partition=debug --job-name=hello"),
        ("--exclusive job.toml --nice=5", "--exclusive --nice=5"),
        ("--contig job.toml --comment --out", "--contiguous --comment=--out"),
        ("-HN2 job.toml", "--nodes=2 --hold"),
        ("--future-option 3 -- job.toml", "--future-option=3"),
        ("job.toml --signal USR1@300", "--signal=B:USR1@300"),
    ],
)
def test_a_dry_run_shows_options_in_any_spelling(work, words, expected):
    shown = directives(submit("--dry-run", *words.split()))
    assert shown[: len(expected.split())] == expected.split()
    assert len({option.partition("=")[0] for option in shown}) == len(shown)
    assert is_untouched(work)


def test_a_job_requeues_itself_unless_told_not_to():
    assert "scontrol requeue" in submit("job.toml", "--dry-run")
    once = submit("job.toml", "--dry-run", "--no-requeue")
    assert "scontrol" not in once
    assert "--requeue" not in directives(once)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "cannot read the job file hpcal.toml"),
        ("job.toml other.toml", "unexpected extra argument"),
        ("job.toml --partition", "--partition needs a value"),
        ("job.toml -Z", "no option '-Z'"),
        ("job.toml --ntasks 0", "--ntasks"),
        ("job.toml --array 1-4", "share one run folder"),
        ("job.toml --signal=KILL@5", "USR1@SECONDS"),
        ("job.toml --out .", "is not a run folder"),
    ],
)
def test_bad_options_are_refused(work, words, message):
    assert message in submit(*words.split(), status=2)
    assert is_untouched(work)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("noise_sd", "noise_s", "noise_sd"),
        ('method.name = "ces"', "", "needs [method]"),
        ("model.py:run", "absent.py:run", "absent.py"),
        ("noise_sd = 0.1", "noise_sd = [0.1, 0.2]", "noise_sd"),
    ],
)
def test_a_bad_job_is_not_queued(work, program, right, wrong, message):
    program("sbatch", "echo 7")
    (work / "job.toml").write_text(JOB.replace(right, wrong))
    assert message in submit("job.toml", status=2)
    assert is_untouched(work)


def test_a_missing_or_refusing_sbatch_gives_one_message(work, program):
    assert submit("job.toml", status=1).startswith("Error: sbatch is not on the PATH")
    program("sbatch", "echo no such account >&2; exit 1")
    refusal = submit("job.toml", "--out", "new/folder/a.run", status=1)
    assert refusal == "Error: sbatch did not accept the job: no such account\n"
    assert is_untouched(work)


def test_the_script_and_the_log_replace_no_file(work, program):
    program("sbatch", "echo 'Welcome to the cluster'; echo '42;west'")
    for name in "job-1.sbatch", "job-2.log":
        (work / name).write_text("mine")
    printed = submit("job.toml")
    assert printed.startswith(f"Submitted batch job 42\nlog:    {work}/job-3.log\n")
    assert (work / "job-1.sbatch").read_text() == (work / "job-2.log").read_text() == "mine"
    queued = hpcal.submit("job.toml", ntasks=3, options=["-o", "%j.txt"])
    assert (queued.job_id, queued.log) == ("42", work / "42.txt")
    assert (work / "job-4.sbatch").read_text() == queued.text
    assert not queued.run.exists()


@pytest.mark.parametrize(
    ("library", "expected"), [("MPICH Version: 4.3", "pmi2"), ("Open MPI v5.0.3", "pmix")]
)
def test_the_mpi_flag_follows_the_library(tmp_path, monkeypatch, library, expected):
    (package := tmp_path / "mpi4py").mkdir()
    (package / "__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("SLURM_MPI_TYPE")
    assert "no MPI library" in submit("job.toml", "--dry-run", status=2)
    assert "\nmpi=pmix_v4\n" in submit("job.toml", "--dry-run", "--mpi", "pmix_v4")
    (package / "MPI.py").write_text(f"def Get_library_version(): return {library!r}")
    assert f"\nmpi={expected}\n" in submit("job.toml", "--dry-run")


def run_script(text, *arguments, **variables):
    Path("script").write_text(text)
    variables["PATH"] = f"{os.environ['PATH']}:{os.defpath}"
    return subprocess.run(["/bin/bash", "script", *arguments], env=variables, timeout=60).returncode


@pytest.mark.parametrize(
    "name", ["-a b", "'\"$(touch pwned)`touch pwned`\\", "a\n#SBATCH --hold\r\ntouch pwned\n\udcff"]
)
def test_a_name_reaches_srun_unchanged(work, program, name):
    program("srun", r'printf "%s\0" "$@" >words')
    job = (work / "job.toml").rename(work / f"{name}.toml")
    text = hpcal.submit(job, options=["--comment", name], dry_run=True).text
    assert run_script(text) == 0
    assert os.fsdecode((work / "words").read_bytes()).split("\0") == [
        *("-K", "--wait=60", "--mpi=pmi2", sys.executable, "-P", "-m", "hpcal", "calibrate"),
        *(str(job), "--out", str(job.with_suffix(".run")), ""),
    ]
    assert "--hold" not in directives(text)
    assert not (work / "pwned").exists()


@pytest.mark.parametrize(
    ("warned", "srun_status", "state", "in_queue", "requeued"),
    [
        (True, 75, "interrupted", "7", True),
        (True, 137, "interrupted", "7", True),  # the stop ended in MPI_Abort
        (False, 75, "interrupted", "7", False),  # a rank crashed, and -K stopped the others
        (False, 137, "interrupted", "7", False),
        (True, 75, "interrupted", "", False),  # cancelled after the warning
        (True, 137, "failed", "7", False),
        (True, 137, "finished", "7", False),
        (True, 2, "interrupted", "7", False),
    ],
)
def test_only_a_warned_unfinished_job_is_requeued(
    work, program, warned, srun_status, state, in_queue, requeued
):
    warning = f"trap 'exit {srun_status}' USR1; kill -USR1 $PPID; while :; do sleep 0.05; done"
    program("srun", warning if warned else f"exit {srun_status}")
    program("hpcal", f"""echo '  "state": "{state}",'; echo '  "simulations": 5,'""")
    program("squeue", f"echo {in_queue}")
    program("scontrol", 'echo "$@" >requeued')
    status = run_script(examples()["requeue.sbatch"], SLURM_JOB_ID="7", HPCAL_MIN_SECONDS="0")
    assert status == (75 if warned and srun_status == 137 else srun_status)
    assert (work / "requeued").exists() == requeued


def test_the_command_line_imports_nothing_heavy():
    code = "import sys, hpcal.cli; print(*{'numpy', 'pydantic', 'mpi4py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
