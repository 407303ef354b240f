"""Where a run's files are, and what they hold by their names and seals. It opens no HDF5."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpcal.errors import BadInput, Damaged
from hpcal.store.claims import claim_paths
from hpcal.store.files import UNFINISHED, followed
from hpcal.store.seals import glance
from hpcal.store.timeline import Timeline, busy_workers
from hpcal.store.workspace import Workspace

REUSED = "-reused"  # ends the name of a part that was copied from another run


def _numbered(folder: Path, pattern: str) -> dict[Path, tuple[int, ...]]:
    """The paths whose names match, with the numbers in them, in that order."""
    found = []
    with suppress(FileNotFoundError):
        found = [(re.fullmatch(pattern, path.name), path) for path in folder.iterdir()]
    numbered = sorted((tuple(map(int, match.groups())), path) for match, path in found if match)
    return {path: numbers for numbers, path in numbered}


def _indices(folder: Path, suffix: str) -> list[int]:
    return [index for (index,) in _numbered(folder, rf"(\d{{5}})\.{suffix}").values()]


def part_name(start: int, stop: int, failed: int, is_reused: bool) -> str:
    return f"{start}-{stop}-{failed}{REUSED if is_reused else ''}.h5"


def part_paths(folder: Path) -> dict[Path, tuple[int, ...]]:
    return _numbered(folder, rf"(\d+)-(\d+)-(\d+)(?:{REUSED})?\.h5")


def output_length(layout: Mapping[str, Any]) -> int:
    """0 if no run has succeeded."""
    return int(layout["output"][1][0]) if "output" in layout else 0


@dataclass
class Tally:
    simulations: int = 0
    failed: int = 0
    reused: int = 0
    first_failure: str = ""
    length: int = 0  # of the longest output in a finished batch
    damage: list[str] = field(default_factory=list)
    timeline: Timeline = field(default_factory=Timeline)  # of the finished batches


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = followed(path)
        self.posterior = self.path / "posterior.nc"
        self.estimator = self.path / "estimator.h5"
        self.batches = self.path / "batches"
        self.checkpoints = self.path / "checkpoints"
        self.predictions = self.path / "predictions"
        self.check = self.path / "check"
        self.check_result = self.check / "result.h5"
        self.workspace = Workspace(self.path)
        # Nothing else says whose runs these are, so the record is kept twice.
        self.records = self.path / "run.h5", self.checkpoints / "run.h5"

    def batch_file(self, index: int) -> Path:
        return self.batches / f"{index:05}.h5"

    def parts_folder(self, index: int) -> Path:
        return self.batches / f"{index:05}.parts"

    def checkpoint_file(self, index: int) -> Path:
        return self.checkpoints / f"{index:05}.h5"

    def owns(self, path: Path) -> bool:
        """Whether nothing but hpcal's own work may be written there."""
        files = *self.records, self.posterior, self.estimator, self.batches, self.checkpoints
        return any(
            path.resolve().is_relative_to(own.resolve())
            for own in (*files, self.predictions, self.check)
        )

    def gathered(self) -> list[int]:
        return _indices(self.batches, "h5")

    def under_way(self) -> list[int]:
        return _indices(self.batches, "parts")

    def checkpointed(self) -> list[int]:
        return _indices(self.checkpoints, "h5")

    def plan(self) -> dict[str, Any]:
        """The facts of the record, such as the `method`; nothing if there is no record."""
        for path in self.records:
            with suppress(Damaged):
                return glance(path)
        return {}

    def steps(self) -> int:
        """Of the method's work since the last batch, as far as it is saved."""
        for index in self.checkpointed()[-1:]:
            with suppress(Damaged):
                return int(glance(self.checkpoint_file(index))["steps"])
        return 0

    def is_ours(self) -> bool:
        return self.path.is_dir() and bool(claim_paths(self.path) or self.plan())

    def require(self) -> None:
        if not self.is_ours():
            raise BadInput(f"{self.path} is not a run folder: hpcal has no run.h5 there")

    def check_usable(self) -> None:
        """Refuse a place that holds something else, since starting a run tidies it."""
        if not self.path.exists():
            return
        # Listed first: another process may be starting a run here.
        others = self.path.is_file() or any(p.suffix != UNFINISHED for p in self.path.iterdir())
        if others and not self.is_ours():
            raise BadInput(f"{self.path} exists and is not a run folder; choose another with --out")

    def tally(self) -> Tally:
        """Counted from the files, so it is right after a kill and while a run is live."""
        # In the order in which a live run moves on, so that no batch slips between the listings.
        expected = range(max(self.checkpointed(), default=0))
        pending = {index: part_paths(self.parts_folder(index)) for index in self.under_way()}
        tally = Tally()
        for index in sorted({*expected, *self.gathered()}):
            try:
                facts = glance(self.batch_file(index))
            except Damaged as error:
                tally.damage.append(str(error))
                continue
            pending.pop(index, None)
            tally.timeline.add(facts)
            tally.length = max(tally.length, output_length(facts["layout"]))
            tally.simulations += facts["runs"]
            tally.failed += facts["failed"]
            tally.reused += facts["reused"]
            tally.first_failure = tally.first_failure or facts["first_failure"]
        for parts in pending.values():
            for path, (start, stop, failed) in parts.items():
                tally.simulations += stop - start
                tally.failed += failed
                tally.reused += (stop - start) * path.stem.endswith(REUSED)
                if failed and not tally.first_failure:
                    with suppress(Damaged):
                        tally.first_failure = glance(path)["failures"][0][1]
        return tally

    def timeline(self, tally: Tally) -> Timeline:
        """The tally's, with what came after the last finished batch."""
        timeline, gathered = tally.timeline, self.gathered()
        for index in {*self.under_way()} - {*gathered}:
            timeline.add({"simulating": busy_workers(_spans(self.parts_folder(index)))})
        with suppress(Damaged):
            if self.posterior.exists():
                timeline.add(glance(self.posterior))
            elif (last := max(self.checkpointed(), default=0)) not in gathered:
                timeline.add(glance(self.checkpoint_file(last)))
        return timeline


def _spans(parts: Path) -> list[list[float]]:
    spans = []
    for path in part_paths(parts):
        with suppress(Damaged):
            spans.append(glance(path)["span"])
    return [*filter(None, spans)]
