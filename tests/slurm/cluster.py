"""A real Slurm of two nodes, sealed off from the machine and from other clusters.

Its daemons live in network, process and mount namespaces of their own. The first process there
only reads a pipe from pytest. When that closes, however pytest ends, the kernel ends all the rest.
"""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from support import BIN, wait_until

NODES = ("alpha", "beta")
KILL_WAIT = 20  # seconds from Slurm's TERM to its KILL
PATH = os.pathsep.join([str(BIN), os.environ["PATH"], "/usr/sbin", "/sbin"])
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter")

BOOT = f"""
set -e
mount -t tmpfs tmpfs /dev/shm  # killed ranks leave their shared memory behind
ip link set lo up
ip address add 127.0.1.1/8 dev lo  # with 127.0.0.1 alone, getaddrinfo sees no IPv4 network
(umask 077; head -c 128 /dev/urandom >key)
munged --key-file="$PWD/key" --socket="$PWD/auth" --pid-file="$PWD/auth.pid" \\
    --seed-file="$PWD/seed" --log-file="$PWD/auth.log"
slurmctld -D &
for node in {" ".join(NODES)}; do slurmd -D -N $node & done
echo >booted
read -r
"""


def _configuration(home, mpi_default):
    host = socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "hpcal",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "MpiDefault": mpi_default,
        "KillWait": KILL_WAIT,
        # A requeued job waits for its credential to expire, two minutes by default.
        "AuthInfo": f"socket={home}/auth,cred_expire=5",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        # The nodes may claim more cores than there are, and need no cgroups.
        "SlurmdParameters": "config_overrides",
        "ProctrackType": "proctrack/linuxproc",
        "StateSaveLocation": home,
        "SlurmdSpoolDir": home / "%n",
        "SlurmctldPidFile": home / "controller.pid",
        "SlurmdPidFile": home / "%n.pid",
    }
    lines = [f"{key}={value}" for key, value in settings.items()]
    for port, node in enumerate(NODES, 7001):
        lines.append(f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=4")
    return "\n".join([*lines, "PartitionName=debug Nodes=ALL Default=YES\n"])


class Cluster:
    def __init__(self, keeper, environment):
        spaces = f"/proc/{keeper}/ns"
        self._enter = [
            *("nsenter", f"--net={spaces}/net", f"--mount={spaces}/mnt"),
            f"--pid={spaces}/pid_for_children",
        ]
        self._environment = environment

    def run(self, *words, cwd="/", status=0, env=None):
        """Run a command on the login node. A `status` of None accepts any."""
        result = subprocess.run(
            [*self._enter, "env", f"--chdir={cwd}", *map(str, words)],
            env=self._environment | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert status in (None, result.returncode), result.stdout + result.stderr
        return result

    def sbatch(self, *words, cwd, env=None):
        return self.run("sbatch", "--parsable", *words, cwd=cwd, env=env).stdout.strip()

    def job(self, job_id):
        """The fields of `scontrol show job`."""
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", job_id).stdout))

    def outcome(self, job_id, seconds=150):
        """Wait for the job's end, and give its state, its exit status and its count of restarts."""

        def has_left_the_queue():
            time.sleep(0.3)  # each look costs a process, on cores that the job needs
            return not self.run("squeue", "--noheader", f"--jobs={job_id}").stdout

        wait_until(has_left_the_queue, seconds)
        job = self.job(job_id)
        return job["JobState"], int(job["ExitCode"].partition(":")[0]), int(job["Restarts"])


@contextmanager
def running_cluster(mpi_default):
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        pytest.fail(f"these tests need {', '.join(missing)}: .ci/run names the Debian packages")
    with ExitStack() as stack:
        # Not in pytest's folder: munged needs a path that all may enter, and a short one.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
        home.chmod(0o755)
        (configuration := home / "slurm.conf").write_text(_configuration(home, mpi_default))
        foreign = ("SLURM", "SBATCH_", "SRUN_", "SQUEUE_", "PMI")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        environment |= {"PATH": PATH, "SLURM_CONF": str(configuration)}
        keeper = subprocess.Popen(
            ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "bash", "-c", BOOT],
            cwd=home,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=stack.enter_context((log := home / "daemons.log").open("w")),
            stderr=subprocess.STDOUT,
        )
        stack.callback(lambda: print(log.read_text()))  # pytest shows it after a failure
        stack.enter_context(keeper)
        wait_until(lambda: (home / "booted").exists() or keeper.poll() is not None, 30)
        assert keeper.poll() is None, f"Slurm did not start; it needs root\n{log.read_text()}"
        cluster = Cluster(keeper.pid, environment)
        idle = ("sinfo", "--noheader", "--Node", "--states=idle", "--responding", "--format=%N")
        wait_until(lambda: cluster.run(*idle, status=None).stdout.split() == list(NODES), 60)
        yield cluster
