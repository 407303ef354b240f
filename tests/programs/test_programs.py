"""Models that are programs: what they get, what comes of each failure, and what is left behind."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray
from support import STANDARD_NORMAL, command, draws_of, run_command, tiered, wait_until
from watched import LAUNCHES, is_gone

import hpcal
from hpcal.job.job import load_job
from hpcal.models.program.process import Slot
from hpcal.runtime.placement import slots

NASTY = """-a b 'c' "d" $(touch pwned) `touch pwned` {x} é;"""
GOOD = 'echo "$1" >out.txt; echo 1 >>out.txt'
# One child leaves its session, and is orphaned at once.
HANG = """(setsid sh -c 'trap "" TERM; echo $$ >>"$0"; exec sleep 600' "$HERE/pids" &)
sleep 600 & echo $! >>"$HERE/pids"; wait"""


def script(folder, body):
    (path := folder / "model").write_text(f'#!/bin/sh\nHERE=$(dirname "$0")\n{body}\n')
    path.chmod(0o755)


def job_in(folder, body=GOOD, method="eki", **model):
    """As a file, with observations whose posterior is x = -0.5 ± 0.1."""
    script(folder, body)
    model = {"command": ["./model", "{x}"], "output": "out.txt"} | model
    size = "ensemble = 12, iterations = 2" if method == "eki" else "simulations = 400"
    text = "\n".join(f"model.{key} = {json.dumps(value)}" for key, value in model.items())
    (path := folder / "job.toml").write_text(
        f"""{text}
        parameters.x = {{ prior = "normal", mean = 0, sd = 1 }}
        observations = {{ values = [-0.505, 1], noise_sd = 0.1 }}
        method = {{ name = "{method}", {size} }}"""
    )
    return path


def when_large(trouble):
    return f"""if awk "BEGIN {{ exit !($1 > 1) }}"; then\n{trouble}\nelse {GOOD}; fi"""


def simulated(job, **options):
    return xarray.load_dataset(hpcal.simulate(job, job.with_suffix(".nc"), **options))


def assert_all_gone(folder):
    pids = [*map(int, (folder / "pids").read_text().split())]
    assert pids
    for pid in pids:
        wait_until(lambda pid=pid: not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)), 5)


def test_a_run_gets_its_own_folder_with_its_files_values_and_seed(tmp_path):
    (folder := tmp_path / NASTY).mkdir()
    (folder / "in/put").mkdir(parents=True)
    files = {
        "in/put/a": "1",
        "big": "2",
        NASTY: "3",
        "t.in": "{x} {n} {seed}\r\n",
        "m.nml": "&a X = 1 /",
        "helper.py": "",
        "model.py": """
