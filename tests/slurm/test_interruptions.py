"""Whatever stops a job, no work is lost, and only a lack of time requeues it."""

import time

import pytest
from cluster import KILL_WAIT
from support import ROOT, wait_until

import hpcal

pytestmark = pytest.mark.slurm

NO_DELAY = {"HPCAL_MIN_SECONDS": "0"}


def start(cluster, job, script, *options, env=NO_DELAY):
    size = ("--nodes=2", "--ntasks=3")
    script = ROOT / "slurm" / f"{script}.sbatch"
    return cluster.sbatch(*size, *options, script, job.path.name, cwd=job.folder, env=env)


def hold(cluster, job, script, *options, env=NO_DELAY):
    job.close_gate()
    job_id = start(cluster, job, script, *options, env=env)
    job.wait_at_gate()
    time.sleep(0.3)  # for a run that began before the gate closed
    return job_id


def warn(cluster, job_id):
    """What Slurm does before the limit, without the wait for its half-minute clock."""
    cluster.run("scancel", "--batch", "--signal=USR1", job_id)


def assert_resumes(cluster, job, unbroken):
    assert hpcal.status(job.run).state == "interrupted"
    job.calm()
    job_id = start(cluster, job, "many-nodes")
    assert cluster.outcome(job_id) == ("COMPLETED", 0, 0), job.log(job_id)
    job.assert_ended_as(unbroken)


def test_a_time_limit_without_warning_loses_nothing(cluster, job, unbroken):
    job_id = hold(cluster, job, "requeue", "--signal=B:CONT@1")
    cluster.run("scontrol", "update", f"JobId={job_id}", "EndTime=now+2")
    assert cluster.outcome(job_id) == ("TIMEOUT", 75, 0), job.log(job_id)
    assert_resumes(cluster, job, unbroken)


def test_a_job_out_of_time_requeues_itself_but_not_at_once(cluster, job, unbroken):
    job_id = hold(cluster, job, "requeue", "--time=1", env=None)
    started = time.mktime(time.strptime(cluster.job(job_id)["StartTime"], "%Y-%m-%dT%H:%M:%S"))
    wait_until(lambda: "requeueing" in job.log(job_id), 70)
    assert time.time() - started >= 29
    job.calm()
    assert cluster.outcome(job_id)[:2] == ("COMPLETED", 0), job.log(job_id)
    assert {call.attempt for call in job.calls()} >= {"0", "1"}
    job.assert_ended_as(unbroken)


def test_a_warning_ends_a_plain_script_ready_to_resume(cluster, job):
    warn(cluster, job_id := hold(cluster, job, "many-nodes"))
    assert cluster.outcome(job_id, KILL_WAIT) == ("FAILED", 75, 0), job.log(job_id)
    assert hpcal.status(job.run).state == "interrupted"


def test_a_cancelled_job_loses_nothing_and_stays_cancelled(cluster, job, unbroken):
    cluster.run("scancel", job_id := hold(cluster, job, "requeue"))
    assert cluster.outcome(job_id) == ("CANCELLED", 75, 0), job.log(job_id)
    assert_resumes(cluster, job, unbroken)


def test_a_job_that_slurm_requeues_goes_on_in_the_same_log(cluster, job, unbroken):
    cluster.run("scontrol", "requeue", job_id := hold(cluster, job, "many-nodes"))
    job.wait_at_gate(attempt=1)
    job.calm()
    assert cluster.outcome(job_id) == ("COMPLETED", 0, 1), job.log(job_id)
    assert "DUE TO JOB REQUEUE" in job.log(job_id)
    job.assert_ended_as(unbroken)


def test_a_job_without_progress_stops_requeueing(cluster, job):
    warn(cluster, job_id := hold(cluster, job, "requeue"))
    for attempt in 1, 2, 3:
        job.wait_at_gate(attempt)
        warn(cluster, job_id)
    assert cluster.outcome(job_id, KILL_WAIT) == ("FAILED", 75, 3), job.log(job_id)
    assert "3 attempts in a row stored no work" in job.log(job_id)
    assert not list(job.folder.glob("*.idle-*"))


def test_a_killed_rank_ends_the_job_for_good(cluster, job):
    job_id = hold(cluster, job, "requeue")
    cluster.run("bash", "-c", f"kill -KILL {job.troubled[-1]}")
    assert cluster.outcome(job_id, 2 * KILL_WAIT) == ("FAILED", 137, 0), job.log(job_id)


def test_bad_input_and_a_failed_run_are_not_requeued(cluster, job):
    (job.folder / "broken").touch()
    state, _, restarts = cluster.outcome(job_id := start(cluster, job, "requeue"))
    assert (state, restarts) == ("FAILED", 0)
    assert "the model is broken" in job.log(job_id)
    job.path.write_text("sead = 1")
    assert cluster.outcome(start(cluster, job, "requeue")) == ("FAILED", 2, 0)
