"""Taking the runs that a batch proposes from another run, each of them once."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hpcal.arrays import Floats, Integers
from hpcal.errors import BadInput
from hpcal.methods import Stock
from hpcal.runtime.copying import Source, copy_members
from hpcal.runtime.dispatch import Dispatcher
from hpcal.runtime.other_run import origin_of, reading_other
from hpcal.runtime.worker import Streams
from hpcal.store import hdf5
from hpcal.store.inventory import RunFolder
from hpcal.store.offer import Offer
from hpcal.store.parts import Part, consecutive, missing_members
from hpcal.store.record import Record, read_record
from hpcal.store.seals import verify


class Reuser:
    """It follows the loop from batch to batch, and opens the other run only to copy."""

    def __init__(
        self, offer: Offer, other: Path, record: Record, folder: RunFolder, dispatcher: Dispatcher
    ) -> None:
        self.offer, self.other, self.folder = offer, RunFolder(other), folder
        self.dispatcher, self.keeps_fields = dispatcher, record.job["model.fields"]
        self.has_same_summary = offer.origin["summary"] == origin_of(record)["summary"]
        is_kinder = record.job.get("model.timeout", math.inf) > (offer.timeout or math.inf)
        # A failed run leaves no output, and this timeout or this summary might have let it pass.
        self.trusts_failures = self.has_same_summary and not is_kinder
        self._is_left, self._batches = np.ones(len(offer.theta), bool), 0

    def stock(self, batches: int) -> Stock:
        """What that many batches have left."""
        while self._batches < batches and self._is_left.any():
            path = self.folder.batch_file(self._batches)
            with hdf5.reading(path, self.dispatcher.pool.map) as file:
                self._is_left[self.offer.find(file["parameters"][()])[1]] = False
            self._batches += 1
        left, draws = self.offer.theta[self._is_left], self._is_left[: self.offer.prior_draws].sum()
        return Stock(left[:draws], left[draws:], self.offer.salt)

    def take(
        self, folder: Path, theta: Floats, stored: Sequence[Part]
    ) -> tuple[list[Part], Streams]:
        """Copy the members that are not `stored` in `folder` yet. Returns all the parts.

        Failures that are not trusted are left to be run, with their own random streams: a second
        chance would favour the parameters at which runs often fail.
        """
        offer, is_missing = self.offer, np.zeros(len(theta), bool)
        for gap in missing_members(stored, len(theta)):
            is_missing[gap.start : gap.stop] = True
        members, rows = offer.find(theta)
        is_due = is_missing[members] & self._is_left[rows]
        is_copied = is_due & (offer.sound[rows] | self.trusts_failures)
        places = np.zeros((len(theta), 2), int)
        places[members] = offer.places[rows]
        again = members[is_due & ~is_copied].tolist()
        streams = {member: (offer.origin["seed"], *places[member].tolist()) for member in again}
        if not len(members := members[is_copied]):
            return list(stored), streams
        source = self._source(places[members, 0])
        step, copy = source.runs_per_task(), partial(copy_members, source, folder)
        cuts = [
            slice(start, min(start + step, span.stop))
            for span in consecutive(members)
            for start in span[::step]
        ]
        folder.mkdir(parents=True, exist_ok=True)
        tasks = [partial(copy, cut.start, theta[cut], places[cut]) for cut in cuts]
        copied = self.dispatcher.run_copies(tasks)
        self.dispatcher.progress.say(f"reused {len(members)} runs of {self.other.path}")
        return [*stored, *copied], streams

    def _source(self, batches: Integers) -> Source:
        files = {index: self.other.batch_file(index) for index in np.unique(batches).tolist()}
        record = read_record(self.other) if self.other.path.is_dir() else None
        spread, checksums = self.dispatcher.pool.map, self.offer.checksums
        with reading_other():
            is_same = (record and origin_of(record) == self.offer.origin) and all(
                verify(path, spread)["parameters"] == checksums[index]
                for index, path in files.items()
            )
        if not is_same:
            raise BadInput(
                f"method.reuse: runs are still to be taken from {self.other.path}, which is gone "
                "or holds another run now. Put it back, or set reuse to where it is"
            )
        comparison = None if self.has_same_summary else self.dispatcher.simulator.comparison
        return Source(files, self.keeps_fields, comparison)
