import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
import xarray
from support import BIN, MODELS, SHORT_TWIN, STANDARD_NORMAL, run_command, shared
from user_models import ragged

import hpcal
from hpcal.seeds import Stage, generator

CZ = {"model": {"builtin": "cz", "years": 2}}


def simulated(tmp_path, job, **options):
    return xarray.load_dataset(hpcal.simulate(job, tmp_path / "out.nc", progress=False, **options))


def test_one_run_needs_only_a_model_and_matches_the_reference(tmp_path):
    with h5py.File(shared("cz", "reference.h5")) as reference:
        case, steps = reference["cases/all_changed"], reference["step"][()]
        climatology = json.dumps(str(shared("cz", "classic")))
        (tmp_path / "job.toml").write_text(f'[model]\nbuiltin = "cz"\nclimatology = {climatology}')
        values = [f"--set={k}={v}" for k, v in json.loads(case.attrs["parameters"]).items()]
        run_command("simulate", "job.toml", "--out", "a.nc", "--fields", *values, cwd=tmp_path)
        run = xarray.load_dataset(tmp_path / "a.nc")
        assert run["output"].dims == ("member", "value")
        assert np.abs(run["output"][0] - case["nino34"][()]).max() < 1e-3
        assert np.abs(run["sst"][0, steps - 1] - case["sst"][()]).max() < 1e-8
        assert np.array_equal(run["lat"], reference["lat"])
        assert np.array_equal(run["lon"], reference["lon"])


def test_fields_have_coordinates_and_agree_with_the_index(tmp_path):
    run = simulated(tmp_path, CZ, fields=True)
    box = run["sst"].sel(lat=slice(-5, 5), lon=slice(190, 240)).mean(["lat", "lon"])
    assert box.values == pytest.approx(run["output"].values)
    assert run["time"].dt.month.values[:5].tolist() == [1, 2, 2, 2, 3]
    assert run["thermocline"].units == "m"


def test_a_member_is_the_same_alone_in_a_batch_and_under_mpi(tmp_path):
    (job := tmp_path / "job.toml").write_text(SHORT_TWIN)
    run_command("simulate", job, "--draws", 50, "--out", tmp_path / "mpi.nc", ranks=3)
    batch = xarray.load_dataset(tmp_path / "mpi.nc")
    assert batch["output"].shape == (50, 216)
    assert batch["output"][:7].equals(simulated(tmp_path, job, draws=7)["output"])
    alone = simulated(tmp_path, job, values={"gam2": batch["gam2"][31].item()})
    assert np.array_equal(alone["output"][0], batch["output"][31])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.toml", "mpi.nc", "out.nc"]


@pytest.mark.slow
def test_a_worker_with_a_cached_kernel_stays_under_200_mb(tmp_path):
    (job := tmp_path / "job.toml").write_text(SHORT_TWIN.replace("july", "cycle"))
    simulated(tmp_path, job)
    (tmp_path / "measured.py").write_text(
        "import hpcal\n"
        "if not hpcal.simulate('job.toml', 'out.nc', draws=1000):\n"
        "    print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    words = [BIN / "mpiexec", "-n", "2", sys.executable, "measured.py"]
    assert int(subprocess.check_output(words, cwd=tmp_path)) * 1024 < 200e6


def test_runs_that_blow_up_are_kept_with_their_reason(tmp_path):
    job = CZ | {"parameters": {"drag": {"prior": "loguniform", "lower": 0.01, "upper": 100}}}
    runs = simulated(tmp_path, job, draws=30)
    failed = runs["failure"] != ""
    assert 0 < failed.sum() < 30
    assert "blew up" in runs["failure"][failed][0].item()
    assert runs["output"][failed].isnull().all()
    assert runs["output"][~failed].notnull().all()


def test_a_python_model_gets_set_fixed_and_median_values(tmp_path):
    job = {
        "model": {"python": f"{MODELS}:identity", "fixed": {"k": 7}},
        "parameters": {"x": STANDARD_NORMAL | {"mean": 2}, "y": STANDARD_NORMAL},
    }
    assert simulated(tmp_path, job, values={"y": 5})["output"].values.tolist() == [[7, 2, 5]]


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        (CZ, {"values": {"gamma2": 1}}, "did you mean 'gam2'"),
        (CZ, {"values": {"gam2": np.nan}}, "gam2 is nan"),
        (CZ, {"values": {"drag": 50}}, "the run failed: the model blew up"),
        (CZ, {"draws": 5}, r"no \[parameters\]"),
        ({"model": {"builtin": "cz", "years": 5000}}, {"fields": True}, "up to 72000 steps"),
    ],
)
def test_a_faulty_request_writes_nothing(tmp_path, job, options, message):
    with pytest.raises(hpcal.HpcalError, match=message):
        simulated(tmp_path, job, **options)
    assert not list(tmp_path.iterdir())


def test_shorter_outputs_end_in_nan(tmp_path):
    job = {"model": {"python": f"{MODELS}:ragged"}, "parameters": {"x": STANDARD_NORMAL}}
    lengths = [len(ragged({}, generator(0, Stage.MODEL, 0, member))) for member in range(40)]
    expected = np.where(np.arange(4) < np.c_[lengths], 1, np.nan)
    np.testing.assert_equal(simulated(tmp_path, job, draws=40)["output"].values, expected)


def test_an_error_keeps_the_sound_runs_for_the_next_attempt(watched):
    words = "simulate", watched.path, "--draws", 80, "--out", watched.folder / "out.nc"
    watched.trouble("ctypes.string_at(0)")
    assert "a worker died" in run_command(*words, "--workers", 1, status=1).stderr
    watched.calm()
    watched.edit("model.python", "model.timeout = 60\nmodel.python")
    run_command(*words)
    assert watched.finished.count(watched.finished[0]) == 1


def test_a_link_is_followed(tmp_path):
    (tmp_path / "out.nc").symlink_to(tmp_path / "scratch" / "a.nc")
    simulated(tmp_path, CZ)
    assert (tmp_path / "out.nc").is_symlink()
    assert [path.name for path in (tmp_path / "scratch").iterdir()] == ["a.nc"]
