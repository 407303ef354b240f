"""Handing out runs: each worker takes more members as soon as it is free."""

import math
import operator
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import BadInput, Damaged
from hpcal.runtime.pool import Pool
from hpcal.runtime.progress import Progress
from hpcal.runtime.simulator import Simulator
from hpcal.runtime.worker import (
    TASK_SECONDS,
    Report,
    Streams,
    load_kernel,
    run_members,
    run_preliminary,
)
from hpcal.store.parts import Part, missing_members

SHORTEST_TASK = 0.04  # seconds; in a shorter one, the message and the file would dominate
LARGEST_TASK = 20_000  # members, whose results a worker holds as Python objects
COPIES_AT_ONCE = 4
WRONG_LENGTHS_TO_REFUSE = 2
MOST_REPAIRS = 3  # of one file


class Dispatcher:
    def __init__(self, pool: Pool, simulator: Simulator, progress: Progress) -> None:
        self.pool, self.simulator, self.progress = pool, simulator, progress
        self._runs, self._seconds, self._wrong_lengths = 0, 0.0, 0
        self._supplied: set[str] = set()  # the workers that have the kernel
        self._kernel: list[Future[bytes]] = []
        if simulator.settings.kernel and pool.size > 1:
            self._kernel = [pool.submit(load_kernel, simulator, not n) for n in range(pool.size)]

    def _supply(self) -> Simulator:
        """The simulator, with the compiled kernel for as long as a worker may lack it."""
        if self._kernel and len(self._supplied) < self.pool.size:
            return replace(self.simulator, kernel=self.pool.results(self._kernel[:1])[0])
        return self.simulator

    def run_apart(self, theta: Mapping[str, float], count: int) -> list[Floats]:
        """The outputs of runs that belong to no batch."""
        tasks = [self.pool.submit(run_preliminary, self._supply(), theta, n) for n in range(count)]
        return self.pool.results(tasks)

    def run_batch(
        self,
        folder: Path,
        batch: int,
        theta: Floats,
        stored: Sequence[Part],
        streams: Streams | None = None,
    ) -> list[Part]:
        """Run the members that are not `stored` in `folder` yet. Returns all the parts."""
        folder.mkdir(parents=True, exist_ok=True)
        parts, queue = list(stored), deque(missing_members(stored, len(theta)))
        waiting = sum(map(len, queue))
        running: dict[Future[Report], range] = {}
        finished: SimpleQueue[Future[Report]] = SimpleQueue()
        while queue or running:
            while queue and len(running) < self.pool.size:
                members = _take(queue, self._task_size(waiting))
                waiting -= len(members)
                rows = theta[members.start : members.stop]
                own = {m: streams[m] for m in members if m in streams} if streams else {}
                task = run_members, self._supply(), folder, batch, members.start, rows, own
                running[future := self.pool.submit(*task)] = members
                future.add_done_callback(finished.put)
            with stop.interruptible():
                future = finished.get()
            members, report = running.pop(future), future.result()
            parts.append(report.part)
            if rest := members[len(report.part) :]:
                queue.appendleft(rest)
                waiting += len(rest)
            self._note(report)
        return parts

    def run_copies(self, tasks: Sequence[Callable[[], Report]]) -> list[Part]:
        """A few for each worker at a time, so that progress shows."""
        parts, step = [], COPIES_AT_ONCE * self.pool.size
        for first in range(0, len(tasks), step):
            for report in self.pool.map(operator.call, tasks[first : first + step]):
                parts.append(report.part)
                self._count(report)
        return parts

    def _task_size(self, waiting: int) -> int:
        """Tasks shrink toward the end of a batch, so that the workers finish together."""
        if not self._seconds:
            return 1
        rate = self._runs / self._seconds
        share = waiting // (3 * self.pool.size - 2)
        # Only measured speed earns a long task: the first runs may have been quick failures.
        longest = min(rate * TASK_SECONDS, 10 * self._runs, LARGEST_TASK)
        return math.ceil(min(max(share, rate * SHORTEST_TASK), longest))

    def _note(self, report: Report) -> None:
        self._runs += len(report.part)
        self._seconds += report.seconds
        self._supplied.add(report.worker)
        self._count(report)

    def _count(self, report: Report) -> None:
        self._wrong_lengths += len(report.wrong_lengths)
        self.progress.advance(len(report.part), len(report.part.failures))
        has_succeeded = self.progress.done > self.progress.failed
        if not has_succeeded and self._wrong_lengths >= WRONG_LENGTHS_TO_REFUSE:
            raise BadInput(report.wrong_lengths[0])

    def repairing(self, attempt: Callable[[], None]) -> None:
        """Make the attempt again whenever it meets a damaged file. It redoes what is missing."""
        repairs: Counter[str] = Counter()
        while True:
            try:
                return attempt()
            except Damaged as error:
                repairs[str(error)] += 1
                if repairs[str(error)] > MOST_REPAIRS:
                    raise
                self.progress.say(f"{error}: redoing it")


def _take(queue: deque[range], count: int) -> range:
    members = queue.popleft()
    if rest := members[count:]:
        queue.appendleft(rest)
    return members[:count]
