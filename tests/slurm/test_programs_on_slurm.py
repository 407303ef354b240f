"""The tutorial, and models that are MPI programs."""

import re
import subprocess

import pytest
from cluster import NODES
from support import BIN, ROOT, wait_until

import hpcal

pytestmark = pytest.mark.slurm

# Its output is right only if its ranks know of each other.
MODEL = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **words) {
    int rank, size;
    double share = atof(words[1]) / 2, x;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&share, &x, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    FILE *log = fopen(words[2], "a");
    fprintf(log, "%s %s %d\n", getenv("SLURM_STEP_ID"), getenv("SLURMD_NODENAME"), size);
    fclose(log);
    if (x > atof(words[3])) sleep(600);
    if (!rank) printf("%.17g\n", x);
    return MPI_Finalize();
}
"""


def mpi_job(folder, hangs_above=99, timeout=60):
    (folder := folder / """a 'b' "c" $(touch pwned) é""").mkdir()
    (folder / "model.c").write_text(MODEL)
    flags = [f"-I{BIN.parent}/include", f"{BIN.parent}/lib/libmpi.so"]
    flags.append(f"-Wl,-rpath,{BIN.parent}/lib")
    subprocess.run(["gcc", "model.c", "-o", "mpi-model", *flags], cwd=folder, check=True)
    (folder / "hpcal.toml").write_text(
        f"""
        parameters.x = {{ prior = "normal", mean = 0, sd = 1 }}
        observations = {{ values = [0.505], noise_sd = 0.1 }}
        method = {{ name = "eki", ensemble = 12, iterations = 2 }}
        [model]
        command = ["./mpi-model", "{{x}}", "{folder.parent}/log", "{hangs_above}"]
        output = "stdout"
        tasks = 2
        timeout = {timeout}"""
    )
    return folder


def programs_left(cluster):
    return cluster.run("pgrep", "--exact", "mpi-model", status=None).stdout


@pytest.mark.parametrize(
    "start",
    [
        ("hpcal", "submit", "--wait", "--nodes=2", "--ntasks-per-node=3"),
        ("salloc", "--nodes=2", "--ntasks-per-node=3", "hpcal", "calibrate", "--workers=3"),
    ],
    ids=["submit", "workers"],
)
def test_each_run_of_an_mpi_model_is_a_step_of_its_own(cluster, tmp_path, start):
    cluster.run(*start, cwd=(folder := mpi_job(tmp_path)))
    result = hpcal.summary(folder / "hpcal.run")
    assert result.status.failed == 0
    assert result.parameters["x"]["best_fit"] == pytest.approx(0.5)
    steps = {}
    for step, node, size in map(str.split, (tmp_path / "log").read_text().splitlines()):
        steps[step] = sorted([*steps.get(step, []), node])
        assert size == "2"
    assert len(steps) == result.status.simulations
    alpha, beta = NODES
    assert {*map(tuple, steps.values())} == {(alpha, alpha), (beta, beta), (alpha, beta)}
    assert not [*tmp_path.rglob("pwned")]


def test_a_timeout_and_a_stop_each_end_the_step(cluster, tmp_path):
    folder = mpi_job(tmp_path, hangs_above=-99, timeout=4)
    script, at_once = ROOT / "slurm/one-node.sbatch", {"HPCAL_MIN_SECONDS": "0"}
    job_id = cluster.sbatch("--ntasks=4", script, cwd=folder, env=at_once)
    wait_until(lambda: len([*folder.glob("hpcal.run/failed/*")]) >= 4)
    assert len(programs_left(cluster).split()) <= 4
    assert "timed out" in hpcal.status(folder / "hpcal.run").failed_runs[0]["reason"]
    cluster.run("scancel", "--batch", "--signal=USR1", job_id)
    assert cluster.outcome(job_id)[1] == 75
    assert not programs_left(cluster)


def test_a_job_with_too_few_tasks_is_refused(cluster, tmp_path):
    folder = mpi_job(tmp_path)
    refusal = cluster.run("srun", "--ntasks=1", "hpcal", "calibrate", cwd=folder, status=2).stderr
    assert "a run takes 2 tasks, and this Slurm job has 1" in refusal
    assert not (folder / "hpcal.run").exists()


def test_the_tutorials_commands_lead_to_its_result(cluster, tmp_path):
    text = (ROOT / "docs/tutorial.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    printed = cluster.run("bash", "-ec", commands, cwd=tmp_path).stdout
    assert "core-hours" in printed
    assert "Verdict: ok" in printed
    for name, row in hpcal.summary(tmp_path / "hpcal.run").parameters.items():
        mean, sd = map(float, re.search(rf"^{name} +([\d.]+) +([\d.]+)", text, re.M).groups())
        assert (row["mean"], row["sd"]) == pytest.approx((mean, sd), abs=0.15 * sd)
