"""When a run did what. The spans travel in the seals, so they outlive kills and cost no file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcal.arrays import Floats

STAGES = "simulating", "storing", "updating", "concluding"
MOST_PIECES = 40  # of a batch's curve, apart from its pauses
PAUSE = 1.0  # seconds


def busy_workers(tasks: Sequence[Sequence[float]]) -> list[list[float]]:
    """From each task's start and end, to rows of a start, an end and the mean number at work."""
    if not tasks:
        return []
    times = np.ravel(tasks)
    order = np.argsort(times, kind="stable")
    times, busy = times[order], np.cumsum(1 - 2 * (order % 2))[:-1]
    work = np.r_[0, np.cumsum(busy * np.diff(times))]
    pauses = np.flatnonzero((busy == 0) & (np.diff(times) > PAUSE))
    even = np.linspace(0, len(times) - 1, MOST_PIECES + 1).astype(int)
    edges = np.unique(np.r_[even, pauses, pauses + 1])
    starts, ends, done = times[edges[:-1]], times[edges[1:]], np.diff(work[edges])
    return np.c_[starts, ends, done / (ends - starts).clip(1e-9)][done > 0].tolist()


@dataclass
class Timeline:
    """Each span is a start and an end, in seconds since 1970; one of simulating, also a count."""

    spans: dict[str, list[list[float]]] = field(default_factory=lambda: {s: [] for s in STAGES})
    workers: int = 0  # the most that it had

    def add(self, facts: Mapping[str, Any]) -> None:
        for stage, spans in self.spans.items():
            spans += facts.get(stage, [])
        self.workers = max(self.workers, facts.get("workers", 0))

    def of(self, stage: str) -> Floats:
        return np.reshape(self.spans[stage], (-1, 2 + (stage == "simulating")))

    @property
    def seconds(self) -> dict[str, float]:
        return {stage: sum(span[1] - span[0] for span in self.spans[stage]) for stage in STAGES}

    @property
    def worker_seconds(self) -> float:
        return sum((end - start) * busy for start, end, busy in self.spans["simulating"])
