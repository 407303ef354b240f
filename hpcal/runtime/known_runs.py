"""Telling a table's new runs from the stored ones, so that a table may be brought again."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.errors import BadInput, Damaged
from hpcal.priors import Prior
from hpcal.store import hdf5
from hpcal.store.inventory import RunFolder, part_paths
from hpcal.store.parts import Outcome, missing_members, read_part, usable_parts
from hpcal.tables.runs import Table

COARSEST = 0.05  # in the prior's sds: a number as short as 0.5 need not have been rounded


def _rounding(values: Floats) -> Floats:
    """Half a unit of each number's last digit, or single precision's."""
    digits = [Decimal(repr(value)).as_tuple().exponent for value in values.ravel().tolist()]
    return np.maximum(0.501 * 10.0 ** np.reshape(digits, values.shape), 1e-7 * np.abs(values))


def _agree(a: Floats | None, b: Floats | None) -> bool:
    """Both failed, or they are equal to the digits of the shorter."""
    if a is None or b is None:
        return a is b
    a, b = a[~np.isnan(a)], b[~np.isnan(b)]  # less any padding
    if np.array_equal(a, b):
        return True
    return a.shape == b.shape and bool(np.all(np.abs(a - b) <= np.maximum(*map(_rounding, (a, b)))))


@dataclass(frozen=True)
class KnownRuns:
    """A damaged file's runs are not among them."""

    theta: list[Floats]
    outputs: list[Floats | None]  # None for a failed run
    waiting: list[Floats]  # the parameters of runs that have been asked for

    @staticmethod
    def of(folder: RunFolder) -> KnownRuns:
        known = KnownRuns([], [], [])
        for index in sorted({*folder.gathered(), *folder.under_way()}):
            with suppress(Damaged):
                is_whole = folder.batch_file(index).exists()
                (known._add_batch if is_whole else known._add_parts)(folder, index)
        return known

    def _add_batch(self, folder: RunFolder, index: int) -> None:
        with hdf5.reading(folder.batch_file(index)) as file:
            sound = file["sound"][()]
            outputs = file["output"][()] if sound.any() else sound
            self.theta.extend(file["parameters"][()])
        self.outputs.extend(row if ok else None for row, ok in zip(outputs, sound, strict=True))

    def _add_parts(self, folder: RunFolder, index: int) -> None:
        theta = hdf5.load(folder.checkpoint_file(index))["proposal"]
        for part in (parts := usable_parts(part_paths(folder.parts_folder(index)), theta)):
            arrays = read_part(folder.parts_folder(index), part)
            self.outputs.extend([*arrays.get("output", []), *[None] * len(part.failures)])
            self.theta.extend(theta[[*part.members("output"), *dict(part.failures)]])
        self.waiting.extend(theta[m] for gap in missing_members(parts, len(theta)) for m in gap)

    def are_new(self, table: Table, outcomes: list[Outcome], prior: Prior, is_noisy: bool) -> Mask:
        """A row that repeats an earlier one is not. Only a noisy model may repeat a place."""
        everywhere = np.reshape([*self.waiting, *self.theta, *table.theta], (-1, len(prior)))
        outputs = [*self.outputs, *(outcome.arrays.get("output") for outcome in outcomes)]
        points, rounding = prior.standardised(everywhere), _rounding(everywhere)
        first, waiting = len(self.waiting), set(range(len(self.waiting)))
        is_new = np.ones(len(everywhere), bool)
        for row, line in enumerate(table.lines, first + len(self.theta)):
            gaps = np.abs(everywhere[:row] - everywhere[row])
            is_near = gaps <= np.maximum(rounding[:row], rounding[row])
            is_near &= np.abs(points[:row] - points[row]) < COARSEST
            if asked := waiting.intersection(near := np.flatnonzero(is_near.all(axis=1))):
                waiting.remove(min(asked))
                continue
            made = near[near >= first]
            is_new[row] = not any(_agree(outputs[row - first], outputs[i - first]) for i in made)
            for other in made if is_new[row] and not is_noisy else ():
                if outputs[other - first] is not None and not gaps[other].any():
                    raise BadInput(
                        f"{table.path}: line {line} has other outputs than an earlier run at these "
                        "parameters. To replace a stored result, start a new folder with --out "
                        "from the whole table. If runs draw their own noise, set model.noisy = true"
                    )
        return is_new[first + len(self.theta) :]
