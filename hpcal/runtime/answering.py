"""`infer`: from a finished npe run and new observations to their posterior."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import BadInput, Damaged, HpcalError
from hpcal.job.asking import job_with
from hpcal.job.job import Job, JobSource
from hpcal.job.method import FEWEST_DRAWS, MOST_DRAWS
from hpcal.job.stored import without_files
from hpcal.methods import Observed, Problem, RoundsPlan
from hpcal.methods.state import restore
from hpcal.observations.observing import observe
from hpcal.observations.period import between
from hpcal.observations.target import define_target
from hpcal.results import Summary, in_light_of_check, of_one_run, tabulated
from hpcal.runtime.threads import Threads
from hpcal.seeds import Stage, generator
from hpcal.store import hdf5
from hpcal.store.files import followed, writing_in
from hpcal.store.inventory import RunFolder
from hpcal.store.posterior import StoredPosterior, is_answer, write_posterior
from hpcal.store.record import required_record

# The values, or an [observations] table.
type Observations = Sequence[float] | Floats | Mapping[str, Any]

MOST_NOISE = 1.15  # against the sd that the network was trained with


class TrainedRun:
    """A finished npe run, loaded once, to answer any number of observations.

    `job` is needed only where the run's summary is Python code, or its errors are a matrix.
    """

    def __init__(self, run: str | os.PathLike[str], job: JobSource | None = None) -> None:
        self._status, self._job, folder = of_one_run(run), job, RunFolder(run)
        record = required_record(folder)
        self._record, plan = record, record.plan
        if not (isinstance(plan, RoundsPlan) and plan.is_amortised):
            raise BadInput(
                f"{folder.path} serves only its own observations: new ones need a run of npe from "
                "the prior. With method.reuse, that takes this run's draws of the prior"
            )
        if self._status.state != "finished":
            raise HpcalError(f"{folder.path} has not finished: its state is {self._status.state}")
        try:
            stored = hdf5.load(folder.estimator)
        except Damaged as error:
            raise Damaged(f"{error}: calibrate again, and it is made anew") from None

        from hpcal.methods.neural.amortised import Amortised, Answerer  # which imports torch

        self._prior = without_files(record).prior
        problem = Problem(self._prior, record.observed, plan)
        self._threads = Threads(record.job["method.threads"])
        with self._threads.limited():
            self._answerer = Answerer(problem, restore(Amortised, stored), self._generator(0))

    def _generator(self, number: int) -> np.random.Generator:
        return generator(self._record.job["seed"], Stage.ANSWER, number)

    def infer(
        self,
        observations: Observations | None = None,
        *,
        draws: int | None = None,
        out: str | os.PathLike[str] | None = None,
    ) -> Summary:
        """The posterior, also written to `out`. By default the observations are the job's."""
        draws = self._record.plan.draws if draws is None else draws
        if draws not in range(FEWEST_DRAWS, MOST_DRAWS + 1):
            raise BadInput(f"draws must be from {FEWEST_DRAWS} to {MOST_DRAWS}, and is {draws}")
        path = None if out is None else followed(out)
        if path and path.exists() and not is_answer(path):
            raise BadInput(f"{path} exists, and infer did not write it; choose another name")
        if not (observations is None or isinstance(observations, Mapping)):
            observations = {"values": observations}
        job = job_with(self._record.job, self._job, observations)
        observed = self._observed(job)
        with self._threads.limited():
            result = self._answerer.answer(observed.values, int(draws), self._generator(1))
        if doubts := self._noise_doubts(observed):
            verdict = "misfit" if result.verdict == "misfit" else "unreliable"
            result = replace(result, verdict=verdict, warnings=doubts + result.warnings)
        if path:
            data = {k: v for k, v in job.identity().items() if k.startswith("observations.")}
            rest = {k: v for k, v in self._record.job.items() if not k.startswith("observations.")}
            record = replace(self._record, job=rest | data, observed=observed)
            with writing_in(path.parent):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_posterior(path, record, result, self._prior, {}, batches=0)
        own = replace(self._status, verdict=result.verdict, warnings=result.warnings)
        progress = in_light_of_check(own, has_own_observations=False)
        return tabulated(progress, StoredPosterior.of(result, self._record, self._prior, {}))

    def draws(self, values: Floats, count: int, rng: np.random.Generator) -> Floats:
        """(count, parameters), for values that are summarised already. Nothing is checked."""
        with self._threads.limited():
            return self._answerer.draws(values, count, rng)

    def _observed(self, job: Job) -> Observed:
        own, settings, identity = self._record.observed, job.observations, self._record.job
        assert settings
        period = identity.get("observations.start"), identity.get("observations.end")
        length = len(own.series) or _months(*period)
        if settings.statistics:
            if (months := _months(settings.start, settings.end)) and not length:
                length = job.model.stated_period.months if job.model.stated_period else None
            _check_length(length, months)
            return _in_order(own, list(settings.statistics), [*settings.statistics.values()])
        settings = settings.model_copy(update={"anomalies": own.are_anomalies})
        target = define_target(job.model, settings, job.summary)
        assert target.series is not None
        _check_length(length, len(target.series))
        if [*np.flatnonzero(np.isnan(own.series))] != [*np.flatnonzero(np.isnan(target.series))]:
            raise BadInput("the run was trained on a record with other gaps than these")
        if settings.file and (months := target.comparison.running_mean) != own.running_mean:
            raise BadInput(
                f"the run was trained on means of {own.running_mean} months, not {months}"
            )
        new = observe(target, identity["seed"], None)
        if {*own.names} < {*new.names}:  # the run was given a few of the ENSO statistics
            return _in_order(own, own.names, new.values[[*map(new.names.index, own.names)]])
        if len(new.values) != len(own.values):
            raise BadInput(
                f"the run was trained on {len(own.values)} statistics, and its summary makes "
                f"{len(new.values)} of these values. Give summarised ones as statistics"
            )
        return new

    def _noise_doubts(self, observed: Observed) -> list[str]:
        """A nonlinear summary passes on more of the noise for some series than for others."""
        own = self._record.observed
        is_noisier = observed.noise.variances > MOST_NOISE**2 * own.noise.variances
        if not (names := ", ".join(np.array(own.names)[is_noisier][:10])):
            return []
        return [
            f"These observations are noisier after the summary than the run's own, in {names}. "
            "The intervals are too narrow: calibrate to them, with method.reuse."
        ]


def _months(start: str | None, end: str | None) -> int | None:
    return period.months if (period := between(start, end)) else None


def _check_length(trained: int | None, given: int | None) -> None:
    if trained and given and trained != given:
        raise BadInput(f"the run was trained on {trained} values, and these are {given}")


def _in_order(own: Observed, names: list[str], values: Sequence[float] | Floats) -> Observed:
    if unmatched := sorted({*names} ^ {*own.names}):
        raise BadInput(
            f"observations.statistics must have the names of the run's, such as {own.names[0]!r}, "
            f"and differs in {', '.join(unmatched[:10])}"
        )
    by_name = dict(zip(names, values, strict=True))
    return replace(own, values=np.array([by_name[name] for name in own.names]), series=np.empty(0))


def infer(
    run: str | os.PathLike[str],
    observations: Observations | None = None,
    *,
    job: JobSource | None = None,
    draws: int | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Summary:
    """The posterior for new observations, from a finished npe run. Nothing is run or trained."""
    return TrainedRun(run, job).infer(observations, draws=draws, out=out)
