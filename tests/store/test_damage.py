"""Damage is noticed, and only what it cost is redone."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from watched import STOP

import hpcal
from hpcal.errors import Damaged
from hpcal.store import hdf5, seals
from hpcal.store.parts import Outcome, missing_members, stored_parts, write_part


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


HARMS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "flipped": flip,
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize(
    ("pattern", "repeated"),
    [
        ("batches/00000.h5", 20),
        ("batches/00001.h5", 20),
        ("batches/*.parts/*.h5", 10),
        ("checkpoints/00002.h5", 0),
        ("checkpoints/0*.h5", 0),
        ("run.h5", 0),
        ("checkpoints/run.h5", 0),
        ("claim-*", 0),
        ("*/00001.h5", 20),
    ],
)
def test_a_stopped_run(watched, unbroken, monkeypatch, harm, pattern, repeated):
    monkeypatch.setattr("hpcal.store.claims.SILENCE", 0.2)
    watched.trouble(STOP)
    with pytest.raises(hpcal.Stopped):
        watched.calibrate()
    watched.calm()
    paths = list(watched.run.glob(pattern))
    assert paths
    for path in paths:
        HARMS[harm](path)
    assert watched.status.simulations <= 50
    assert watched.calibrate().status == watched.status
    assert len(watched.finished) == len(unbroken.finished) + repeated
    assert watched.status.warnings == unbroken.status.warnings
    assert watched.matches(unbroken)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize(("name", "repeated"), [("batches/00001.h5", 20), ("posterior.nc", 0)])
def test_a_finished_run(watched, unbroken, harm, name, repeated):
    watched.copy_run(unbroken)
    HARMS[harm](watched.run / name)
    if name == "posterior.nc":
        with pytest.raises(hpcal.HpcalError, match=r"damaged|no posterior"):
            hpcal.summary(watched.run)
    elif harm != "flipped":
        assert "00001.h5 is" in watched.status.warnings[-1]
    watched.calibrate()
    assert len(watched.finished) == repeated
    assert watched.status.simulations == unbroken.status.simulations
    assert watched.matches(unbroken)


@pytest.mark.parametrize("pattern", ["batches/00000.h5", "batches/00002.parts/*.h5"])
def test_damage_while_the_run_is_live(watched, monkeypatch, pattern):
    monkeypatch.setattr("hpcal.store.batches.KEPT_BYTES", 0)
    monkeypatch.setattr("hpcal.runtime.dispatch.LARGEST_TASK", 5)
    watched.edit('"eki"', '"ces", draws = 200')
    expected = hpcal.calibrate(watched.path, watched.folder / "unbroken", progress=False)
    (watched.folder / "finished").write_text("")
    watched.trouble(
        f"next(HERE.glob('job.run/{pattern}')).write_bytes(bytes(999)); (HERE / 'trouble').unlink()"
    )
    assert np.array_equal(watched.calibrate().draws["x"], expected.draws["x"])
    assert len(watched.finished) == 100 + (5 if "parts" in pattern else 20)


def test_runs_without_any_record_are_kept_and_refused(watched, unbroken):
    watched.copy_run(unbroken)
    shutil.rmtree(watched.run / "checkpoints")
    flip(watched.run / "run.h5")
    with pytest.raises(hpcal.BadInput, match=r"both copies of run\.h5"):
        watched.calibrate()
    assert watched.status.simulations == unbroken.status.simulations


def test_another_batch_in_this_one_s_place_is_never_used(watched, unbroken):
    watched.copy_run(unbroken)
    shutil.rmtree(watched.run / "checkpoints")
    (watched.run / "posterior.nc").unlink()
    shutil.copy(watched.run / "batches" / "00000.h5", watched.run / "batches" / "00001.h5")
    watched.calibrate()
    assert len(watched.finished) == 20
    assert watched.matches(unbroken)


def test_a_newer_format_is_refused_and_not_taken_for_damage(watched, unbroken, monkeypatch):
    watched.copy_run(unbroken)
    monkeypatch.setattr(seals, "FORMAT_VERSION", 0)
    with pytest.raises(hpcal.HpcalError, match="has format 1; this hpcal reads 0"):
        watched.calibrate()


@settings(derandomize=True, deadline=None)
@given(st.data())
def test_any_change_of_a_file_is_noticed(tmp_path_factory, data):
    hdf5.save(path := tmp_path_factory.mktemp("sealed") / "a.h5", {"x": np.arange(500.0)}, runs=5)
    content = path.read_bytes()
    start = data.draw(st.integers(0, len(content) - 1))
    stop = data.draw(st.integers(start, len(content)))
    changed = content[:start] + data.draw(st.binary(max_size=8)) + content[stop:]
    path.write_bytes(changed)
    if changed == content:
        assert seals.verify(path) == {"runs": 5}
    else:
        with pytest.raises(Damaged):
            hdf5.load(path)


def test_each_block_of_a_large_file_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(seals, "BLOCK", 1000)
    hdf5.save(path := tmp_path / "a.h5", {"x": np.arange(500.0)})
    content = path.read_bytes()
    for offset in range(999, len(content), 1000):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        assert not seals.is_intact(path)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 29), st.integers(1, 8), st.booleans()), max_size=8))
def test_each_member_is_in_one_part_or_is_run_again(tmp_path_factory, spans):
    folder, theta = tmp_path_factory.mktemp("parts"), np.arange(30.0)[:, None]
    for start, length, is_foreign in spans:
        rows = theta[start : start + length] + is_foreign
        write_part(folder, start, rows, [Outcome({"output": row}, 0) for row in rows])
    parts = stored_parts(folder, theta)
    held = [x for part in parts for x in hdf5.load(folder / part.name)["output"][:, 0]]
    missing = [member for members in missing_members(parts, 30) for member in members]
    assert sorted(held + missing) == list(range(30))
    assert len(list(folder.iterdir())) == len(parts)


def test_a_repair_that_is_stopped_has_not_finished(watched, unbroken):
    watched.copy_run(unbroken)
    shutil.rmtree(watched.run / "batches")
    watched.trouble(STOP)
    with pytest.raises(hpcal.Stopped):
        watched.calibrate()
    assert (watched.status.state, watched.status.simulations) == ("interrupted", 50)
