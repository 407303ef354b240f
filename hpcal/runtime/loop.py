"""The one loop of every method: propose a batch, simulate it, store it, update."""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import Damaged, NoResult
from hpcal.methods import Conclusion, DesignPlan, Method, Observed, Problem, Stock, Traces
from hpcal.methods.failures import clear_of_failures
from hpcal.methods.state import flatten, restore
from hpcal.priors import Prior
from hpcal.runtime import ranks
from hpcal.runtime.dispatch import Dispatcher
from hpcal.runtime.reusing import Reuser
from hpcal.runtime.threads import Threads
from hpcal.runtime.worker import Streams
from hpcal.seeds import Stage, generator
from hpcal.store import hdf5
from hpcal.store.batches import StoredBatches, holds, write_batch
from hpcal.store.inventory import RunFolder
from hpcal.store.parts import Part, failures_of, stored_parts, without_failures
from hpcal.store.record import Record
from hpcal.store.seals import glance
from hpcal.store.traces import flat_traces
from hpcal.store.upkeep import set_aside

SAVE_EVERY = 1.0  # seconds of thinking, at least
THINKING_PER_SAVING = 20


class Loop:
    """Checkpoint k holds the method's state after k batches, from which batch k is proposed."""

    def __init__(
        self,
        method: Method,
        prior: Prior,
        record: Record,
        folder: RunFolder,
        dispatcher: Dispatcher,
        other: Path | None,
    ) -> None:
        self.method, self.prior, self.record, self.folder = method, prior, record, folder
        self.dispatcher, self.progress = dispatcher, dispatcher.progress
        widths = len(record.observed.values), len(record.job.get("latent", []))
        self.batches = StoredBatches(folder, dispatcher.pool.map, *widths)
        self.reuser, self.concluding = None, list[list[float]]()
        if other and record.offer and len(record.offer.theta):
            self.reuser = Reuser(record.offer, other, record, folder, dispatcher)
        self.threads = Threads(record.job["method.threads"])
        ranks.make_room_for(self.threads.count)

    def run(self) -> Conclusion | None:
        """Make each batch and checkpoint that the folder lacks. None if runs have yet to come."""
        folder, state = self.folder, None
        for index in itertools.count():
            if folder.batch_file(index).exists() and folder.checkpoint_file(index + 1).exists():
                state = None
                continue
            problem = self._problem(index)
            state = state or self._restore(problem, index)
            if (theta := self._proposal(index)) is None:
                break
            declared = getattr(self.method, "prior_draws", None)
            self._complete(index, theta, int(declared(problem, state)) if declared else 0)
            if not folder.batch_file(index).exists():
                return None
            if folder.checkpoint_file(index + 1).exists():
                state = None
            else:
                problem, rng = self._problem(index + 1), self._generator(index + 1)
                if self.progress.done >= problem.plan.simulations:
                    self.progress.stage("concluding")
                state = self._think(problem, index + 1, state, rng)
        began, rng = time.time(), self._generator(index + 1)
        with self._thinking():
            conclusion = self.method.conclude(problem, state, self.batches, rng)
            if self.progress.failed and "map" in (figures := conclusion.by_parameter):
                draws = np.concatenate(conclusion.draws)
                figures["map"] = clear_of_failures(self.prior, figures["map"], draws, self.batches)
        self.concluding = [*self._updating(index), [began, time.time()]]
        return replace(conclusion, traces=conclusion.traces | self._traces(state))

    def _updating(self, index: int) -> list[list[float]]:
        """When the method worked toward that checkpoint."""
        path = self.folder.checkpoint_file(index)
        return glance(path)["updating"] if path.exists() else []

    def _traces(self, state: Any) -> Traces:
        return self.method.traces(state) if hasattr(self.method, "traces") else {}

    def _problem(self, batches: int) -> Problem[Any]:
        """As the method sees it after that many batches."""
        self.batches.count_stored = batches
        observed = self._with_noise_floor if batches else self.record.observed
        stock = self.reuser.stock(batches) if self.reuser else Stock()
        return Problem(self.prior, observed, self.record.plan_for(batches), stock)

    @cached_property
    def _with_noise_floor(self) -> Observed:
        problem = Problem(self.prior, self.record.observed, self.record.plan)
        return problem.with_noise_floor(self.batches[0]).observed

    def _generator(self, index: int) -> np.random.Generator:
        return generator(self.record.job["seed"], Stage.METHOD, index)

    @contextmanager
    def _thinking(self) -> Iterator[None]:
        with self.threads.limited(), stop.interruptible():
            yield

    def _is_thinking(self, problem: Problem[Any], state: Any) -> bool:
        theta = self.method.propose(problem, state)
        return theta is not None and not len(theta)

    def _think(
        self, problem: Problem[Any], index: int, state: Any, rng: np.random.Generator
    ) -> Any:
        """Update until there is a batch to run, or an end. Long work is saved on the way."""
        due, path = time.monotonic() + SAVE_EVERY, self.folder.checkpoint_file(index)
        spans = [*self._updating(index), [time.time()]]
        for steps in itertools.count(1 + (glance(path)["steps"] if path.exists() else 0)):
            with self._thinking():
                state = self.method.update(problem, state, self.batches, rng)
            if not self._is_thinking(problem, state):
                break
            if (began := time.monotonic()) > due:
                self._save(problem, index, state, rng, steps, spans)
                now = time.monotonic()
                due = now + max(SAVE_EVERY, THINKING_PER_SAVING * (now - began))
        self._save(problem, index, state, rng, steps, spans)
        return state

    def _save(
        self,
        problem: Problem[Any],
        index: int,
        state: Any,
        rng: np.random.Generator,
        steps: int,
        spans: list[list[float]],
    ) -> None:
        """The last of the `spans` has no end yet."""
        own = {
            "generator": rng.bit_generator.state,
            "proposal": self.method.propose(problem, state),
            **flat_traces(self._traces(state)),
        }
        path, updating = (
            self.folder.checkpoint_file(index),
            [*spans[:-1], [*spans[-1], time.time()]],
        )
        hdf5.save(path, flatten(state) | own, steps=steps, updating=updating)

    def _proposal(self, index: int) -> Floats | None:
        """As it was stored, since another processor may round it differently."""
        with hdf5.reading(self.folder.checkpoint_file(index)) as file:
            return file["proposal"][()] if "proposal" in file else None

    def _restore(self, problem: Problem[Any], index: int) -> Any:
        rng, path = self._generator(index), self.folder.checkpoint_file(index)
        if index == 0 and not path.exists():
            began = time.time()
            with self._thinking():
                state = self.method.start(problem, rng)
            self._save(problem, 0, state, rng, 0, [[began]])
        stored = hdf5.load(path)
        rng.bit_generator.state = stored.pop("generator")
        state = restore(self.method.State, stored)
        if self._is_thinking(problem, state):
            return self._think(problem, index, state, rng)
        return state

    def _complete(self, index: int, theta: Floats, prior_draws: int) -> None:
        if (path := self.folder.batch_file(index)).exists():
            if isinstance(self.record.plan, DesignPlan) or holds(path, theta):
                return
            # Its checkpoint was lost, and has been made again with other rounding.
            set_aside(path)
            raise Damaged(f"{path} does not hold the runs that are due")
        made, parts = self._runs_of(index, theta)
        if sum(map(len, parts)) == len(made):
            prior_draws *= np.array_equal(made, theta)
            facts = {"updating": self._updating(index), "workers": len(self.dispatcher.slots)}
            write_batch(self.folder, index, made, parts, self.dispatcher.pool, prior_draws, **facts)

    def _runs_of(self, index: int, theta: Floats) -> tuple[Floats, list[Part]]:
        """The parameters at which they were made, and their parts."""
        self.progress.stage(f"batch {index + 1}")
        folder = self.folder.parts_folder(index)
        parts = stored_parts(folder, theta)
        if is_retried := self._has_mostly_failed(index, parts, len(theta)):
            # The cause may have lain outside the job, and be gone.
            failed, parts = len(failures_of(parts)), without_failures(folder, theta, parts)
            self.progress.advance(-failed, -failed)
        streams: Streams = {}
        if self.reuser:
            parts, streams = self.reuser.take(folder, theta, parts)
        parts = self.dispatcher.run_batch(folder, index, theta, parts, streams)
        # A design steers clear of runs that fail twice, once it knows that others succeed.
        is_design = isinstance(self.record.plan, DesignPlan)
        goes_on = is_design and is_retried and self.progress.done > self.progress.failed
        if self._has_mostly_failed(index, parts, len(theta)) and not goes_on:
            failures = failures_of(parts)
            message = (
                f"{len(failures)} of the {len(theta)} runs of batch {index + 1} failed. "
                f"The first: {failures[0][1]}\n"
                "A resume tries them again. "
                + (
                    "You may first raise model.timeout."
                    if "timed out" in failures[0][1]
                    else "If the parameters are the cause, narrow the priors."
                )
            )
            raise NoResult(self.dispatcher.with_traceback(message))
        return theta, parts

    def _has_mostly_failed(self, index: int, parts: Sequence[Part], size: int) -> bool:
        failed, plan = sum(len(part.failures) for part in parts), self.record.plan
        if not isinstance(plan, DesignPlan):
            return failed > 0 and failed > min(plan.MOST_FAILURES * size, size - 2)
        if failed < size:
            return False
        earlier = (self.batches[each].sound for each in reversed(range(index)))
        in_a_row = sum(map(len, itertools.takewhile(lambda sound: not sound.any(), earlier)))
        # A model that has failed between its successes may well fail more often in a row.
        usual = sum(np.sum(~self.batches[each].sound) for each in range(index)) - in_a_row
        return bool(failed + in_a_row >= plan.MOST_FAILURES_IN_A_ROW + 2 * usual)
