"""Reading a run: how far it is, and what it found."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import HpcalError
from hpcal.store.ownership import read_status
from hpcal.store.posterior import StoredPosterior, read_posterior
from hpcal.store.run_folder import RunFolder


@dataclass(frozen=True)
class Status:
    run: Path
    state: str  # "running", "interrupted", "failed" or "finished"
    method: str
    simulations: int  # stored, the failed ones among them
    planned: int
    failed: int
    verdict: str | None  # None until the run has finished
    warnings: list[str]
    error: str | None  # why the state is "failed"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"run": str(self.run)}


@dataclass(frozen=True)
class Summary:
    status: Status
    parameters: dict[str, dict[str, float]]  # the table: a row for each parameter
    diagnostics: dict[str, Any]
    draws: dict[str, Floats]  # each (chain, draw)

    @property
    def verdict(self) -> str | None:
        return self.status.verdict

    def to_dict(self) -> dict[str, Any]:
        table = {"parameters": self.parameters, "diagnostics": self.diagnostics}
        return {"verdict": self.verdict} | self.status.to_dict() | table


def _status(folder: RunFolder, posterior: StoredPosterior | None) -> Status:
    stored, tally = read_status(folder.status), folder.tally()
    warnings = list(posterior.warnings) if posterior else []
    if tally.failed:
        reason = f" The first: {tally.first_failure}" if tally.first_failure else ""
        warnings.append(f"{tally.failed} of {tally.simulations} runs failed.{reason}")
    # The posterior's file is the one proof of an end, whenever the process was killed.
    unfinished = "interrupted" if stored["state"] == "finished" else stored["state"]
    return Status(
        folder.path,
        "finished" if posterior else unfinished,
        stored["method"],
        tally.simulations,
        stored["planned"],
        tally.failed,
        posterior.verdict if posterior else None,
        warnings,
        stored["error"],
    )


def status(run: str | os.PathLike[str]) -> Status:
    """The progress of a run, which may be live."""
    folder = RunFolder(run).require()
    has_ended = folder.posterior.exists()
    return _status(
        folder, read_posterior(folder.posterior, with_draws=False) if has_ended else None
    )


def _row(draws: Floats, notes: dict[str, float], verdict: str) -> dict[str, float]:
    if "best_fit" in notes:
        return notes
    if verdict == "misfit":
        return {"mean": float(draws.mean())} | notes
    low, median, high = np.quantile(draws, [0.05, 0.5, 0.95]).tolist()
    moments = {"mean": float(draws.mean()), "sd": float(draws.std(ddof=1))}
    return moments | {"5%": low, "50%": median, "95%": high} | notes


def summary(run: str | os.PathLike[str]) -> Summary:
    """The posterior of a finished run: its table, its diagnostics and its draws."""
    folder = RunFolder(run).require()
    if not folder.posterior.exists():
        progress = _status(folder, None)
        raise HpcalError(
            f"{folder.path} has no posterior yet: its state is {progress.state}, after "
            f"{progress.simulations} of {progress.planned} simulations"
        )
    posterior = read_posterior(folder.posterior)
    table = {
        name: _row(draws, posterior.notes[name], posterior.verdict)
        for name, draws in posterior.draws.items()
    }
    return Summary(_status(folder, posterior), table, posterior.diagnostics, posterior.draws)
