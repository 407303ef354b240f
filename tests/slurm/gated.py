"""The watched job as `ces`, which a test can hold in the middle, and which notes who ran it."""

from typing import NamedTuple

from support import wait_until
from watched import WatchedJob

NOTING = """
def run(theta, rng, plain=run):
    slurm = [os.environ.get(name, "0") for name in ("SLURMD_NODENAME", "SLURM_RESTART_COUNT")]
    log("calls", f"{slurm[0]} {slurm[1]}")
    assert not (HERE / "broken").exists(), "the model is broken"
    return plain(theta, rng)
"""
GATE = """
log("waiting", os.environ.get("SLURM_RESTART_COUNT", "0"))
while (HERE / "trouble").exists():
    time.sleep(0.05)
"""


class Call(NamedTuple):
    node: str
    attempt: str


class GatedJob(WatchedJob):
    def __init__(self, folder, name="job.toml"):
        super().__init__(folder, name)
        self.edit('"eki"', '"ces", draws = 400')
        with (folder / "model.py").open("a") as model:
            model.write(NOTING)
        for log in "calls", "waiting":
            (folder / log).touch()

    def close_gate(self):
        self.trouble(GATE)

    def wait_at_gate(self, attempt=0):
        wait_until(lambda: str(attempt) in (self.folder / "waiting").read_text().split())

    def calls(self):
        return [Call(*line.split()) for line in (self.folder / "calls").read_text().splitlines()]

    def nodes(self):
        return {call.node for call in self.calls()}

    def log(self, job_id):
        return (self.folder / f"slurm-{job_id}.out").read_text()

    def assert_ended_as(self, unbroken):
        """And with no finished run made twice."""
        assert self.matches(unbroken)
        assert sorted(self.finished) == sorted(unbroken.finished)
