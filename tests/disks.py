"""A real file system that a test can fill or make read-only, in a namespace of its own."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest


class Disk:
    def __init__(self, keeper, mount):
        self.keeper, self.mount, self.path = keeper, mount, Path(f"/proc/{keeper}/root{mount}")

    def remount(self, options):
        enter = ["nsenter", f"--target={self.keeper}", "-U", "-m", "--preserve-credentials"]
        subprocess.run([*enter, "mount", "-o", f"remount,{options}", self.mount], check=True)


@contextmanager
def small_disk(folder):
    (mount := folder / "disk").mkdir()
    script = 'mount -t tmpfs tmpfs "$0" && echo mounted && cat'
    words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, mount]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        if not keeper.stdout.readline():
            pytest.skip("needs a user namespace, to mount a small file system in")
        yield Disk(keeper.pid, mount)
