"""The small files that workers write side by side, and gathering them into one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import HpcalError
from hpcal.store import hdf5


@dataclass(frozen=True)
class Outcome:
    """Of one run."""

    arrays: Mapping[str, Floats]  # empty if it failed
    seconds: float
    failure: str = ""


@dataclass(frozen=True, order=True)
class Part:
    """Consecutive members of a batch. The name says enough to count them without opening it."""

    start: int
    stop: int
    failed: int

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def name(self) -> str:
        return f"{self.start}-{self.stop}-{self.failed}.h5"


def write_part(folder: Path, start: int, outcomes: Sequence[Outcome]) -> Part:
    failures = [outcome.failure for outcome in outcomes]
    part = Part(start, start + len(outcomes), sum(map(bool, failures)))
    example = next((outcome.arrays for outcome in outcomes if outcome.arrays), {})
    arrays = {}
    for name, like in example.items():
        rows = [run.arrays[name] if run.arrays else np.full_like(like, np.nan) for run in outcomes]
        arrays[name] = np.stack(rows) if len(rows) > 1 else like[None]  # a lone run may be huge
    seconds = np.array([outcome.seconds for outcome in outcomes])
    hdf5.save(folder / part.name, {"failure": failures, "seconds": seconds, **arrays})
    return part


def list_parts(folder: Path) -> list[Part]:
    return sorted(Part(*map(int, path.stem.split("-"))) for path in folder.glob("*-*-*.h5"))


def first_failure(folder: Path, parts: Sequence[Part]) -> str:
    part = min(part for part in parts if part.failed)
    return next(filter(None, hdf5.load(folder / part.name)["failure"]))


def forget_failures(folder: Path) -> list[Part]:
    """Remove the parts with failed runs, so that their members are run again."""
    parts = [part for part in list_parts(folder) if part.failed]
    for part in parts:
        (folder / part.name).unlink()
    return parts


def missing_members(parts: Sequence[Part], size: int) -> Iterator[range]:
    covered = 0
    for part in [*sorted(parts), Part(size, size, 0)]:
        if part.start > covered:
            yield range(covered, part.start)
        covered = max(covered, part.stop)


def gather(
    folder: Path, parts: Sequence[Part], size: int, create: Callable[[str, Floats], Any]
) -> list[str]:
    """Copy each array, a part at a time, into `create(name, one member's values)`.

    Returns why each member failed, or "". Rows of failed members are NaN or left unwritten.
    """
    targets: dict[str, Any] = {}
    failures = [""] * size
    for part in sorted(parts):
        contents, rows = hdf5.load(folder / part.name), slice(part.start, part.stop)
        failures[rows] = contents.pop("failure")
        for name, values in contents.items():
            if name not in targets:
                targets[name] = create(name, values[0])
            if targets[name].shape[1:] != values.shape[1:]:
                raise HpcalError(
                    f"the model's {name} has {targets[name].shape[1]} values in one run "
                    f"and {values.shape[1]} in another"
                )
            targets[name][rows] = values
        contents.clear()  # before the next part is loaded
    return failures
