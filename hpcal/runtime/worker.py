"""A worker's tasks: run the model, and write the results. A worker never imports torch."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import FailedRun, WrongLength
from hpcal.runtime.simulator import Simulator
from hpcal.seeds import Stage, generator
from hpcal.store.parts import Outcome, Part, write_part
from hpcal.store.workspace import label_of

# A task ends at either limit. That bounds both what a kill can lose and a worker's memory.
TASK_SECONDS = 2.0
TASK_BYTES = 4_000_000
LONGEST_REASON = 1000
SIGNAL_LAG = 0.2  # seconds by which a signal may reach the model's own programs before this one

# For members that repeat one of another run: its seed, batch and member.
type Streams = Mapping[int, tuple[int, int, int]]


@dataclass(frozen=True)
class Report:
    part: Part
    seconds: float
    wrong_lengths: list[str]
    traceback: str = ""  # the first from the user's own code
    worker: str = field(default_factory=lambda: f"{socket.gethostname()} {os.getpid()}")


@dataclass(frozen=True)
class Blocks:
    """For a batched model: the whole blocks in which a task's members lie.

    A block is run whole even where some of it is stored, so that its random numbers stay the same.
    """

    size: int
    first: int
    theta: Floats


def reason_of(error: FailedRun) -> str:
    text = str(error)
    return (text if text.isprintable() else ascii(text)[1:-1])[:LONGEST_REASON]


def load_kernel(simulator: Simulator, for_all: bool) -> bytes:
    """One worker compiles the model's kernel, while the others load what it needs."""
    with stop.interruptible():
        kernel = import_module(simulator.settings.kernel or "")
        if not for_all:
            return b""
        simulator.build() if simulator.settings.timeout else simulator.get_ready()
    return bytes(kernel.export())


def run_preliminary(
    simulator: Simulator, theta: Mapping[str, float], number: int
) -> Outcome | FailedRun:
    """One run that belongs to no batch. A failure is returned, so that the others end first."""
    with stop.interruptible():
        simulator.get_ready()
        rng = generator(simulator.seed, Stage.PRELIMINARY_RUN, member=number)
        began = time.perf_counter()
        try:
            arrays = simulator.run(theta, rng, f"start-{number}")
        except FailedRun as error:
            return error
        return Outcome(arrays, time.perf_counter() - began)


@dataclass
class _Task:
    simulator: Simulator
    folder: Path
    batch: int
    start: int
    theta: Floats
    streams: Streams
    blocks: Blocks | None
    outcomes: list[Outcome] = field(default_factory=list)
    wrong_lengths: list[str] = field(default_factory=list)
    traceback: str = ""
    began: float = field(default_factory=time.time)
    storing: threading.Lock = field(default_factory=threading.Lock)

    def run(self) -> None:
        members, seconds, size = range(self.start, self.start + len(self.theta)), 0.0, 0
        calls = self._in_blocks(members, self.blocks) if self.blocks else self._singly(members)
        for outcomes in calls:
            self.outcomes += outcomes
            for outcome in outcomes:
                seconds += outcome.seconds
                size += sum(array.nbytes for array in outcome.arrays.values())
            if seconds >= TASK_SECONDS or size >= TASK_BYTES:
                break
        if self.outcomes[-1].failure:
            time.sleep(min(self.outcomes[-1].seconds / 4, SIGNAL_LAG))

    def _singly(self, members: range) -> Iterator[list[Outcome]]:
        simulator = self.simulator
        for member in members:
            simulator.get_ready()
            seed, *place = self.streams.get(member, (simulator.seed, self.batch, member))
            theta = dict(
                zip(simulator.names, self.theta[member - self.start].tolist(), strict=True)
            )
            label = label_of(self.batch, member)
            yield [self._outcome(simulator.run, theta, generator(seed, Stage.MODEL, *place), label)]

    def _in_blocks(self, members: range, blocks: Blocks) -> Iterator[list[Outcome]]:
        simulator = self.simulator
        for first in range(blocks.first, members.stop, blocks.size):
            simulator.get_ready()
            rows = blocks.theta[first - blocks.first :][: blocks.size]
            own = range(max(first, members.start), min(first + len(rows), members.stop))
            theta = dict(zip(simulator.names, rows.T.copy(), strict=True))
            rng = generator(simulator.seed, Stage.BLOCK, self.batch, first)
            began = time.perf_counter()
            try:
                outputs = simulator.run_block(theta, len(rows), rng)
            except FailedRun as error:  # one run must not take its neighbours with it
                cause = error.traceback or error
                self.traceback = self.traceback or f"{cause}\nThat call's runs are made one by one."
                stop.check()
                yield [outcome for single in self._singly(own) for outcome in single]
                continue
            share = (time.perf_counter() - began) / len(rows)
            accept = partial(self._outcome, simulator.accepted, spent=share)
            yield [accept({"output": outputs[member - first]}) for member in own]

    def _outcome(
        self, make: Callable[..., dict[str, Floats]], *arguments: object, spent: float = 0
    ) -> Outcome:
        began, arrays, failure = time.perf_counter(), {}, ""
        try:
            arrays = make(*arguments)
        except FailedRun as error:
            failure, self.traceback = reason_of(error), self.traceback or error.traceback
            self.wrong_lengths += [failure] * isinstance(error, WrongLength)
        stop.check()  # the model may have caught the interruption, and returned anything
        return Outcome(arrays, spent + time.perf_counter() - began, failure)

    def store(self) -> Part | None:
        with self.storing:
            outcomes, self.outcomes = self.outcomes[:], []
            # The signal may be what made the last runs fail, by ending a program of the model's.
            age = 0.0
            while stop.is_requested() and outcomes and outcomes[-1].failure and age < SIGNAL_LAG:
                age += outcomes.pop().seconds
            if not outcomes:
                return None
            span = self.began, time.time()
            return write_part(self.folder, self.start, self.theta, outcomes, span=span)


def run_members(
    simulator: Simulator,
    folder: Path,
    batch: int,
    start: int,
    theta: Floats,
    streams: Streams,
    blocks: Blocks | None,
) -> Report:
    """Run members from `start` on, until the task's limits. The rest goes back in the queue."""
    task = _Task(simulator, folder, batch, start, theta, streams, blocks)
    try:
        with stop.rescuing(task.store), stop.interruptible():
            task.run()
    finally:
        seconds = sum(outcome.seconds for outcome in task.outcomes)
        part = task.store()
    stop.check()
    assert part is not None
    return Report(part, seconds, task.wrong_lengths, task.traceback)
