"""A job whose model logs its runs and misbehaves on request, and processes to run it in."""

import contextlib
import shutil
import subprocess
import time

import numpy as np
import psutil
from support import command, draws_of, wait_until

import hpcal

MODEL = """
import ctypes, os, subprocess, sys, time
from pathlib import Path

HERE = Path(__file__).parent

def log(name, line):
    with open(HERE / name, "a") as file:
        file.write(f"{line}\\n")

def run(theta, rng):
    assert "torch" not in sys.modules or "PMI_RANK" not in os.environ
    if (HERE / "trouble").exists() and len((HERE / "finished").read_text().split()) >= 50:
        log("troubled", os.getpid())
        exec((HERE / "trouble").read_text())
    log("finished", theta["x"])
    return [theta["x"] + rng.normal(0, 0.1), theta["x"] ** 3]
"""
JOB = """
model.python = "model.py:run"
parameters.x = { prior = "normal", mean = 0, sd = 1 }
observations = { values = [0.5, 0.1], noise_sd = 0.1 }
method = { name = "eki", ensemble = 20, iterations = 5 }
"""
SLEEP = "time.sleep(600)"
STOP = "import signal; signal.raise_signal(signal.SIGTERM)"
# A mutex that is locked twice waits for ever, whatever signal comes.
_DEADLOCK = (
    "m = ctypes.create_string_buffer(64); [ctypes.{}(None).pthread_mutex_lock(m) for m in 2 * [m]]"
)
COMPILED = _DEADLOCK.format("CDLL")
COMPILED_WITH_GIL = _DEADLOCK.format("PyDLL")
LAUNCHES = {"alone": (None, []), "workers": (None, ["--workers", 2]), "mpi": (3, [])}


class WatchedJob:
    def __init__(self, folder, name="job.toml"):
        self.folder, self.path = folder, folder / name
        self.run = self.path.with_suffix(".run")
        (folder / "model.py").write_text(MODEL)
        self.path.write_text(JOB)
        for name in "finished", "troubled":
            (folder / name).touch()

    def edit(self, old, new):
        assert old in self.path.read_text()
        self.path.write_text(self.path.read_text().replace(old, new))

    def copy_run(self, other):
        shutil.copytree(other.run, self.run)

    def trouble(self, code):
        """Each run after the 50th does this first."""
        (self.folder / "trouble").write_text(code)

    def calm(self):
        (self.folder / "trouble").unlink()

    @property
    def finished(self):
        return (self.folder / "finished").read_text().split()

    @property
    def troubled(self):
        return list(map(int, (self.folder / "troubled").read_text().split()))

    @property
    def status(self):
        return hpcal.status(self.run)

    def calibrate(self):
        return hpcal.calibrate(self.path, progress=False)

    def matches(self, other):
        return np.array_equal(*(draws_of(hpcal.summary(job.run)) for job in (self, other)))

    @contextlib.contextmanager
    def stuck(self, launch, code=SLEEP):
        """The job's process, once a worker is in trouble."""
        self.trouble(code)
        ranks, options = LAUNCHES[launch]
        with started("calibrate", self.path, *options, ranks=ranks) as process:
            wait_until(lambda: self.troubled)
            time.sleep(0.3)  # for a run that began before the trouble
            yield process
        self.calm()


@contextlib.contextmanager
def started(*arguments, ranks=None):
    """Ends with kill -9 of every process."""
    words = command(*arguments, ranks=ranks)
    with psutil.Popen(words, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()


def ranks_of(launcher):
    found = [p for p in launcher.children(recursive=True) if "PMI_RANK" in p.environ()]
    return sorted(found, key=lambda rank: int(rank.environ()["PMI_RANK"]))


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
