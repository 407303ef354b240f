"""A stored run as the figures see it: each part is read when it is first wanted."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hpcal.arrays import Floats, Mask, evenly
from hpcal.errors import BadInput, Missing, suggestion
from hpcal.job.model import ModelSettings
from hpcal.job.stored import without_files
from hpcal.methods import DesignPlan, Traces
from hpcal.results import Summary, of_one_run, with_posterior, without_posterior
from hpcal.store import hdf5
from hpcal.store.inventory import RunFolder, output_length
from hpcal.store.record import required_record
from hpcal.store.runs import StoredRuns
from hpcal.store.traces import read_traces

MOST_BATCHES = 200
RUNS_OF_A_BATCH = 500


@dataclass(frozen=True)
class Batch:
    """Some of its runs."""

    number: int  # from 1
    theta: Floats
    sound: Mask
    misfits: Floats  # the root mean square of the outputs' offsets; NaN for a failed run


class RunView:
    def __init__(
        self,
        run: str | os.PathLike[str],
        parameters: Sequence[str] = (),
        prediction: Path | None = None,
    ) -> None:
        self.status, self.folder = of_one_run(run), RunFolder(run)
        self.record, self._prediction = required_record(self.folder), prediction
        self._job = without_files(self.record)
        self.prior, self.observed, self.units = (
            self._job.prior,
            self.record.observed,
            self.record.units,
        )
        self.quantities = self.prior.names + self.record.job.get("latent", [])
        parameters = [parameters] if isinstance(parameters, str) else parameters
        for name in (name for name in parameters if name not in self.quantities):
            raise BadInput(f"the run has no {name!r}; {suggestion(name, self.quantities)}")
        self.chosen = [*dict.fromkeys(parameters)]

    @property
    def finished(self) -> RunView:
        if not self.status.verdict:
            raise Missing(without_posterior(self.status))
        return self

    @cached_property
    def summary(self) -> Summary:
        return with_posterior(self.finished.status)

    @cached_property
    def model(self) -> ModelSettings:
        """Without its files, so only a built-in one tells anything."""
        return self._job.model.for_length(output_length(self.runs.layout) or 1)

    @cached_property
    def traces(self) -> Traces:
        return read_traces(self.folder)

    @cached_property
    def runs(self) -> StoredRuns:
        return StoredRuns(self.folder)

    def truth(self, name: str) -> float | None:
        own = self.record.job.get(f"observations.truth.{name}")
        return self.observed.latent_truth.get(name, own)

    @property
    def output_units(self) -> str | None:
        """Of the summary, if it is known to keep those of the output."""
        keeps_them = self.observed.names[0].startswith(("output[", "window["))
        return self.units.get("output") if keeps_them else None

    def is_logarithmic(self, name: str) -> bool:
        return name in self.prior.marginals and self.prior.marginals[name].logarithmic

    def scaled(self, names: list[str], sample: Floats) -> Floats:
        """With logarithms where the priors have them."""
        is_logarithmic = np.array([*map(self.is_logarithmic, names)])
        for name in np.array(names)[is_logarithmic & (sample.min(axis=0) <= 0)]:
            raise BadInput(f"{name} has a logarithmic prior, and is not positive in every sample")
        return np.log(sample, out=sample.copy(), where=is_logarithmic)

    @cached_property
    def batches(self) -> list[Batch]:
        if not (indices := self.runs.indices):
            raise Missing("no run is stored yet")
        if not isinstance(self.record.plan, DesignPlan):
            indices = [indices[place] for place in evenly(len(indices), MOST_BATCHES)]
        batches, sds = [], np.sqrt(self.observed.noise.variances)
        for index in indices:
            runs = self.runs.sample(index, RUNS_OF_A_BATCH, len(sds))
            if runs.sound.sum() > 1 and not sds.all():
                sds = np.where(sds > 0, sds, runs.summary[runs.sound].std(axis=0))
            offsets = (runs.summary - self.observed.values) / np.where(sds > 0, sds, np.inf)
            misfits = np.hypot.reduce(offsets, axis=1, initial=0) / np.sqrt(len(sds))
            batches.append(Batch(index + 1, runs.theta, runs.sound, misfits))
        return batches

    @property
    def best(self) -> tuple[str, dict[str, float]]:
        """What the best parameters so far are called, and their values."""
        if self.status.verdict:
            return "the MAP" if self.summary.has_posterior else "the best fit", self.summary.best
        misfits = np.concatenate([batch.misfits for batch in self.batches])
        if np.isnan(misfits).all():
            raise Missing("no run has succeeded yet")
        theta = np.concatenate([batch.theta for batch in self.batches])[np.nanargmin(misfits)]
        return "the best run so far", dict(zip(self.prior.names, theta.tolist(), strict=True))

    @cached_property
    def prediction(self) -> Path:
        """The latest, and one of draws before one of the MAP."""
        if self._prediction:
            return self._prediction
        self._check_can_run()
        if not (paths := [*self.finished.folder.predictions.glob("*.nc")]):
            raise Missing("there is no prediction yet: run `hpcal predict`")
        return max(paths, key=lambda path: (path.name.startswith("draws"), path.stat().st_mtime))

    @cached_property
    def check(self) -> dict[str, Any]:
        self._check_can_run()
        if not self.finished.folder.check_result.exists():
            raise Missing("there is no check yet: run `hpcal check`")
        return hdf5.load(self.folder.check_result)

    def _check_can_run(self) -> None:
        if "model.external" in self.record.job:
            raise Missing("hpcal cannot run an external model", is_beside_the_point=True)
