"""The ways to start a calibration under Slurm."""

import re

import pytest
from cluster import NODES
from gated import GatedJob
from support import BIN, ROOT

pytestmark = pytest.mark.slurm

BARE = ("srun", "--nodes=2", "--ntasks=3", "hpcal", "calibrate")


@pytest.mark.parametrize("cluster", ["pmi2"], indirect=True)
def test_bare_srun_simulates_on_both_nodes(cluster, tmp_path, unbroken):
    job = GatedJob(tmp_path, "hpcal.toml")
    assert cluster.run(*BARE, cwd=tmp_path).stdout.count("Verdict") == 1
    assert job.nodes() == set(NODES)
    job.assert_ended_as(unbroken)


def test_bare_srun_is_refused_where_it_starts_separate_processes(cluster, tmp_path):
    job = GatedJob(tmp_path, "hpcal.toml")
    files = set(tmp_path.iterdir())
    assert "--mpi=pmi2" in cluster.run(*BARE, cwd=tmp_path, status=2).stderr
    assert set(tmp_path.iterdir()) == files
    assert not job.calls()


@pytest.mark.parametrize(("name", "nodes"), [("one-node", 1), ("many-nodes", 2), ("requeue", 1)])
def test_a_script_works_as_it_is(cluster, job, unbroken, name, nodes):
    job_id = cluster.sbatch(ROOT / "slurm" / f"{name}.sbatch", "job.toml", cwd=job.folder)
    assert cluster.outcome(job_id) == ("COMPLETED", 0, 0), job.log(job_id)
    assert len(job.nodes()) == nodes
    job.assert_ended_as(unbroken)


@pytest.mark.parametrize("more", ["", "\n#PBS -l nodes=99\r\n"], ids=["printable", "lines"])
def test_submit_takes_any_path_as_text(cluster, tmp_path, unbroken, more):
    name = f"""-a b 'c' "d" $(touch pwned) `touch pwned` %j 100%% #é{more}"""
    (folder := tmp_path / name).mkdir()
    job = GatedJob(folder, f"{name}.toml")
    printed = cluster.run(
        *(BIN / "hpcal", "submit", "-N2", "-p", "debug", "--ntasks", 3, "--", job.path.name),
        cwd=folder,
        env={"PATH": "/usr/bin:/bin", "SBATCH_PARTITION": "outranked"},
    ).stdout
    job_id = re.match(r"Submitted batch job (\d+)", printed)[1]
    assert cluster.outcome(job_id) == ("COMPLETED", 0, 0)
    assert "Verdict" in (folder / f"{name}-1.log").read_text()
    assert job.nodes() == set(NODES)
    assert not list(tmp_path.rglob("pwned"))
    job.assert_ended_as(unbroken)


def test_the_log_is_where_submit_says_despite_a_backslash(cluster, job):
    (job.folder / "broken").touch()  # for a short job
    printed = cluster.run("hpcal", "submit", job.path, "--out", r"a\%j.run", cwd=job.folder).stdout
    cluster.outcome(re.match(r"Submitted batch job (\d+)", printed)[1])
    log = job.folder / r"a\%j-1.log"
    assert str(log) in printed
    assert "the model is broken" in log.read_text()


def test_slurm_reads_the_written_directives_as_they_were_meant(cluster, job):
    name = """a 'b' "c" \\d #e $(f) %j"""
    text = cluster.run("hpcal", "submit", job.path, "--hold", "-J", name, "--dry-run").stdout
    (job.folder / "script").write_text(text)
    job_id = cluster.sbatch("script", cwd=job.folder)
    assert cluster.run("squeue", "--noheader", "--format=%j", "-j", job_id).stdout == f"{name}\n"


def test_submit_reports_a_refusal_and_leaves_nothing(cluster, job):
    files = set(job.folder.iterdir())
    refusal = cluster.run("hpcal", "submit", job.path, "-p", "nowhere", status=1).stderr
    assert refusal.startswith("Error: sbatch did not accept the job")
    assert "invalid partition" in refusal
    assert "to start at" in cluster.run("hpcal", "submit", job.path, "--test-only").stderr
    assert set(job.folder.iterdir()) == files
