"""What a caller can rely on from one run to the next."""

import numpy as np
import pytest

from hpcal.errors import FailedRun
from hpcal.models.cz import mean_state
from hpcal.models.cz.engine import Engine
from hpcal.models.cz.parameters import FIELDS, POSITIVE, STANDARD

BLOW_UPS = [{"tloss": 2.0}, {"drag": 10.0}, {"kick": 1e6}, {"gam1": -20.0}]

in_both_precisions = pytest.mark.parametrize("precision", ["float64", "float32"])


def assert_identical(run, other):
    assert run.keys() == other.keys()
    for name in run:
        assert run[name].tobytes() == other[name].tobytes(), name


def test_fields_come_only_on_request_and_cover_the_basin(engine_for):
    assert list(engine_for("cycle").run({}, 5)) == ["output"]
    run = engine_for("cycle").run({}, 5, fields=True)
    shapes = {name: values.shape for name, values in run.items()}
    assert shapes == {"output": (5,)} | dict.fromkeys(FIELDS, (5, 20, 27))


@pytest.mark.parametrize("season", ["cycle", "july"])
def test_float32_tracks_float64_for_three_years(engine_for, season):
    single = engine_for(season, "float32").run({}, 108)["output"]
    double = engine_for(season).run({}, 108)["output"]
    assert np.abs(single - double).max() < 0.01  # °C, the last digit of an observed index


def test_float32_computes_in_float32(engine_for):
    single = engine_for("july", "float32").run({}, 36, fields=True)
    double = engine_for("july").run({}, 36, fields=True)
    for name in FIELDS:
        assert single[name].dtype == np.float32
        # A float64 run that was only rounded at the end would be equal nearly everywhere.
        assert np.mean(single[name] == double[name].astype(np.float32)) < 0.5, name


@pytest.mark.parametrize("name", STANDARD)
def test_every_parameter_changes_the_output(engine_for, name):
    engine = engine_for("cycle")
    changed = engine.run({name: 0.99 * STANDARD[name]}, 108)["output"]
    assert np.abs(changed - engine.run({}, 108)["output"]).max() > 1e-4


@in_both_precisions
@pytest.mark.parametrize("season", ["cycle", "july"])
def test_without_a_kick_the_model_stays_exactly_at_rest(shipped, season, precision):
    engine = Engine(mean_state.phases(shipped, season), precision)
    for name, values in engine.run({"kick": 0.0}, 72, fields=True).items():
        assert not values.any(), name


@in_both_precisions
def test_a_run_is_the_same_whatever_ran_before(shipped, precision):
    engine = Engine(mean_state.phases(shipped, "cycle"), precision)
    first = engine.run({}, 100, fields=True)
    engine.run({name: 0.9 * value for name, value in STANDARD.items()}, 77)
    assert_identical(engine.run({}, 100, fields=True), first)
    for theta in *BLOW_UPS, {"alpha": np.nan}, {"eps": 0.0}:
        with pytest.raises(FailedRun):
            engine.run(theta, 720)
        assert_identical(engine.run({}, 100, fields=True), first)


def test_a_later_run_leaves_an_earlier_result_alone(engine_for):
    run = engine_for("cycle").run({}, 20, fields=True)
    kept = {name: values.copy() for name, values in run.items()}
    engine_for("cycle").run({"kick": 1.0}, 20, fields=True)
    assert_identical(run, kept)


@in_both_precisions
def test_asking_for_fields_does_not_change_the_output(engine_for, precision):
    engine = engine_for("cycle", precision)
    assert_identical({"output": engine.run({}, 720, fields=True)["output"]}, engine.run({}, 720))


@pytest.mark.parametrize("steps", [1, 2, 13, 14, 100])
def test_a_shorter_run_is_a_prefix_of_a_longer_one(engine_for, steps):
    longer = engine_for("cycle").run({}, 150, fields=True)
    prefix = {name: values[:steps] for name, values in longer.items()}
    assert_identical(engine_for("cycle").run({}, steps, fields=True), prefix)


@in_both_precisions
@pytest.mark.parametrize("theta", BLOW_UPS, ids=str)
def test_a_blow_up_fails_at_the_same_step_with_or_without_fields(engine_for, precision, theta):
    messages = set()
    for fields in False, True:
        with pytest.raises(FailedRun, match=r"blew up at step \d+") as failure:
            engine_for("cycle", precision).run(theta, 720, fields)
        messages.add(str(failure.value))
    assert len(messages) == 1


@in_both_precisions
@pytest.mark.parametrize("name", STANDARD)
def test_a_nan_parameter_fails_the_run(engine_for, precision, name):
    with pytest.raises(FailedRun):
        engine_for("cycle", precision).run({name: np.nan}, 720)


@pytest.mark.parametrize("name", POSITIVE)
@pytest.mark.parametrize("value", [0.0, -0.3])
def test_friction_that_is_not_positive_fails_the_run(engine_for, name, value):
    with pytest.raises(FailedRun, match=f"{name} must be positive"):
        engine_for("cycle").run({name: value}, 720)
