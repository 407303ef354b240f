"""Full disks and read-only folders."""

import numpy as np
import pytest
from disks import small_disk
from support import draws_of, run_command, wait_until
from watched import STOP

import hpcal


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path) as disk:
        yield disk


def test_a_disk_may_fill_at_any_write(watched, unbroken, disk, capfd):
    run, stored = disk.path / "run", [0]
    for pages in range(1, 200):
        disk.remount(f"size={4 * pages}k")
        try:
            result = hpcal.calibrate(watched.path, run, progress=False)
            break
        except hpcal.HpcalError as error:
            message = str(error)
        assert "No space left on device. Stored runs are kept" in message
        stored.append(hpcal.status(run).simulations if any(run.glob("*")) else 0)
    assert stored == sorted(stored)
    assert len(set(stored)) >= 4
    assert np.array_equal(draws_of(result), draws_of(hpcal.summary(unbroken.run)))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.slow
def test_a_disk_that_fills_with_fields_ends_simulate_cleanly(tmp_path, disk, ranks):
    (job := tmp_path / "job.toml").write_text(
        'model = { builtin = "cz", years = 1 }\n'
        'parameters.gam2 = { prior = "uniform", lower = 0.6, upper = 0.8 }'
    )
    words = "simulate", job, "--draws", 6, "--fields", "--out", disk.path / "out.nc"
    for size in "4m", "12m":  # too small for the parts, and then for the file beside them
        disk.remount(f"size={size}")
        log = run_command(*words, ranks=ranks, status=1).stderr
        assert log.startswith("Error: cannot write in")
        assert log.count("\n") == 1
    disk.remount("size=20m")
    run_command(*words, ranks=ranks)
    assert [path.name for path in disk.path.iterdir()] == ["out.nc"]


@pytest.mark.slow
def test_a_read_only_folder_is_refused_and_resumes_later(watched, unbroken, disk):
    words = "calibrate", watched.path, "--out", disk.path / "run"
    watched.trouble(STOP)
    run_command(*words, status=75)
    watched.calm()
    disk.remount("ro")
    assert "Read-only file system" in run_command(*words, ranks=3, status=1).stderr
    assert hpcal.status(disk.path / "run").simulations == len(watched.finished) == 50
    disk.remount("rw")
    run_command(*words)
    assert sorted(watched.finished) == sorted(unbroken.finished)
    disk.remount("ro")
    assert "finished already" in run_command(*words).stderr


def test_a_disk_that_fills_under_one_worker_ends_them_all(watched, unbroken, disk):
    words = "calibrate", watched.path, "--out", disk.path / "run"
    disk.remount("size=1m")
    watched.trouble(
        "if len((HERE / 'troubled').read_text().split()) > 1: time.sleep(600)\n"
        f"os.system('cat /dev/zero 2>/dev/null >{disk.path}/filler'); time.sleep(2)"
    )
    assert run_command(*words, ranks=3, status=1).stderr.count("No space left on device") == 1
    watched.calm()
    (disk.path / "filler").unlink()
    wait_until(lambda: hpcal.status(disk.path / "run").state != "running")
    resumed = hpcal.calibrate(watched.path, disk.path / "run", progress=False)
    assert np.array_equal(draws_of(resumed), draws_of(hpcal.summary(unbroken.run)))
