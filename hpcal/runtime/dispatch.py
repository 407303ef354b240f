"""Handing out a batch: each worker takes more members as soon as it is free."""

import math
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path

from hpcal.arrays import Floats
from hpcal.errors import BadInput
from hpcal.runtime.pool import Pool
from hpcal.runtime.progress import Progress
from hpcal.runtime.worker import TASK_SECONDS, Report, Simulator, run_members
from hpcal.store.parts import Part, list_parts, missing_members

SHORTEST_TASK = 0.04  # seconds; in a shorter one, the message and the file would dominate
WRONG_LENGTHS_TO_REFUSE = 2


@dataclass
class Dispatcher:
    pool: Pool
    simulator: Simulator
    progress: Progress
    has_succeeded: bool = False
    _runs: int = 0
    _seconds: float = 0.0
    _wrong_lengths: int = 0

    def run_batch(self, folder: Path, batch: int, theta: Floats) -> list[Part]:
        """Run the members that `folder` does not hold yet."""
        folder.mkdir(parents=True, exist_ok=True)
        parts = list_parts(folder)
        queue = deque(missing_members(parts, len(theta)))
        running: dict[Future[Report], range] = {}
        while queue or running:
            while queue and len(running) < self.pool.size:
                members = self._take(queue)
                rows = theta[members.start : members.stop]
                task = run_members, self.simulator, folder, batch, members.start, rows
                running[self.pool.executor.submit(*task)] = members
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                members, report = running.pop(future), future.result()
                parts.append(report.part)
                if rest := members[len(report.part) :]:
                    queue.appendleft(rest)
                self._note(report)
        return parts

    def _take(self, queue: deque[range]) -> range:
        """Tasks shrink toward the end of a batch, so that the workers finish together."""
        count = 1
        if self._seconds:
            rate = self._runs / self._seconds
            share = sum(map(len, queue)) / (2 * self.pool.size - 1)
            # Only measured speed earns a long task: the first runs may have been quick failures.
            longest = min(rate * TASK_SECONDS, 10 * self._runs)
            count = math.ceil(min(max(share, rate * SHORTEST_TASK), longest))
        members = queue.popleft()
        if rest := members[count:]:
            queue.appendleft(rest)
        return members[:count]

    def _note(self, report: Report) -> None:
        self._runs += len(report.part)
        self._seconds += report.seconds
        self._wrong_lengths += len(report.wrong_lengths)
        self.has_succeeded |= report.part.failed < len(report.part)
        if not self.has_succeeded and self._wrong_lengths >= WRONG_LENGTHS_TO_REFUSE:
            raise BadInput(report.wrong_lengths[0])
        self.progress.advance(len(report.part), report.part.failed)
