import subprocess
import sys

import pytest
from support import ROOT, tiered


@pytest.mark.parametrize("method", tiered([], ["eki", "ces"], ["snpe", "boed"]))
def test_random_kills_lose_and_repeat_no_stored_run(method):
    words = [sys.executable, ROOT / "benchmarks" / "kill_stress.py", "--method", method]
    options = ["--kills=6", "--seed=1", "--iterations=4"]
    result = subprocess.run([*words, *options], capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "6 kills" in result.stdout
