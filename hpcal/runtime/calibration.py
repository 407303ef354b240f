"""One calibration: from a job to a posterior."""

import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import cast

from hpcal.errors import BadInput, HpcalError
from hpcal.job.job import JobSource, read_tables, validated
from hpcal.job.model import CANNOT_LAUNCH, ExternalSettings
from hpcal.job.stored import source_of
from hpcal.methods import Conclusion, Method, Plan
from hpcal.methods.state import flatten
from hpcal.observations.summaries import Comparison
from hpcal.observations.target import define_target
from hpcal.runtime.dispatch import Dispatcher
from hpcal.runtime.loop import Loop
from hpcal.runtime.other_run import OtherRun
from hpcal.runtime.pool import Pool
from hpcal.runtime.preparation import make_observations
from hpcal.runtime.progress import Progress
from hpcal.runtime.resuming import resumable
from hpcal.runtime.simulator import Simulator
from hpcal.store import hdf5, upkeep
from hpcal.store.claims import claiming
from hpcal.store.inventory import RunFolder
from hpcal.store.posterior import write_posterior
from hpcal.store.record import Record, write_record
from hpcal.store.seals import is_intact
from hpcal.store.studies import is_study


def run_folder(source: JobSource, out: str | os.PathLike[str] | None) -> RunFolder:
    if out is not None:
        return RunFolder(out)
    if not isinstance(source, str | os.PathLike):
        raise BadInput("a job that is not a file needs `out`, the run folder")
    return RunFolder(Path(source).with_suffix(".run"))


class Calibration:
    """Making one checks the job, and that its folder can take it. That writes nothing."""

    launches_model = True

    def __init__(self, source: JobSource, out: str | os.PathLike[str] | None) -> None:
        given, origin = read_tables(source)
        if "study" in given:
            raise BadInput("a job with a [study] is for `hpcal calibrate`")
        self.job = job = validated(given, origin)
        self.folder = run_folder(source, out)
        if is_study(self.folder.path):
            raise BadInput(f"{self.folder.path} holds a study; choose another with --out")
        if not (job.parameters and job.observations and job.method):
            tables = "parameters", "observations", "method"
            missing = [f"[{key}]" for key in tables if not getattr(job, key)]
            raise BadInput(f"to calibrate, the job needs {' and '.join(missing)}")
        if self.launches_model and isinstance(job.model, ExternalSettings):
            raise BadInput(CANNOT_LAUNCH)
        with origin.naming_lines():
            self.target = define_target(job.model, job.observations, job.summary, job.latents)
        self.method, self.identity = job.method, job.identity()
        self.source = source_of(given, origin, self.folder.path)
        self.was_there = self.folder.path.exists()
        self.stored = resumable(self.folder, self.identity, self.method)
        if self.method.reuse and not self.stored:
            with origin.naming_lines():
                OtherRun(self.method.reuse, job, self.folder)

    def run(self, pool: Pool, progress: Progress) -> None:
        self.has_new_units = bool(self.stored and self.stored[0].units != self.job.units)
        is_same = self.stored and self.stored[0].job == self.identity and not self.has_new_units
        if is_same and upkeep.is_complete(self.folder, pool.map):
            progress.say("this run has finished already")
            return
        workspace = self.folder.workspace
        simulator = Simulator(self.target.model, self.job.seed, workspace)
        dispatcher = Dispatcher(pool, simulator, progress)
        with claiming(self.folder.path, pool.is_this_process), pool.supervised():
            # Another process may have worked here while this one waited for the folder.
            self.stored = resumable(self.folder, self.identity, self.method)
            at_once = len(dispatcher.slots)
            progress.say(
                f"{'resuming' if self.stored else 'starting'} {self.folder.path}; "
                f"workers: {pool.size}" + f", of which {at_once} at once" * (at_once < pool.size)
            )
            if self.target.source:
                progress.say(f"observations: {self.target.source}")
            if self.target.model.kernel:  # while a worker compiles it
                import_module(self.method.module)
            workspace.tidy()
            record = self._resume(*self.stored) if self.stored else self._begin(dispatcher)
            self._finish(cast(Method, import_module(self.method.module)), record, dispatcher)
            workspace.tidy()

    def _begin(self, dispatcher: Dispatcher) -> Record:
        offer = None
        self.folder.workspace.clear()
        try:
            if self.method.reuse:
                other = OtherRun(self.method.reuse, self.job, self.folder)
                offer = other.offer(self.target.model.output_length, dispatcher.pool.map)
                dispatcher.progress.say(str(offer))
            observed = make_observations(self.job, self.target, dispatcher)
        except HpcalError:
            upkeep.remove_if_unused(self.folder, self.was_there)
            raise
        upkeep.clear(self.folder)
        plans, units = {0: self.job.plan()}, self.job.units
        record = Record(
            self.identity, observed, plans, offer=offer, units=units, source=self.source
        )
        write_record(self.folder, record)
        return record

    def _resume(self, record: Record, plan: Plan) -> Record:
        plans = record.plans
        if plan != record.plan:
            first = upkeep.reopen(self.folder, record.plan.simulations)
            plans = {batch: old for batch, old in plans.items() if batch < first} | {first: plan}
        is_same = record.job == self.identity and record.source["folders"] == self.source["folders"]
        if self.has_new_units or not (is_same and all(map(is_intact, self.folder.records))):
            record = replace(
                record, job=self.identity, plans=plans, units=self.job.units, source=self.source
            )
            write_record(self.folder, record)
        return record

    def _finish(self, method: Method, record: Record, dispatcher: Dispatcher) -> None:
        folder, progress, observed = self.folder, dispatcher.progress, record.observed
        comparison, prior = self.target.comparison_with(observed), self.job.prior
        dispatcher.simulator = replace(
            dispatcher.simulator, seed=record.model_seed, names=prior.names, comparison=comparison
        )

        def attempt() -> None:
            for path in upkeep.mend(folder, dispatcher.pool.map):
                progress.say(f"{path} is damaged: redoing it")
            tally = folder.tally()
            progress.count(record.plan.simulations, tally.simulations, tally.failed)
            loop = self._loop(method, record, dispatcher)
            if not (conclusion := loop.run()):
                return
            conclusion = within_bounds(conclusion, comparison)
            if conclusion.estimator and not folder.estimator.exists():
                hdf5.save(folder.estimator, flatten(conclusion.estimator))
            if self.has_new_units or not folder.posterior.exists():
                truth = (self.target.settings.truth or {}) | observed.latent_truth
                facts = {"batches": len(loop.batches), "concluding": loop.concluding}
                write_posterior(folder.posterior, record, conclusion, prior, truth, **facts)

        dispatcher.repairing(attempt)

    def _loop(self, method: Method, record: Record, dispatcher: Dispatcher) -> Loop:
        return Loop(method, self.job.prior, record, self.folder, dispatcher, self.method.reuse)


def within_bounds(conclusion: Conclusion, comparison: Comparison) -> Conclusion:
    """An emulated variance may come out negative."""
    if conclusion.latent is None:
        return conclusion
    lowest = [latent.lowest for latent in comparison.latents]
    return replace(conclusion, latent=conclusion.latent.clip(lowest))
