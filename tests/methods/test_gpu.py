"""Training on a GPU gives what training on the CPU does, to the bounds of test_neural.py."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from closed_forms import CUBIC_VALUES, assert_cubic, assert_gaussian, banana_case, cubic_job
from scipy import stats
from stopped_training import stop_at_lesson
from support import calibrated, draws_of, python_job, run_command
from user_models import red_noise

import hpcal
from hpcal.methods.neural import fitting
from hpcal.methods.neural.estimators import Shape
from hpcal.methods.neural.examples import SERIES_FOR_GPU
from hpcal.methods.neural.network import Network

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="needs an NVIDIA GPU, and a build of torch with CUDA"
)

CLOSE = 0.2
METHODS = {
    "npe": {"name": "npe"},
    "mdn": {"name": "npe", "estimator": "mdn"},
    "snpe": {"name": "snpe"},
    "truncated": {"name": "snpe", "proposal": "truncated"},
    "hybrid": {"name": "snpe", "start": "eki"},
    "nle": {"name": "nle"},
    "nre": {"name": "nre"},
}


def on_gpu(job, simulations, **method):
    return job | {"method": {"name": "npe", "simulations": simulations, "device": "cuda"} | method}


def red_noise_job():
    values = red_noise({"memory": 0.4}, np.random.default_rng(0))
    priors = {"memory": {"prior": "uniform", "lower": -0.9, "upper": 0.9}}
    return python_job("red_noise", priors, {"values": values}) | {"summary": {"kind": "learned"}}


@pytest.mark.parametrize("kind", ["nsf", "maf", "mdn", "ratio"])
@pytest.mark.parametrize("series", [0, 70])
def test_scores_and_gradients_are_those_of_the_cpu(kind, series):
    results = []
    for device in "cpu", "cuda":
        network = Network(Shape(kind, 3, 4, series), device, rng := np.random.default_rng(0))
        network.weights += 0.05 * rng.standard_normal(len(network.weights)) * network.mask
        targets, context = rng.standard_normal((2, 50, 3)), rng.standard_normal((50, 4 + series))
        scores, backward = network.differentiable(targets, context)
        backward(rng.random((2, 50), "f4"))
        results.append((scores, network.gradient, network.scores(targets, context[:1])))
    for cpu, gpu in zip(*results, strict=True):
        assert np.abs(gpu - cpu).max() < 1e-3 * np.abs(cpu).max()


@pytest.mark.parametrize("method", METHODS)
def test_a_curved_posterior_matches_quadrature(tmp_path, method):
    job, exact = banana_case()
    draws = draws_of(calibrated(on_gpu(job, 2000, **METHODS[method]), tmp_path))
    assert_gaussian(draws, *exact, within=CLOSE)
    across = stats.median_abs_deviation(draws[:, 1] + draws[:, 0] ** 2, scale="normal")
    assert across == pytest.approx(0.1, rel=CLOSE)


def test_a_learned_summary_finds_a_correlation(tmp_path):
    job = on_gpu(red_noise_job(), 10_000)
    row, values = calibrated(job, tmp_path).parameters["memory"], job["observations"]["values"]
    power = values[:-1] @ values[:-1]
    assert 1 - CLOSE < row["sd"] * power**0.5 < 2**0.5
    assert abs(row["mean"] - values[1:] @ values[:-1] / power) < 2 * power**-0.5


@pytest.mark.parametrize("method", ["npe", "mdn", "snpe", "nre"])
def test_training_that_is_stopped_goes_on_to_the_same_draws(tmp_path, monkeypatch, method):
    rounds = {"rounds": 2} if method in ("snpe", "nre") else {}
    job = on_gpu(red_noise_job(), 1000, **METHODS[method], **rounds)
    unbroken = calibrated(job, tmp_path / "unbroken")
    lessons = stop_at_lesson(monkeypatch, 3)
    with pytest.raises(hpcal.Stopped):
        calibrated(job, tmp_path)
    np.testing.assert_array_equal(draws_of(calibrated(job, tmp_path)), draws_of(unbroken))
    assert lessons[:4] == [0, 100, 200, 200]


def test_a_trained_run_answers_where_there_is_no_gpu(tmp_path):
    result = calibrated(on_gpu(cubic_job(), 1000, estimator="maf"), tmp_path)
    run, values = result.status.run, ",".join(map(str, CUBIC_VALUES))
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    shown = json.loads(run_command("infer", run, "--values", values, "--json", env=hidden).stdout)
    answer = hpcal.infer(run, CUBIC_VALUES)
    assert shown["parameters"]["a"]["mean"] == answer.parameters["a"]["mean"]
    for each in result, answer:
        assert_cubic(draws_of(each), within=CLOSE)


@pytest.mark.parametrize("launch", [{"ranks": 3}, {}], ids=["mpi", "workers"])
def test_workers_do_not_load_torch_and_change_no_draw(tmp_path, watched, launch):
    watched.edit(
        '"eki", ensemble = 20, iterations = 5', '"npe", simulations = 100, device = "cuda"'
    )
    alone = hpcal.calibrate(watched.path, tmp_path / "alone", progress=False)
    watched.trouble('log("loaded", "torch" in sys.modules)')
    run_command("calibrate", watched.path, *([] if launch else ["--workers", 2]), **launch)
    assert set((tmp_path / "loaded").read_text().split()) == {"False"}
    np.testing.assert_array_equal(draws_of(hpcal.summary(watched.run)), draws_of(alone))


@pytest.mark.parametrize(
    ("length", "summary", "device"),
    [
        (SERIES_FOR_GPU, {"summary": {"kind": "learned"}}, "cuda"),
        (SERIES_FOR_GPU - 1, {"summary": {"kind": "learned"}}, "cpu"),
        (SERIES_FOR_GPU, {}, "cpu"),
    ],
)
def test_auto_takes_the_gpu_only_to_read_a_long_series(
    tmp_path, monkeypatch, length, summary, device
):
    def train(training, *rest):
        assert training.network.device == device
        return replace(training, optimiser=None)

    monkeypatch.setattr(fitting, "train", train)
    model = tmp_path / "model.py"
    model.write_text(f"def run(theta, rng): return rng.normal(theta['a'], 1, {length})")
    job = cubic_job() | {"model": {"python": f"{model}:run"}} | summary
    job["observations"]["values"] = np.random.default_rng(0).standard_normal(length)
    calibrated(on_gpu(job, 100, device="auto"), tmp_path)
