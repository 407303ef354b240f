"""The small files that workers write side by side, each with consecutive runs of a batch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcal.arrays import Floats, Integers
from hpcal.errors import Damaged
from hpcal.store import hdf5
from hpcal.store.files import checksum
from hpcal.store.inventory import output_length, part_name, part_paths
from hpcal.store.seals import glance

type Layout = dict[str, tuple[str, list[int]]]  # each array's type, and its shape in one run


@dataclass(slots=True)
class Outcome:
    """Of one run."""

    arrays: Mapping[str, Floats]  # empty if it failed
    seconds: float
    failure: str = ""


@dataclass(frozen=True, order=True)
class Part:
    """What a part's seal says of it."""

    start: int
    stop: int
    parameters: str = field(compare=False)  # their checksum
    layout: Layout = field(compare=False)
    failures: list[tuple[int, str]] = field(compare=False)  # member and reason
    is_reused: bool = field(compare=False)  # copied from another run
    span: list[float] = field(compare=False)  # when a worker began and ended it, if one did

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def name(self) -> str:
        return part_name(self.start, self.stop, len(self.failures), self.is_reused)

    def members(self, array: str) -> Integers:
        """Those that have a row in it: a failed run leaves only its `seconds`."""
        members = np.arange(self.start, self.stop)
        if array == "seconds" or not self.failures:
            return members
        return np.delete(members, [member - self.start for member, _ in self.failures])


def _stacked(rows: Sequence[Floats]) -> Floats:
    """Shorter rows are padded with NaN, which no sound run holds."""
    if len(rows) == 1:
        return rows[0][None]  # a lone run may be huge
    if (longest := max(map(len, rows))) > min(map(len, rows)):
        rows = [np.pad(row, (0, longest - len(row)), constant_values=np.nan) for row in rows]
    return np.array(rows)


def write_part(
    folder: Path,
    start: int,
    theta: Floats,
    outcomes: Sequence[Outcome],
    is_reused: bool = False,
    span: Sequence[float] = (),
) -> Part:
    """`theta` begins with the parameters of member `start`."""
    sound = [outcome.arrays for outcome in outcomes if not outcome.failure]
    arrays = {"seconds": np.array([outcome.seconds for outcome in outcomes])}
    for name in sound[0] if sound else ():
        arrays[name] = _stacked([run[name] for run in sound])
    part = Part(
        start,
        start + len(outcomes),
        checksum(theta[: len(outcomes)].tobytes()),
        {name: (array.dtype.name, list(array.shape[1:])) for name, array in arrays.items()},
        [(member, run.failure) for member, run in enumerate(outcomes, start) if run.failure],
        is_reused,
        [*span],
    )
    hdf5.save(folder / part.name, arrays, **vars(part))
    return part


def read_part(folder: Path, part: Part) -> dict[str, Floats]:
    """Each array, with a row for each of the members that `Part.members` gives. Raises Damaged."""
    empty = {
        name: np.empty((len(part.members(name)), *shape), kind)
        for name, (kind, shape) in part.layout.items()
    }
    return hdf5.read_into(folder / part.name, empty)


def usable_parts(paths: Iterable[Path], theta: Floats) -> list[Part]:
    """The parts that hold runs at `theta`, each run once."""
    parts: list[Part] = []
    for path in paths:
        with suppress(Damaged):
            part = Part(**glance(path))
            # Parts overlap where a worker outlived its job.
            is_new = part.start >= (parts[-1].stop if parts else 0) and part.name == path.name
            if is_new and part.parameters == checksum(theta[part.start : part.stop].tobytes()):
                parts.append(part)
    return parts


def stored_parts(folder: Path, theta: Floats) -> list[Part]:
    """The usable ones. Any others are removed."""
    parts = usable_parts(paths := part_paths(folder), theta)
    for path in paths.keys() - {folder / part.name for part in parts}:
        path.unlink(missing_ok=True)
    return parts


def failures_of(parts: Sequence[Part]) -> list[tuple[int, str]]:
    return [failure for part in sorted(parts) for failure in part.failures]


def outcomes_of(folder: Path, part: Part) -> list[Outcome]:
    arrays, reasons = read_part(folder, part), dict(part.failures)
    seconds = arrays.pop("seconds")
    outcomes = [
        Outcome({}, x, reasons.get(member, "")) for member, x in enumerate(seconds, part.start)
    ]
    for row, outcome in enumerate(each for each in outcomes if not each.failure):
        outcome.arrays = {name: values[row] for name, values in arrays.items()}
    return outcomes


def forget_failures(folder: Path, theta: Floats, part: Part) -> None:
    """Keep only the part's sound runs, so that the others are run again."""
    with suppress(Damaged):
        outcomes = outcomes_of(folder, part)
        for span in consecutive(part.members("output")):
            runs = outcomes[span.start - part.start : span.stop - part.start]
            write_part(folder, span.start, theta[span.start :], runs, part.is_reused)
    (folder / part.name).unlink(missing_ok=True)


def without_failures(folder: Path, theta: Floats, parts: Sequence[Part]) -> list[Part]:
    for part in filter(lambda part: part.failures, parts):
        forget_failures(folder, theta, part)
    return stored_parts(folder, theta)


def with_short_runs_failed(folder: Path, theta: Floats, parts: Sequence[Part]) -> list[Part]:
    """Where only the other runs tell how long an output should be."""
    longest = max((output_length(part.layout) for part in parts), default=0)
    checked = []
    for part in parts:
        outcomes, has_changed = outcomes_of(folder, part), False
        for run in (each for each in outcomes if not each.failure):
            if (count := np.sum(~np.isnan(run.arrays["output"]))) < longest:
                run.failure = (
                    f"the program wrote only {count} of the {longest} values of other runs"
                )
                has_changed = True
        if has_changed:
            (folder / part.name).unlink()
            part = write_part(folder, part.start, theta[part.start :], outcomes, span=part.span)
        checked.append(part)
    return checked


def consecutive(members: Integers) -> list[range]:
    """Ascending members, as ranges."""
    groups = np.split(members, np.flatnonzero(np.diff(members) > 1) + 1)
    return [range(group[0], group[-1] + 1) for group in groups if len(group)]


def missing_members(parts: Sequence[Part], size: int) -> Iterator[range]:
    """The gaps between parts that do not overlap, as those of `stored_parts` do not."""
    covered = 0
    for start, stop in [*sorted((part.start, part.stop) for part in parts), (size, size)]:
        if start > covered:
            yield range(covered, start)
        covered = stop
