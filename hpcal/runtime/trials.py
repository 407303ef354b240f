"""A check's twin experiments: truths from the prior, the real model there, and their posteriors."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import cast

import numpy as np

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import NoResult
from hpcal.methods import Method, Observed, RoundsPlan
from hpcal.observations.observing import observe_afresh
from hpcal.runtime.answering import TrainedRun
from hpcal.runtime.calibration import within_bounds
from hpcal.runtime.dispatch import Dispatcher
from hpcal.runtime.loop import Loop
from hpcal.runtime.pool import Pool
from hpcal.runtime.predicting import Predictor
from hpcal.runtime.progress import Progress
from hpcal.runtime.simulator import Simulator
from hpcal.seeds import Stage, derived, generator
from hpcal.store import hdf5, upkeep
from hpcal.store.inventory import RunFolder, part_paths
from hpcal.store.parts import Outcome, failures_of, outcomes_of, stored_parts, without_failures
from hpcal.store.record import Record, read_record, write_record
from hpcal.store.seals import is_intact
from hpcal.store.workspace import Workspace

KEPT_DRAWS = 200
FAILURES_TO_GIVE_UP = 5  # trials in a row


@dataclass(frozen=True)
class Trial:
    verdict: str  # its calibration's; or "failed", and then without draws
    truth: Floats  # the parameters, each on its scale, and then any latent quantities
    draws: Floats
    reason: str = ""  # of a failure


class Trials:
    """Each is stored once it ends, so a check resumes, and a longer one adds to the earlier."""

    def __init__(self, run: Predictor) -> None:
        self.run, self.prior, self.folder = run, run.job.prior, run.folder.check
        self.plan, self.seed = run.record.plan, run.record.model_seed
        self.comparison = run.target.comparison_with(run.record.observed)

    @property
    def reuses_network(self) -> bool:
        return isinstance(self.plan, RoundsPlan) and self.plan.is_amortised

    @property
    def begun(self) -> int:
        """By an earlier check."""
        return max((stop for _, stop, _ in part_paths(self.folder / "truths").values()), default=0)

    def left_of(self, count: int) -> int:
        if self.reuses_network:
            return max(count - self.begun, 0)
        return sum(not self._file(number).exists() for number in range(count))

    def _file(self, number: int) -> Path:
        return self.folder / "trials" / f"{number:05}.h5"

    def made(self, count: int, pool: Pool, progress: Progress) -> list[Trial]:
        """That many, and any others that are stored."""
        if not (total := max(count, self.begun)):
            return []
        model = self.run.target.model.model_copy(update={"fields": False})
        seed, workspace = derived(self.seed, Stage.TRUTHS), Workspace(self.folder)
        simulator = Simulator(model, seed, workspace, self.prior.names, self.comparison)
        dispatcher, trials = Dispatcher(pool, simulator, progress), list[Trial]()

        def attempt() -> None:
            trials.clear()
            dispatcher.simulator, dispatcher.progress = simulator, progress
            for number, theta, outcome in self._truths(total, dispatcher):
                if outcome.failure:
                    trials.append(_failed(f"the model fails at the truth: {outcome.failure}"))
                elif self.reuses_network:
                    trials.append(self._answered(number, theta, outcome))
                elif is_intact(self._file(number)):
                    trials.append(Trial(**hdf5.load(self._file(number))))
                elif number < count:
                    trials.append(self._calibrated(number, theta, outcome, dispatcher))
                    progress.say(f"trial {number + 1} of {count}: {trials[-1].verdict}")

        dispatcher.repairing(attempt)
        workspace.tidy()
        return trials

    def _truths(self, count: int, dispatcher: Dispatcher) -> Iterator[tuple[int, Floats, Outcome]]:
        theta = self.prior.draw(count, generator(self.seed, Stage.TRUTHS))
        folder = self.folder / "truths"
        stored = stored_parts(folder, theta)
        if len(failures_of(stored)) > sum(map(len, stored)) / 2:  # perhaps in an outage
            stored = without_failures(folder, theta, stored)
        dispatcher.progress.count(count, sum(map(len, stored)), 0)
        parts = dispatcher.run_batch(folder, 0, theta, stored)
        dispatcher.progress.close()
        self._failures = 0
        for part in sorted(parts):
            for number, outcome in enumerate(outcomes_of(folder, part), part.start):
                stop.check()
                yield number, theta[number], outcome

    def _observed(self, number: int, outcome: Outcome) -> Observed:
        seed = derived(self.seed, Stage.TRIAL, number)
        with stop.interruptible():
            return observe_afresh(self.run.target, self.run.record.observed, outcome.arrays, seed)

    @cached_property
    def _network(self) -> TrainedRun:
        return TrainedRun(self.run.folder.path)

    def _answered(self, number: int, theta: Floats, outcome: Outcome) -> Trial:
        values = self._observed(number, outcome).values
        with stop.interruptible():
            draws = self._network.draws(
                values, KEPT_DRAWS, generator(self.seed, Stage.TRIAL, number)
            )
        return Trial("ok", self.prior.scaled(theta), self.prior.scaled(draws)[:KEPT_DRAWS])

    def _calibrated(
        self, number: int, theta: Floats, outcome: Outcome, dispatcher: Dispatcher
    ) -> Trial:
        folder = RunFolder(self._file(number).with_suffix(".run"))
        folder.path.mkdir(parents=True, exist_ok=True)
        if not (record := read_record(folder)):
            identity = self.run.record.job | {"seed": derived(self.seed, Stage.TRIAL, number)}
            record = Record(identity, self._observed(number, outcome), {0: self.plan})
            write_record(folder, record)
        upkeep.mend(folder, dispatcher.pool.map)
        dispatcher.simulator = replace(
            dispatcher.simulator, seed=record.model_seed, workspace=folder.workspace
        )
        dispatcher.progress, tally = Progress(shown=False), folder.tally()
        dispatcher.progress.count(self.plan.simulations, tally.simulations, tally.failed)
        method = cast(Method, import_module(self.run.method.module))
        try:
            conclusion = Loop(method, self.prior, record, folder, dispatcher, None).run()
        except NoResult as error:
            self._failures += 1
            if self._failures >= FAILURES_TO_GIVE_UP:
                raise
            return _failed(str(error).splitlines()[0])  # not stored, so a later check tries again
        assert conclusion
        conclusion, self._failures = within_bounds(conclusion, self.comparison), 0
        truth, draws = self.prior.scaled(theta), self.prior.scaled(conclusion.draws)
        if conclusion.latent is not None:
            truth, draws = (
                np.r_[truth, outcome.arrays["latent"]],
                np.dstack([draws, conclusion.latent]),
            )
        draws = np.concatenate(draws)
        if self.run.method.name == "abc":  # which repeats its runs only to fill the sample
            draws = np.unique(draws, axis=0)
        kept = generator(self.seed, Stage.TRIAL, number).permutation(draws)[:KEPT_DRAWS]
        hdf5.save(self._file(number), vars(trial := Trial(conclusion.verdict, truth, kept)))
        shutil.rmtree(folder.path, ignore_errors=True)
        return trial


def _failed(reason: str) -> Trial:
    return Trial("failed", np.empty(0), np.empty(0), reason)
