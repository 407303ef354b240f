"""What another run had to offer when this one began. Whatever it has stored since is not seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hpcal.arrays import Floats, Integers, Mask
from hpcal.store.files import checksum


def as_keys(rows: Floats) -> Any:
    """One sortable value for each row, equal only if every bit is."""
    return np.ascontiguousarray(rows, float).view(f"V{8 * rows.shape[1]}")[:, 0]


@dataclass(frozen=True)
class Offer:
    theta: Floats  # (n, p): distinct rows, in this job's order of parameters
    places: Integers  # (n, 2): the batch and the member of each, in the other run
    sound: Mask
    prior_draws: int  # the leading rows that are independent draws of this job's prior
    checksums: list[str]  # of each batch's parameters
    origin: dict[str, Any]  # what decided those batches' results
    timeout: float | None
    why_none: str  # should none be taken

    def __str__(self) -> str:
        if not len(self.theta):
            return f"nothing to reuse: {self.why_none}"
        return f"{len(self.theta)} runs may be reused; {self.prior_draws} are draws of this prior"

    @cached_property
    def salt(self) -> int:
        """Differs from that of any run whose own simulations are on offer. 0 if none are."""
        return int(checksum(self.theta.tobytes())[-15:], 16) + 1 if len(self.theta) else 0

    @cached_property
    def _order(self) -> Integers:
        return np.argsort(as_keys(self.theta))

    def find(self, theta: Floats) -> tuple[Integers, Integers]:
        """The rows of `theta` that are on offer, without repeats, and the offer's row for each."""
        keys, offered = as_keys(theta), as_keys(self.theta)
        rows = self._order[offered.searchsorted(keys, sorter=self._order) % len(offered)]
        members = np.flatnonzero(offered[rows] == keys)
        members = np.sort(members[np.unique(rows[members], return_index=True)[1]])
        return members, rows[members]
