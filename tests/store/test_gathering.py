from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcal.runtime.pool import Pool
from hpcal.store.batches import write_batch
from hpcal.store.inventory import RunFolder
from hpcal.store.parts import Outcome, forget_failures, missing_members, stored_parts, write_part

# Which runs of each part are sound.
SOUND = st.lists(st.lists(st.booleans(), min_size=1, max_size=6), min_size=1, max_size=6)


def outcome(member, is_sound):
    arrays = {"output": np.full(3, member + 0.5), "field": np.full((2, 2), member, "float32")}
    seconds = float(member)
    return Outcome(arrays, seconds) if is_sound else Outcome({}, seconds, f"reason {member % 2}")


def write_parts(folder, sound):
    folder.mkdir(parents=True)
    theta, parts, start = np.arange(sum(map(len, sound)), dtype=float)[:, None], [], 0
    for flags in sound:
        outcomes = [outcome(*pair) for pair in enumerate(flags, start)]
        parts.append(write_part(folder, start, theta[start:], outcomes))
        start += len(flags)
    return theta, parts


@settings(derandomize=True, deadline=None, max_examples=50)
@given(SOUND.filter(lambda sound: any(map(any, sound))), st.integers(1, 600))
def test_a_batch_holds_its_parts_rows_whatever_the_window(tmp_path_factory, sound, window):
    folder, flags = RunFolder(tmp_path_factory.mktemp("run")), np.concatenate(sound)
    theta, parts = write_parts(folder.parts_folder(0), sound)
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as executor:
        patch.setattr("hpcal.store.gathering.BYTES_AT_ONCE", window)
        write_batch(folder, 0, theta, parts[::-1], Pool(executor, 1))
    expected = np.where(flags, theta[:, 0], np.nan)
    with h5py.File(folder.batch_file(0)) as batch:
        np.testing.assert_equal(batch["output"][()].T, [expected + 0.5] * 3)
        np.testing.assert_equal(batch["field"][:, 1, 0], expected)
        np.testing.assert_equal(batch["seconds"][()], theta[:, 0])
        reasons = batch["reasons"].asstr()[()][batch["failure"][()]].tolist()
        assert reasons == [f"reason {member % 2}" for member in np.flatnonzero(~flags)]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(SOUND)
def test_forgetting_failures_keeps_every_sound_run(tmp_path_factory, sound):
    folder, flags = tmp_path_factory.mktemp("run") / "parts", np.concatenate(sound)
    theta, parts = write_parts(folder, sound)
    for part in filter(lambda part: part.failures, parts):
        forget_failures(folder, theta, part)
    parts = stored_parts(folder, theta)
    missing = [member for members in missing_members(parts, len(theta)) for member in members]
    assert missing == np.flatnonzero(~flags).tolist()
    for part in parts:
        with h5py.File(folder / part.name) as file:
            np.testing.assert_equal(file["output"][:, 0], file["seconds"][()] + 0.5)
            assert file["seconds"][()].tolist() == list(range(part.start, part.stop))
