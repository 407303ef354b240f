"""The one loop of every method: propose a batch, simulate it, store it, update."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, cast

import numpy as np
from threadpoolctl import ThreadpoolController

from hpcal.arrays import Floats
from hpcal.errors import HpcalError
from hpcal.job.method import MethodSettings
from hpcal.methods import Conclusion, Method, Problem, Runs
from hpcal.runtime.dispatch import Dispatcher
from hpcal.seeds import Stage, generator
from hpcal.store import hdf5
from hpcal.store.parts import Part, first_failure, forget_failures, list_parts
from hpcal.store.run_folder import RunFolder

MOST_FAILURES = 0.8  # of a batch


@dataclass
class Loop:
    settings: MethodSettings
    problem: Problem
    seed: int
    folder: RunFolder
    dispatcher: Dispatcher

    def __post_init__(self) -> None:
        self.method = cast(Method, import_module(f"hpcal.methods.{self.settings.name}"))
        self.threads = ThreadpoolController()

    def run(self) -> Conclusion:
        """Go on from the checkpoint, if there is one."""
        index, state = self._restore()
        batches = [self._read(done) for done in range(index)]
        while (theta := self.method.propose(self.problem, state)) is not None:
            self.dispatcher.progress.stage(f"batch {index + 1}")
            batches.append(self._simulate(index, theta))
            index += 1
            state = self._think(self.method.update, index, self._floored(batches), state, batches)
            self._save(index, state)
        self.dispatcher.progress.stage("concluding")
        return self._think(self.method.conclude, index + 1, self._floored(batches), state, batches)

    def _floored(self, batches: Sequence[Runs]) -> Problem:
        return self.problem.with_noise_floor(batches[0])

    def _think(self, function: Callable[..., Any], index: int, *arguments: Any) -> Any:
        # Rounding depends on the number of threads, so the job sets it and not the machine.
        with self.threads.limit(limits=self.settings.threads):
            return function(*arguments, generator(self.seed, Stage.METHOD, index))

    def _save(self, index: int, state: Any) -> None:
        hdf5.save(self.folder.checkpoint, {"next_batch": index, **vars(state)})

    def _restore(self) -> tuple[int, Any]:
        if not self.folder.checkpoint.exists():
            self._save(0, self._think(self.method.start, 0, self.problem))
        stored = hdf5.load(self.folder.checkpoint)
        return stored.pop("next_batch"), self.method.State(**stored)

    def _read(self, index: int) -> Runs:
        theta, sound = self.folder.read_batch(index, "parameters", "sound")
        if not len(theta):
            return Runs(theta, np.empty((0, len(self.problem.observed.values))), sound.astype(bool))
        return Runs(theta, self.folder.read_batch(index, "summary")[0], sound)

    def _simulate(self, index: int, theta: Floats) -> Runs:
        if self.folder.batch_file(index).exists():
            return self._read(index)
        folder = self.folder.parts_folder(index)
        if _has_mostly_failed(list_parts(folder), len(theta)):
            # The cause may have lain outside the job, and be gone.
            for part in forget_failures(folder):
                self.dispatcher.progress.advance(-len(part), -part.failed)
        parts = self.dispatcher.run_batch(folder, index, theta)
        if _has_mostly_failed(parts, len(theta)):
            raise HpcalError(
                f"{sum(part.failed for part in parts)} of the {len(theta)} runs of batch "
                f"{index + 1} failed. The first: {first_failure(folder, parts)}\n"
                "A resume tries them again. If the parameters are the cause, narrow the priors."
            )
        self.folder.gather_batch(index, theta, parts)
        return self._read(index)


def _has_mostly_failed(parts: Sequence[Part], size: int) -> bool:
    failed = sum(part.failed for part in parts)
    return failed > 0 and failed > min(MOST_FAILURES * size, size - 2)
