"""The loop for runs that the user makes: it takes their results, and stops to ask for more."""

from collections.abc import Iterator, Sequence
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
    """It stores the runs that are brought with the first batch that lacks any."""

    brought: Floats  # their parameters
    outcomes: Sequence[Outcome] = ()
    wanted: Wanted | None = None

    def _runs_of(self, index: int, theta: Floats) -> tuple[Floats, list[Part]]:
        folder, checkpoint = self.folder.parts_folder(index), self.folder.checkpoint_file(index)
        was_handed_out, parts = folder.exists(), stored_parts(folder, theta)
        if self.reuser:
            parts, _ = self.reuser.take(folder, theta, parts)
        if self.outcomes:
            # Runs that nobody has been asked for yet are chosen again, in the light of these.
            theta, members = self._placed(theta if was_handed_out or parts else theta[:0], parts)
            stored = hdf5.load(checkpoint) | {"proposal": theta}
            hdf5.save(checkpoint, stored, steps=glance(checkpoint)["steps"])
            folder.mkdir(parents=True, exist_ok=True)
            parts += self._written(index, theta, members)
            self.outcomes = []
        if missing := _missing(parts, len(theta)):
            folder.mkdir(parents=True, exist_ok=True)
            gains = self._restore(self._problem(index), index).gains
            before = sum(map(len, self.batches))
            self.wanted = Wanted([before + 1 + m for m in missing], theta[missing], gains[-1])
        return theta, parts

    def _placed(self, theta: Floats, parts: list[Part]) -> tuple[Floats, Integers]:
        """The batch as it was made, and the member that each run brought is.

        One that is a proposed run but for rounding takes its place. Any others are added.
        """
        waiting = np.array(_missing(parts, len(theta)), int)
        apart = cdist(*map(self.prior.standardised, (self.brought, theta[waiting])), "chebyshev")
        rows, columns = linear_sum_assignment(apart.clip(max=DesignPlan.ROUNDING) ** 0.5)
        is_near = apart[rows, columns] < DesignPlan.ROUNDING
        members = np.full(len(self.brought), -1)
        members[rows[is_near]] = waiting[columns[is_near]]
        extra = int(np.sum(members < 0))
        members[members < 0] = len(theta) + np.arange(extra)
        made = np.pad(theta, ((0, extra), (0, 0)))
        made[members] = self.brought
        self.progress.say(
            f"taking {len(members)} runs" + f", {extra} of which were not proposed" * bool(extra)
        )
        return made, members

    def _written(self, index: int, theta: Floats, members: Integers) -> Iterator[Part]:
        outcomes = dict(zip(members.tolist(), self.outcomes, strict=True))
        for span in consecutive(np.sort(members)):
            runs = [outcomes[member] for member in span]
            part = write_part(
                self.folder.parts_folder(index), span.start, theta[span.start :], runs
            )
            self.progress.advance(len(part), len(part.failures))
            yield part


def _missing(parts: list[Part], size: int) -> list[int]:
    return [member for gap in missing_members(parts, size) for member in gap]
