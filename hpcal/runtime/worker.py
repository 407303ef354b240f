"""A worker's tasks: run the model, and write the results. A worker never imports torch."""

import os
import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TypeAlias

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import FailedRun
from hpcal.observations.summaries import WrongLength
from hpcal.runtime.simulator import Simulator
from hpcal.seeds import Stage, generator
from hpcal.store.parts import Outcome, Part, write_part

# A task ends at either limit. That bounds both what a kill can lose and a worker's memory.
TASK_SECONDS = 2.0
TASK_BYTES = 4_000_000
LONGEST_REASON = 1000
SIGNAL_LAG = 0.2  # seconds by which a signal may reach the model's own programs before this one

# For members that repeat one of another run: its seed, batch and member.
Streams: TypeAlias = Mapping[int, tuple[int, int, int]]


@dataclass(frozen=True)
class Report:
    part: Part
    seconds: float
    wrong_lengths: list[str]
    worker: str = field(default_factory=lambda: f"{socket.gethostname()} {os.getpid()}")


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


def run_preliminary(simulator: Simulator, theta: Mapping[str, float], number: int) -> Floats:
    """The output of one run that belongs to no batch."""
    with stop.interruptible():
        simulator.get_ready()
        rng = generator(simulator.seed, Stage.PRELIMINARY_RUN, member=number)
        return simulator.run(theta, rng)["output"]


@dataclass
class _Task:
    simulator: Simulator
    folder: Path
    batch: int
    start: int
    theta: Floats
    streams: Streams
    outcomes: list[Outcome] = field(default_factory=list)
    wrong_lengths: list[str] = field(default_factory=list)
    storing: threading.Lock = field(default_factory=threading.Lock)

    def run(self) -> None:
        simulator, seconds, size = self.simulator, 0.0, 0
        for member, row in enumerate(self.theta.tolist(), self.start):
            simulator.get_ready()
            began, arrays, failure = time.perf_counter(), {}, ""
            seed, *place = self.streams.get(member, (simulator.seed, self.batch, member))
            rng = generator(seed, Stage.MODEL, *place)
            try:
                arrays = simulator.run(dict(zip(simulator.names, row, strict=True)), rng)
            except FailedRun as error:
                failure = reason_of(error)
                self.wrong_lengths += [failure] * isinstance(error, WrongLength)
            stop.check()  # the model may have caught the interruption, and returned anything
            self.outcomes.append(Outcome(arrays, time.perf_counter() - began, failure))
            seconds += self.outcomes[-1].seconds
            size += sum(array.nbytes for array in arrays.values())
            if seconds >= TASK_SECONDS or size >= TASK_BYTES:
                break
        if self.outcomes[-1].failure:
            time.sleep(min(self.outcomes[-1].seconds / 4, SIGNAL_LAG))

    def store(self) -> Part | None:
        with self.storing:
            outcomes, self.outcomes = self.outcomes[:], []
            # The signal may be what made the last runs fail, by ending a program of the model's.
            age = 0.0
            while stop.is_requested() and outcomes and outcomes[-1].failure and age < SIGNAL_LAG:
                age += outcomes.pop().seconds
            return write_part(self.folder, self.start, self.theta, outcomes) if outcomes else None


def run_members(
    simulator: Simulator, folder: Path, batch: int, start: int, theta: Floats, streams: Streams
) -> Report:
    """Run members from `start` on, until the task's limits. The rest goes back in the queue."""
    task = _Task(simulator, folder, batch, start, theta, streams)
    try:
        with stop.rescuing(task.store), stop.interruptible():
            task.run()
    finally:
        seconds = sum(outcome.seconds for outcome in task.outcomes)
        part = task.store()
    stop.check()
    assert part is not None
    return Report(part, seconds, task.wrong_lengths)
