"""The kernel computes the model: against a NumPy transcription, and the authors' Fortran."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from cz.transcription import ACTIVE, simulate
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from hpcal.models.cz import mean_state
from hpcal.models.cz.engine import Engine
from hpcal.models.cz.parameters import FIELDS, SEASONS, STANDARD

REFERENCE = Path(__file__).parents[3] / "shared" / "cz" / "reference.h5"
CLASSIC = REFERENCE.with_name("classic")
TOLERANCE = 1e-8
LATE_TOLERANCE = 1e-3  # after step 180, since the model amplifies rounding errors

needs_reference = pytest.mark.skipif(
    not (REFERENCE.exists() and CLASSIC.exists()),
    reason=f"the Fortran program's outputs and mean state, which cannot be shipped, "
    f"are not in {REFERENCE.parent}",
)


def reference_cases():
    if not REFERENCE.exists():
        return ["absent"]
    with h5py.File(REFERENCE) as file:
        return list(file["cases"])


def assert_agree(run, expected, names=("output", *FIELDS)):
    for name in names:
        np.testing.assert_allclose(
            run[name], expected[name], rtol=0, atol=TOLERANCE, equal_nan=False, err_msg=name
        )


@pytest.mark.parametrize("season", ["cycle", "annual", "january", "july"])
def test_every_field_matches_the_transcription_for_five_years(shipped, engine_for, season):
    expected = simulate(shipped, season, STANDARD, 180)
    assert_agree(engine_for(season).run({}, 180, fields=True), expected)


@pytest.mark.parametrize("kick", [5.0, -5.0])
def test_a_hard_kick_matches_through_extra_substeps_and_the_warmest_sea(shipped, engine_for, kick):
    expected = simulate(shipped, "july", STANDARD | {"kick": kick}, 72)
    assert expected["substeps"].max() > 2
    assert (expected["sst"] + shipped["sst"][6][ACTIVE]).max() == pytest.approx(30)
    assert_agree(engine_for("july").run({"kick": kick}, 72, fields=True), expected)


def near_standard(name):
    if name == "kick":
        return st.floats(-2, 2).filter(lambda kick: abs(kick) > 0.01)
    if name == "tloss":
        return st.floats(0.95, 1)
    return st.floats(0.8, 1.2).map(lambda factor: factor * STANDARD[name])


@pytest.mark.slow
@settings(max_examples=10, derandomize=True, deadline=None, phases=[Phase.generate])
@given(
    season=st.sampled_from(SEASONS),
    theta=st.fixed_dictionaries({name: near_standard(name) for name in STANDARD}),
)
def test_any_parameters_match_the_transcription(shipped, engine_for, season, theta):
    expected = simulate(shipped, season, theta, 54)
    assert_agree(engine_for(season).run(theta, 54, fields=True), expected)


def test_the_comparison_notices_one_part_in_a_million(shipped, engine_for):
    expected = simulate(shipped, "july", STANDARD, 36)
    run = engine_for("july").run({"gam2": STANDARD["gam2"] * (1 + 1e-6)}, 36, fields=True)
    with pytest.raises(AssertionError):
        assert_agree(run, expected)


@needs_reference
@pytest.mark.parametrize("name", reference_cases())
def test_the_kernel_matches_the_fortran_program(name):
    with h5py.File(REFERENCE) as file:
        case, saved = file["cases"][name], file["step"][:] - 1
        season, theta = case.attrs["season"], json.loads(case.attrs["parameters"])
        expected = {key: values[:] for key, values in case.items()}
    engine = Engine(mean_state.phases(mean_state.read(CLASSIC), season), "float64")
    run = engine.run(theta, 720, fields=True)
    assert_agree({key: run[key][saved] for key in FIELDS}, expected, FIELDS)
    error = np.abs(run["output"] - expected["nino34"])
    assert error[:180].max() <= TOLERANCE
    assert error.max() <= LATE_TOLERANCE
