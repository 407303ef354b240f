"""`calibrate`: a job's one calibration, or those of its study, on one pool of workers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcal import stop
from hpcal.errors import BadInput, NoResult
from hpcal.job.job import JobSource, Tables, read_tables
from hpcal.job.study import Study
from hpcal.results import Status, Summary, status, summary
from hpcal.runtime.calibration import Calibration, run_folder
from hpcal.runtime.pool import Pool, open_pool
from hpcal.runtime.progress import Progress
from hpcal.store.claims import claiming
from hpcal.store.inventory import RunFolder
from hpcal.store.studies import Member, StudyIndex, is_study, write_index


def calibrate(
    job: JobSource = "hpcal.toml",
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    progress: bool = True,
) -> Summary | Status | None:
    """Run a job, or resume it if `out` holds it already. A study gives only its status.

    `job` is a TOML file or its tables as a dict. `out` defaults to `<job name>.run` beside the
    file. Under an MPI launcher every rank makes this call, and all but rank 0 get None.
    """
    with open_pool(workers) as pool:
        if pool is None:
            return None
        with stop.interruptible():
            work = planned(job, out)
        with Progress(shown=progress) as bar:
            work.run(pool, bar)
        return (status if isinstance(work, Calibrations) else summary)(work.folder.path)


def planned(job: JobSource, out: str | os.PathLike[str] | None) -> Calibration | Calibrations:
    tables, path = read_tables(job), run_folder(job, out).path
    return Calibrations(tables, path) if "study" in tables.given else Calibration(tables, path)


@contextmanager
def _about(member: Member) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"in the study's {member.setting}: {error}") from None


class Calibrations:
    """A study's. Making them checks every one, so that no fault shows after hours."""

    def __init__(self, source: Tables, out: Path) -> None:
        study, self.folder = Study.of(source), RunFolder(out)
        if not is_study(self.folder.path):
            self.folder.check_usable()
            if self.folder.plan():
                raise BadInput(f"{self.folder.path} holds a single run; choose another with --out")
        self.members: dict[Member, Calibration] = {}
        for member, tables in study.jobs.items():
            with _about(member):
                self.members[member] = Calibration(tables, self.folder.path / member.folder)
                if (stored := self.members[member].stored) and stored[0].plan != stored[1]:
                    raise BadInput(
                        "its budget has changed, and an extended run is not like a fresh one. "
                        "Undo the change and sweep the budget, or choose a new folder with --out"
                    )
        budgets = {member: each.job.plan().simulations for member, each in self.members.items()}
        self.index = StudyIndex(budgets, study.reference)

    def run(self, pool: Pool, progress: Progress) -> None:
        """A calibration that gives no result is a finding, and the others go on."""
        with claiming(self.folder.path, pool.is_this_process):
            write_index(self.folder.path, self.index)
            own = {self.folder.path / member.folder for member in self.members}
            if dropped := len({*self.folder.path.glob("*/seed-*.run")} - own):
                progress.say(f"run folders that stay, but are no longer in the study: {dropped}")
            failures = []
            for number, (member, calibration) in enumerate(self.members.items(), 1):
                stop.check()
                was_finished = calibration.folder.posterior.exists()
                try:
                    with _about(member):
                        calibration.run(pool, Progress(shown=False))
                except NoResult as error:
                    failures.append(f"{member.folder}: {error}")
                if not was_finished:
                    ended = status(calibration.folder.path)
                    ending = ended.verdict or f"failed: {ended.error}"
                    progress.say(f"{number} of {len(self.members)}, {member.folder}: {ending}")
            if len(failures) == len(self.members):
                raise NoResult(f"every calibration failed. The first, {failures[0]}")
