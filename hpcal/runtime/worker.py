"""What a worker does: run the model, summarise, and write the results. It never imports torch."""

import os
import time
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from hpcal.arrays import Floats
from hpcal.errors import FailedRun
from hpcal.job.model import ModelSettings
from hpcal.models import Model
from hpcal.observations.summaries import Comparison, WrongLength
from hpcal.seeds import Stage, generator
from hpcal.store.parts import Outcome, Part, write_part

# A task ends at either limit. That bounds both what a kill can lose and a worker's memory.
TASK_SECONDS = 2.0
TASK_BYTES = 4_000_000
LONGEST_REASON = 1000
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Simulator:
    """Travels with each task. A worker builds it once, and knows it again by its token."""

    settings: ModelSettings
    names: list[str]
    seed: int
    comparison: Comparison | None = None
    fields: bool = False
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def model(self) -> Model:
        return self.settings.build()

    @cached_property
    def _threads(self) -> ThreadpoolController:
        _ = self.model  # which may load more libraries
        return ThreadpoolController()

    def on_one_thread(self) -> AbstractContextManager[object]:
        """Each core has a worker already. A user's own setting is kept."""
        threads = self._threads
        if any(name in os.environ for name in _THREAD_SETTINGS):
            return nullcontext()
        return threads.limit(limits=1)

    def run(self, theta: Mapping[str, float], rng: np.random.Generator) -> dict[str, Floats]:
        arrays = self.model.run(self.settings.fixed | dict(theta), rng, self.fields)
        if not np.isfinite(arrays["output"]).all():
            raise FailedRun("the output holds NaN or infinity")
        return (
            arrays | {"summary": self.comparison(arrays["output"])} if self.comparison else arrays
        )


@dataclass(frozen=True)
class Report:
    part: Part
    seconds: float
    wrong_lengths: list[str]


_built: dict[str, Simulator] = {}


def _known(simulator: Simulator) -> Simulator:
    if simulator.token not in _built:
        _built.clear()
        _built[simulator.token] = simulator
    return _built[simulator.token]


def run_preliminary(simulator: Simulator, theta: Mapping[str, float], number: int) -> Floats:
    """The output of one run that belongs to no batch."""
    simulator = _known(simulator)
    with simulator.on_one_thread():
        rng = generator(simulator.seed, Stage.PRELIMINARY_RUN, member=number)
        return simulator.run(theta, rng)["output"]


def run_members(
    simulator: Simulator, folder: Path, batch: int, start: int, theta: Floats
) -> Report:
    """Run members from `start` on, until the task's limits. The rest goes back in the queue."""
    simulator = _known(simulator)
    outcomes: list[Outcome] = []
    wrong_lengths, lengths, seconds, size = [], set(), 0.0, 0
    with simulator.on_one_thread():
        for member, row in enumerate(theta, start):
            began, arrays, failure = time.perf_counter(), {}, ""
            rng = generator(simulator.seed, Stage.MODEL, batch, member)
            try:
                arrays = simulator.run(dict(zip(simulator.names, row.tolist(), strict=True)), rng)
                lengths.add(len(arrays["output"]))
            except FailedRun as error:
                failure = ascii(str(error))[1:-1] if not str(error).isprintable() else str(error)
                wrong_lengths += [failure] * isinstance(error, WrongLength)
            if len(lengths) > 1:
                break  # gathering the parts reports it
            outcomes.append(Outcome(arrays, time.perf_counter() - began, failure[:LONGEST_REASON]))
            seconds += outcomes[-1].seconds
            size += sum(array.nbytes for array in arrays.values())
            if seconds >= TASK_SECONDS or size >= TASK_BYTES:
                break
    return Report(write_part(folder, start, outcomes), seconds, wrong_lengths)
