"""A worker's task: copy another run's stored runs into a part of this one."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from hpcal import stop
from hpcal.arrays import Floats, Integers
from hpcal.errors import FailedRun, WrongLength
from hpcal.observations.summaries import Comparison
from hpcal.runtime.worker import Report, reason_of
from hpcal.store import hdf5
from hpcal.store.batches import BOOKKEEPING, failures_in
from hpcal.store.parts import Outcome, consecutive, write_part

COPY_BYTES = 16_000_000  # of a task, as are the runs
COPY_RUNS = 5000


@dataclass(frozen=True)
class Source:
    """The other run's batches, whose seals have been checked, and what to keep of them."""

    files: Mapping[int, Path]
    keeps_fields: bool
    comparison: Comparison | None  # None where the stored summary serves

    def arrays(self, file: h5py.File) -> list[str]:
        """A batch in which every run failed has none."""
        results, derived = file.keys() - BOOKKEEPING, {"summary", "latent"}
        kept = results if self.keeps_fields else results & {"output", *derived}
        return sorted(kept - derived if self.comparison else kept)

    def runs_per_task(self) -> int:
        with hdf5.opened(next(iter(self.files.values()))) as file:
            size = sum(file[name].nbytes / len(file[name]) for name in self.arrays(file))
        return min(math.ceil(COPY_BYTES / max(size, 1)), COPY_RUNS)

    def outcomes(self, batch: int, members: Integers) -> Iterator[Outcome]:
        """`members` are in ascending order."""
        with hdf5.opened(self.files[batch]) as file:
            failures = failures_in(file, members)
            for rows in consecutive(members):
                stored = {name: file[name][rows.start : rows.stop] for name in self.arrays(file)}
                seconds = file["seconds"][rows.start : rows.stop]
                for row, member in enumerate(rows):
                    arrays = {name: values[row] for name, values in stored.items()}
                    reason = failures.get(member, "").replace("(see ", "(of the reused run, see ")
                    yield Outcome(arrays, seconds[row], reason)


def copy_members(
    source: Source, folder: Path, start: int, theta: Floats, places: Integers
) -> Report:
    """`places` has the other run's batch and member for each member from `start` on."""
    outcomes: dict[int, Outcome] = {}
    wrong_lengths = []
    for batch in np.unique(places[:, 0]).tolist():
        rows = np.flatnonzero(places[:, 0] == batch)
        rows = rows[np.argsort(places[rows, 1])]
        outcomes.update(zip(rows.tolist(), source.outcomes(batch, places[rows, 1]), strict=True))
    with stop.interruptible():
        for outcome in outcomes.values():
            if source.comparison and not outcome.failure:
                output = outcome.arrays["output"]
                if not source.comparison.are_gaps(is_empty := np.isnan(output)):
                    output = output[: np.flatnonzero(~is_empty)[-1] + 1]  # less padding
                try:
                    derived = source.comparison.arrays(output)
                    outcome.arrays = {**outcome.arrays, **derived}
                except FailedRun as error:
                    outcome.failure = reason_of(error)
                    wrong_lengths += [outcome.failure] * isinstance(error, WrongLength)
    stop.check()  # the summary may have caught the interruption
    in_order = [outcomes[row] for row in range(len(places))]
    return Report(write_part(folder, start, theta, in_order, is_reused=True), 0.0, wrong_lengths)
