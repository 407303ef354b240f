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
from hpcal.errors import BadInput, Damaged, FailedRun
from hpcal.models.program.process import Slot
from hpcal.runtime.placement import slots
from hpcal.runtime.pool import Pool
from hpcal.runtime.progress import Progress
from hpcal.runtime.simulator import Simulator
from hpcal.runtime.worker import (
    TASK_SECONDS,
    Blocks,
    Report,
    Streams,
    load_kernel,
    run_members,
    run_preliminary,
)
from hpcal.store.parts import Outcome, Part, missing_members

SHORTEST_TASK = 0.04  # seconds; in a shorter one, the message and the file would dominate
LARGEST_TASK = 20_000  # members, whose results a worker holds as Python objects
COPIES_AT_ONCE = 4
WRONG_LENGTHS_TO_REFUSE = 2
WRONG_LENGTHS_OF_A_PROGRAM = 8  # which may also break off, and then ends sooner than a sound run
MOST_REPAIRS = 3  # of one file


class Dispatcher:
    def __init__(self, pool: Pool, simulator: Simulator, progress: Progress) -> None:
        self.pool, self.simulator, self.progress = pool, simulator, progress
        self._runs, self._seconds, self._wrong_lengths = 0, 0.0, 0
        self._has_succeeded = False
        self.slots = slots(simulator.settings, pool.size, pool.is_local)
        self.traceback = ""  # the first from the user's own code
        self._supplied: set[str] = set()  # the workers that have the kernel
        self._kernel: list[Future[bytes]] = []
        if simulator.settings.kernel and pool.size > 1:
            self._kernel = [pool.submit(load_kernel, simulator, not n) for n in range(pool.size)]

    def _supply(self, slot: Slot) -> Simulator:
        """The simulator, with the compiled kernel for as long as a worker may lack it."""
        if self._kernel and len(self._supplied) < self.pool.size:
            return replace(self.simulator, kernel=self.pool.results(self._kernel[:1])[0])
        return self.simulator if slot == self.simulator.slot else replace(self.simulator, slot=slot)

    def run_apart(self, theta: Mapping[str, float], count: int) -> list[Outcome]:
        """Runs that belong to no batch. Raises FailedRun."""
        outcomes: list[Outcome] = []
        while len(outcomes) < count:
            wave = zip(range(len(outcomes), count), self.slots, strict=False)
            tasks = [self.pool.submit(run_preliminary, self._supply(x), theta, n) for n, x in wave]
            for result in self.pool.results(tasks):
                if isinstance(result, FailedRun):
                    raise result
                outcomes.append(result)
        return outcomes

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
        running: dict[Future[Report], tuple[range, Slot]] = {}
        finished: SimpleQueue[Future[Report]] = SimpleQueue()
        free, block = self.slots[::-1], self.simulator.settings.block_size(len(theta))
        while queue or running:
            while queue and free:
                size = self._task_size(waiting)
                size += -(queue[0].start + size) % block  # up to the end of a block
                members, slot = _take(queue, size), free.pop()
                waiting -= len(members)
                rows = theta[members.start : members.stop]
                own = {m: streams[m] for m in members if m in streams} if streams else {}
                task = self._supply(slot), folder, batch, members.start, rows, own
                future = self.pool.submit(run_members, *task, _blocks(theta, members, block))
                running[future] = members, slot
                future.add_done_callback(finished.put)
            with stop.interruptible():
                future = finished.get()
            (members, slot), report = running.pop(future), future.result()
            free.append(slot)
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
        share = waiting // (3 * len(self.slots) - 2)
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
        if report.traceback and not self.traceback:
            self.traceback = report.traceback
            self.progress.say(
                f"the first fault in your code; later ones are not shown:\n{self.traceback}"
            )
        enough = WRONG_LENGTHS_TO_REFUSE
        if self.simulator.settings.is_program:
            enough = max(WRONG_LENGTHS_OF_A_PROGRAM, 2 * len(self.slots))
        self._has_succeeded |= self.progress.done > self.progress.failed
        if report.wrong_lengths and not self._has_succeeded and self._wrong_lengths >= enough:
            raise BadInput(report.wrong_lengths[0])

    def with_traceback(self, message: str) -> str:
        """Unless the log has shown it."""
        return message if self.progress.shown else f"{message}\n{self.traceback}".rstrip()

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


def _blocks(theta: Floats, members: range, size: int) -> Blocks | None:
    first, stop = members.start - members.start % size, members.stop + -members.stop % size
    return Blocks(size, first, theta[first:stop]) if size > 1 else None
