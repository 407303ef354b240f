"""`design`: a calibration whose runs the user makes, a batch at a time."""

import itertools
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import BadInput
from hpcal.job.job import JobSource
from hpcal.job.plans import MOST_DESIGNED
from hpcal.methods import Method
from hpcal.observations.summaries import Comparison
from hpcal.results import Status, Summary, status, summary
from hpcal.runtime.calibration import Calibration
from hpcal.runtime.dispatch import Dispatcher
from hpcal.runtime.exchange import ExchangeLoop
from hpcal.runtime.known_runs import KnownRuns
from hpcal.runtime.pool import open_pool
from hpcal.runtime.progress import Progress
from hpcal.runtime.table_runs import columns_of, outcome_of
from hpcal.store.files import followed
from hpcal.store.parts import Outcome
from hpcal.store.record import Record
from hpcal.tables.runs import Table, read_table, write_table


@dataclass(frozen=True)
class Design:
    """The runs to make next, or else the result."""

    status: Status
    file: Path | None  # the table of those runs
    parameters: dict[str, Floats]  # its columns
    information_gain: float | None  # expected of their batch, in nats
    summary: Summary | None  # once no runs are left to make

    def to_dict(self) -> dict[str, Any]:
        return (self.summary or self.status).to_dict() | {
            "next": self.file and str(self.file),
            "runs_to_make": len(next(iter(self.parameters.values()), [])),
            "information_gain": self.information_gain,
        }


def design(
    job: JobSource = "hpcal.toml",
    out: str | os.PathLike[str] | None = None,
    *,
    results: str | os.PathLike[str] | None = None,
    next: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Design | None:
    """Take in the table `results`, and write the runs that a boed job wants next to a CSV file.

    That is `next`, or `next.csv` in the run folder. The first table may hold any runs at all.
    """
    with open_pool(None) as pool:
        if pool is None:
            return None
        with stop.interruptible():
            exchange = Exchange(job, out, results, next)
        with Progress(shown=progress) as bar:
            for remark in exchange.remarks:
                bar.say(remark)
            exchange.run(pool, bar)
    return exchange.handed_out()


class Exchange(Calibration):
    """Making one also checks the tables."""

    launches_model = False

    def __init__(
        self,
        source: JobSource,
        out: str | os.PathLike[str] | None,
        results: str | os.PathLike[str] | None,
        destination: str | os.PathLike[str] | None,
    ) -> None:
        super().__init__(source, out)
        if self.method.name != "boed":
            raise BadInput(
                f'design needs method.name = "boed", and this job has {self.method.name}'
            )
        self.columns = columns_of(self.job, self.target)
        self.loop: ExchangeLoop | None = None
        self.destination = followed(destination or self.folder.path / "next.csv")
        self.table = None if results is None else read_table(Path(results), self.columns)
        self.remarks = self._checked(self.table) if self.table else []
        self._check_destination()

    @cached_property
    def _known(self) -> KnownRuns:
        """Before the folder is claimed and mended, so only for the checks."""
        return KnownRuns.of(self.folder)

    def _new_runs(
        self, table: Table, comparison: Comparison, known: KnownRuns
    ) -> tuple[Floats, list[Outcome]]:
        model, prior = self.job.model, self.job.prior
        with np.errstate(all="ignore"):
            for row, column in np.argwhere(~np.isfinite(prior.standardised(table.theta))):
                raise BadInput(
                    f"{table.path}: line {table.lines[row]}: {prior.names[column]} has a "
                    f"logarithmic prior, and is {table.theta[row, column]}"
                )
        outcomes = [outcome_of(table, row, comparison) for row in range(len(table.lines))]
        is_noisy = getattr(model, "noisy", not model.is_deterministic)
        is_new = known.are_new(table, outcomes, prior, is_noisy)
        return table.theta[is_new], list(itertools.compress(outcomes, is_new))

    def _checked(self, table: Table) -> list[str]:
        """Also gives what the user should know of how it was read."""
        if not len(table.lines):
            raise BadInput(f"{table.path} has no row with results; write `failed` for a failed run")
        known, prior = self._known, self.job.prior
        theta, _ = self._new_runs(table, self.target.comparison, known)
        if (done := len(known.theta)) + len(theta) > MOST_DESIGNED:
            raise BadInput(f"{table.path} would take this run over {MOST_DESIGNED} simulations")
        if len(theta) and done >= self.job.plan().simulations and not known.waiting:
            raise BadInput(
                f"{self.folder.path} has all its {done} runs. To add the {len(theta)} new ones of "
                f"{table.path}, raise method.simulations"
            )
        counts = {
            "runs outside the prior": np.isinf(prior.log_density(prior.standardised(theta))).sum(),
            "rows skipped, as stored or repeated": len(table.lines) - len(theta),
        }
        remarks = table.remarks + [f"{what}: {count}" for what, count in counts.items() if count]
        return [f"{table.path}: {remark}" for remark in remarks]

    def _check_destination(self) -> None:
        """It is overwritten, so it may hold no results but those that are stored or brought now."""
        path = self.destination
        if not (path.parent.is_dir() or path.parent == self.folder.path):
            raise BadInput(f"cannot write {path}: there is no folder {path.parent}")
        if not path.exists() or (self.table and path.samefile(self.table.path)):
            return
        try:
            table = read_table(path, self.columns)
        except BadInput as error:
            raise BadInput(
                f"{error}. The next runs would overwrite it: move it, or set --next"
            ) from None
        if rows := self._new_runs(table, self.target.comparison, self._known)[1]:
            raise BadInput(
                f"{path} holds {len(rows)} results that are not stored, and the next runs would "
                "overwrite it: give it as --results, or move it"
            )

    def _loop(self, method: Method, record: Record, dispatcher: Dispatcher) -> ExchangeLoop:
        prior, comparison = self.job.prior, dispatcher.simulator.comparison
        self.loop = ExchangeLoop(method, prior, record, self.folder, dispatcher, self.method.reuse)
        if self.table and comparison:
            known = KnownRuns.of(self.folder)
            self.loop.brought, self.loop.outcomes = self._new_runs(self.table, comparison, known)
        return self.loop

    def handed_out(self) -> Design:
        if not (wanted := self.loop and self.loop.wanted):
            path = self.destination
            if path.exists() and not len(read_table(path, self.columns).lines):
                path.unlink()  # or it would seem to ask for runs still
            result = summary(self.folder.path)
            return Design(result.status, None, {}, None, result)
        write_table(self.destination, self.columns, wanted.numbers, wanted.theta)
        parameters = dict(zip(self.columns.parameters, wanted.theta.T, strict=True))
        return Design(
            status(self.folder.path), self.destination, parameters, wanted.information_gain, None
        )