import helper, os, pathlib, sys
assert sys.argv[1:3] == [NASTY, "--name=" + NASTY] and os.path.islink("big")
assert "PMI_RANK" not in os.environ and os.environ["OMP_NUM_THREADS"]
x, n, seed = sys.stdin.read().split()
assert n == "100"
print(sys.argv[3], x, open("m.nml").read().split()[3], seed)
print(*(open(name).read() for name in ("in/put/a", "big", NASTY)))
pathlib.Path("in/put/a").write_text("spoilt")
""".replace("NASTY", repr(NASTY.replace("{x}", "{}"))),
    }
    for name, text in files.items():
        (folder / name.replace("{x}", "{}")).write_text(text)
    word = NASTY.replace("{x}", "{}")
    job = job_in(
        folder,
        command=[sys.executable, "-S", "model.py", word, f"--name={word}", "{x}"],
        **{"output": "stdout", "stdin": "t.in", "templates": "t.in", "namelist": "m.nml"},
        **{"copies": ["in"], "links": ["big"], "fixed.n": 100},
    )
    runs = simulated(job, draws=3)
    output = runs["output"].values
    assert np.array_equal(output[:, :3].T, [runs["x"].values] * 3)
    assert len({*output[:, 3]}) == 3
    assert output[:, 4:].tolist() == [[1, 2, 3]] * 3
    assert simulated(job, draws=3)["output"].equals(runs["output"])
    assert not [*tmp_path.rglob("pwned"), *folder.glob("*.runs")]


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("echo too warm >&2; exit 3", "exited with status 3; it said: too warm"),
        (f"{GOOD}; kill -SEGV $$", "Segmentation fault"),
        (HANG, "passed the timeout of 1 s"),
        (":", "wrote no out.txt in its own folder; an old one"),
        (": >out.txt", "out.txt: is empty"),
        ("echo 1 >out.txt", "gives 1 values, but the observations have 2"),
        ('cp -p "$HERE/out.txt" .', "left an old out.txt behind"),
        ("echo 1 '*****' >out.txt", "overflow"),
        ("echo 1 NaN >out.txt", "1 of the output's 2 values are missing, NaN"),
    ],
    ids=["fails", "crashes", "hangs", "nothing", "empty", "half", "old", "overflow", "nan"],
)
def test_a_failed_run_is_kept_and_named_with_its_reason(tmp_path, trouble, reason):
    (tmp_path / "out.txt").write_text("-0.5 1")
    os.utime(tmp_path / "out.txt", (1e9, 1e9))
    status = hpcal.calibrate(job_in(tmp_path, when_large(trouble), timeout=1)).status
    assert 0 < status.failed == len(status.failed_runs) < 6
    for run in status.failed_runs:
        assert reason in run["reason"]
        assert (Path(run["folder"]) / "stderr").exists()
    assert reason in status.warnings[-1]
    assert {path.name for path in status.run.iterdir()}.isdisjoint({"work", "kept"})
    if trouble == HANG:
        assert_all_gone(tmp_path)
        assert status.failed_runs[0]["folder"] in run_command("status", status.run).stdout


def test_an_input_that_is_also_the_output_must_be_written_anew(tmp_path):
    (tmp_path / "out.txt").write_text("-0.5 1")
    runs = simulated(job_in(tmp_path, when_large(":"), copies="out.txt"), draws=12)
    assert ["old out.txt" in text for text in runs["failure"].values] == [*(runs["x"].values > 1)]


def test_simulate_knows_half_an_output_by_the_other_runs(tmp_path):
    runs = simulated(job_in(tmp_path, when_large("echo 1 >out.txt")), draws=12)
    assert ["1 of the 2" in text for text in runs["failure"].values] == [*(runs["x"].values > 1)]


def test_a_retry_has_a_fresh_folder_and_the_same_seed(tmp_path):
    body = f"""test -e litter && exit 9; touch litter; echo "$2" >>"$HERE/seeds"
    test "$(grep -cx "$2" "$HERE/seeds")" = 3 && {{ {GOOD}; }}"""
    job = job_in(tmp_path, body, command=["./model", "{x}", "{seed}"], retries=1, keep=True)
    with pytest.raises(hpcal.HpcalError, match=r"12 of the 12 .* in each of 2 tries"):
        hpcal.calibrate(job)
    job.write_text(job.read_text().replace("retries = 1", "retries = 2"))
    status = hpcal.calibrate(job).status
    assert (status.failed, status.failed_runs) == (0, [])
    assert len([*status.run.glob("kept/*/litter")]) == status.simulations


def test_a_program_that_changes_is_another_model(tmp_path):
    job = job_in(tmp_path, f'{GOOD}; echo 2 >>"$HERE/data"', links="data")
    (tmp_path / "data").write_text("1")
    with pytest.raises(hpcal.HpcalError, match="data changed while the job ran"):
        hpcal.calibrate(job)
    (tmp_path / "data").write_text("1")
    script(tmp_path, GOOD)
    with pytest.raises(hpcal.BadInput, match=r"model\.files\../model has changed"):
        hpcal.calibrate(job)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"command": "./model {x}"}, "line 1: .* a list of words"),
        ({"command": ["./modle", "{x}"]}, "no program .* did you mean 'model'"),
        ({"command": ["./job.toml", "{x}"]}, "not executable"),
        ({"command": ["./model"]}, "x does not reach the program"),
        ({"command": ["./model", "{X}"]}, r"did you mean \{x\}"),
        ({"output": "../out.txt"}, "line 2: .* inside a run's own folder"),
        ({"output": "in/out.txt", "links": "in"}, "all runs would share in/out.txt"),
        ({"copies": "absent"}, "line 3: .*absent does not exist"),
        ({"copies": "."}, "inside a run's own folder|holds the job"),
        ({"namelist": "model"}, "line 3: .*no namelist group"),
        ({"fixed.c": 1}, "line 3: model.fixed: c does not reach"),
        ({"output": "{seed}.txt"}, "line 2: .* takes no"),
        ({"length": 3}, r"line \d: .*gives 3 values a run, but the observations have 2"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_faulty_job_is_refused_before_any_run(tmp_path, model, message):
    (tmp_path / "in").mkdir()
    with pytest.raises(hpcal.BadInput, match=message):
        hpcal.calibrate(job_in(tmp_path, 'touch "$HERE/ran"', **model))
    assert {path.name for path in tmp_path.iterdir()} == {"in", "model", "job.toml"}


def test_an_argument_that_names_an_inputs_original_gets_the_runs_own(tmp_path):
    (folder := tmp_path / "job").mkdir()
    (tmp_path / "in.txt").write_text("{x}")
    words = ["./model", "../in.txt", f"--in={tmp_path}/in.txt"]
    job = job_in(
        folder, "echo $(cat $1) $(cat ${2#*=}) >out.txt", command=words, templates="../in.txt"
    )
    assert simulated(job, values={"x": 0.5})["output"].values.tolist() == [[0.5, 0.5]]


def test_a_whole_run_directory_may_be_copied_but_for_its_links(tmp_path):
    (tmp_path / "case/big").mkdir(parents=True)
    for name in "small", "big/data", "out.txt":
        (tmp_path / "case" / name).write_text("1\n")
    body = "test -L big -a ! -L small -a ! -e out.txt && cat small big/data >out.txt"
    job = job_in(tmp_path, body, **{'copies."."': "case", "links.big": "case/big"})
    assert simulated(job)["output"].values.tolist() == [[1, 1]]


def test_other_linked_data_make_another_job(tmp_path):
    for number, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "forcing").write_text(name)
        with (tmp_path / f"{name}.nc").open("wb") as file:
            file.seek(150_000_000)
            file.write(bytes([number]))
    jobs = (job_in(tmp_path, **{"links.data": name}) for name in ("a", "b", "a.nc", "b.nc"))
    assert len({str(load_job(job).identity()) for job in jobs}) == 4


@pytest.mark.parametrize(("share_a_node", "threads"), [(True, 2), (False, 8)])
def test_local_workers_share_their_tasks_cores(tmp_path, monkeypatch, share_a_node, threads):
    monkeypatch.setattr(os, "environ", {"SLURM_CPUS_PER_TASK": "8", "SLURM_CPUS_ON_NODE": "8"})
    assert slots(load_job(job_in(tmp_path)).model, 4, share_a_node) == [Slot((), threads)] * 4


def test_a_script_saved_on_windows_is_explained(tmp_path):
    job = job_in(tmp_path)
    (tmp_path / "model").write_text("#!/bin/sh\r\n")
    with pytest.raises(hpcal.BadInput, match="carriage return"):
        hpcal.calibrate(job)


@pytest.mark.parametrize(
    "launch", ["alone", *(pytest.param(x, marks=pytest.mark.slow) for x in ("workers", "mpi"))]
)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_stopping_leaves_no_process_behind(tmp_path, launch, number):
    job = job_in(tmp_path, f'test -e "$HERE/calm" || {{ {HANG}; }}\n{GOOD}')
    ranks, options = LAUNCHES[launch]
    with subprocess.Popen(command("calibrate", job, *options, ranks=ranks)) as process:
        pids, count = tmp_path / "pids", 2 if launch == "alone" else 4
        wait_until(lambda: pids.exists() and len(pids.read_text().split()) >= count)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        assert process.wait(30) == (75 if number == signal.SIGTERM else -9)
    assert_all_gone(tmp_path)
    wait_until(lambda: all(map(is_gone, family)), 15)
    (tmp_path / "calm").touch()
    status = hpcal.calibrate(job).status
    assert (status.failed, status.failed_runs) == (0, [])


@pytest.mark.slow
def test_the_posterior_is_the_same_however_the_job_is_launched(tmp_path):
    job = job_in(tmp_path, 'echo "$1 1.0$2" >out.txt', command=["./model", "{x}", "{seed}"])
    found = []
    for name, (ranks, options) in LAUNCHES.items():
        run_command("calibrate", job, "--out", tmp_path / name, *options, ranks=ranks)
        found.append(draws_of(hpcal.summary(tmp_path / name)).tolist())
    assert found[1:] == found[:-1]


@pytest.mark.parametrize(
    "method", tiered([], ["ces", "eks", "uki", "npe", "boed"], ["snpe", "nle", "nre"])
)
def test_every_method_finds_a_programs_exact_posterior(tmp_path, method):
    job = job_in(tmp_path, method=method)
    job.write_text(job.read_text().replace("= 400", "= 24" if method == "boed" else "= 1000"))
    draws = draws_of(hpcal.calibrate(job))
    assert (draws.mean(), draws.std()) == pytest.approx((-0.5, 0.0995), abs=0.03)


@pytest.mark.slow
def test_an_mpi_program_gets_its_own_ranks_within_an_mpi_job(tmp_path):
    (tmp_path / "ranks.py").write_text(
        "import sys\nfrom mpi4py.MPI import COMM_WORLD as world\n"
        "total = world.reduce(float(sys.argv[1]))\n"
        "world.rank or print(total, world.size)"
    )
    words = [sys.executable, "ranks.py", "{x}"]
    job = job_in(tmp_path, command=words, output="stdout", tasks=2)
    run_command("simulate", job, "--draws=3", "--out", tmp_path / "out.nc", ranks=3)
    runs = xarray.load_dataset(tmp_path / "out.nc")
    assert runs["output"].values.tolist() == [[2 * x, 2] for x in runs["x"].values]


def test_a_field_may_lack_what_the_observations_lack(tmp_path):
    script(tmp_path, 'echo "$1 NaN $1" >out.txt')
    (tmp_path / "observed.txt").write_text("-0.5\nNA\n-0.5\n")
    job = {
        "model": {"command": [tmp_path / "model", "{x}"], "output": "out.txt"},
        "parameters": {"x": STANDARD_NORMAL},
        "observations": {"file": tmp_path / "observed.txt", "noise_sd": 0.1},
        "method": {"name": "uki"},
    }
    draws = draws_of(hpcal.calibrate(job, tmp_path / "run"))
    assert (draws.mean(), draws.std()) == pytest.approx((-100 / 201, 201**-0.5), abs=0.005)
