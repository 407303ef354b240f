"""A job that a test can hold in the middle, and whose model notes who ran it."""

from typing import NamedTuple

import numpy as np
from support import draws_of, wait_until

import hpcal

MODEL = """
import os, time
from pathlib import Path

def run(theta, rng):
    here = Path(__file__).parent
    slurm = [os.environ.get(name, "0") for name in ("SLURMD_NODENAME", "SLURM_RESTART_COUNT")]
    with open(here / "calls", "a") as calls:
        calls.write(f"{slurm[0]} {slurm[1]} {os.getpid()} {theta['x']}\\n")
    time.sleep(0.01)  # long enough that every worker gets a share
    while (here / "gate").exists() and (here / "calls").read_text().count("\\n") > 50:
        time.sleep(0.05)
    if (here / "broken").exists():
        raise ValueError("the model is broken")
    return [theta["x"] + rng.normal(0, 0.1), theta["x"] ** 3]
"""
JOB = """
model.python = "model.py:run"
parameters.x = { prior = "normal", mean = 0, sd = 1 }
observations = { values = [0.5, 0.1], noise_sd = 0.1 }
method = { name = "ces", ensemble = 20, iterations = 5, draws = 400 }
"""


class Call(NamedTuple):
    node: str
    attempt: str
    pid: str
    x: str


class GatedJob:
    def __init__(self, folder, name="job.toml"):
        self.folder, self.file = folder, folder / name
        self.run = self.file.with_suffix(".run")
        self.file.write_text(JOB)
        (folder / "model.py").write_text(MODEL)
        (folder / "calls").touch()

    def close_gate(self):
        """From the 51st on, which is in the third batch, runs hang."""
        (self.folder / "gate").touch()

    def open_gate(self):
        (self.folder / "gate").unlink()

    def calls(self):
        *whole_lines, _ = (self.folder / "calls").read_text().split("\n")
        return [Call(*line.split()) for line in whole_lines]

    def wait_at_gate(self, attempt=0):
        wait_until(lambda: any(call.attempt == str(attempt) for call in self.calls()[50:]))

    def nodes(self):
        return {call.node for call in self.calls()}

    def log(self, job_id):
        return (self.folder / f"slurm-{job_id}.out").read_text()

    def assert_ended_as(self, unbroken):
        assert np.array_equal(draws_of(hpcal.summary(self.run)), unbroken)
        first_two_batches = {call.x for call in self.calls()[:40]}
        assert first_two_batches.isdisjoint(call.x for call in self.calls()[40:])
