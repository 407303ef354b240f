"""The loop for runs that the user makes: it takes their results, and stops to ask for more."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from hpcal.arrays import Floats, Integers
from hpcal.methods import DesignPlan
from hpcal.runtime.loop import Loop
from hpcal.store import hdf5
from hpcal.store.parts import (
    Outcome,
    Part,
    consecutive,
    missing_members,
    stored_parts,
    write_part,
)
from hpcal.store.seals import glance


@dataclass(frozen=True)
class Wanted:
    """The runs that the store waits for."""

    numbers: list[int]  # from 1, over the whole calibration
    theta: Floats
    information_gain: float | None  # of their whole batch


class ExchangeLoop(Loop):
    """It stores the runs that are brought as soon as a batch lacks any."""

    brought: Floats  # their parameters
    outcomes: Sequence[Outcome] = ()
    wanted: Wanted | None = None

    def _runs_of(self, index: int, theta: Floats) -> tuple[Floats, list[Part]]:
        folder = self.folder.parts_folder(index)
        if self.reuser:
            self.reuser.take(folder, theta, stored_parts(folder, theta))
        if self.outcomes:
            self._store_brought(index)
            theta = self._asked(index)
        folder.mkdir(parents=True, exist_ok=True)  # which marks the batch as handed out
        if missing := _missing(parts := stored_parts(folder, theta), len(theta)):
            gains = self._restore(self._problem(index), index).gains
            before = sum(map(len, self.batches))
            self.wanted = Wanted([before + 1 + m for m in missing], theta[missing], gains[-1])
        return theta, parts

    def _asked(self, index: int) -> Floats:
        theta = self._proposal(index)
        return self.brought[:0] if theta is None else theta

    def _store_brought(self, first: int) -> None:
        """After damage several batches may be open. The last takes the runs that none asked for."""
        lacking = sorted({*self.folder.checkpointed()} - {*self.folder.gathered()})
        *earlier, last = (i for i in lacking if i >= first and len(self._asked(i)))
        left = np.arange(len(self.brought))
        for index in earlier:
            rows, members = self._matches(index, left)
            self._store(index, self._asked(index), rows, members)
            left = np.setdiff1d(left, rows)
        theta, (rows, members) = self._asked(last), self._matches(last, left)
        if not self.folder.parts_folder(last).exists() and len(rows) <= len(left) / 2:
            # Runs that nobody has been asked for yet are chosen again, in the light of these.
            theta, rows, members = theta[:0], rows[:0], members[:0]
        extra = np.setdiff1d(left, rows)
        members = np.r_[members, len(theta) + np.arange(len(extra))]
        self._store(last, np.r_[theta, self.brought[extra]], np.r_[rows, extra], members)
        self.progress.say(
            f"runs taken: {len(self.brought)}; not among those proposed: {len(extra)}"
        )
        self.outcomes = ()

    def _matches(self, index: int, rows: Integers) -> tuple[Integers, Integers]:
        """Those of the rows that are missing members but for rounding, and those members."""
        theta = self._asked(index)
        parts = stored_parts(self.folder.parts_folder(index), theta)
        waiting = np.array(_missing(parts, len(theta)), int)
        apart = cdist(
            *map(self.prior.standardised, (self.brought[rows], theta[waiting])), "chebyshev"
        )
        pairs = linear_sum_assignment(apart.clip(max=DesignPlan.ROUNDING) ** 0.5)
        is_near = apart[pairs] < DesignPlan.ROUNDING
        return rows[pairs[0][is_near]], waiting[pairs[1][is_near]]

    def _store(self, index: int, theta: Floats, rows: Integers, members: Integers) -> None:
        """The batch's proposal becomes what was really made."""
        folder, checkpoint = self.folder.parts_folder(index), self.folder.checkpoint_file(index)
        theta[members] = self.brought[rows]
        stored = hdf5.load(checkpoint) | {"proposal": theta}
        hdf5.save(checkpoint, stored, **glance(checkpoint))
        folder.mkdir(parents=True, exist_ok=True)
        outcomes = {member: self.outcomes[row] for member, row in zip(members, rows, strict=True)}
        for span in consecutive(np.sort(members)):
            part = write_part(folder, span.start, theta[span.start :], [outcomes[m] for m in span])
            self.progress.advance(len(part), len(part.failures))


def _missing(parts: list[Part], size: int) -> list[int]:
    return [member for gap in missing_members(parts, size) for member in gap]
