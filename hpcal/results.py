"""Reading a run: how far it is, and what it found."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import Damaged, HpcalError
from hpcal.store.claims import read_claim
from hpcal.store.inventory import RunFolder
from hpcal.store.seals import glance

if TYPE_CHECKING:
    from hpcal.store.posterior import StoredPosterior

MOST_NAMED = 100  # failed runs


@dataclass(frozen=True)
class Status:
    run: Path
    state: str  # "running", "interrupted", "failed" or "finished"
    method: str | None  # None until the observations are made
    simulations: int  # stored, the failed ones among them
    planned: int
    failed: int
    reused: int  # of the simulations, those that were taken from another run
    steps: int  # of training and sampling, stored since the last batch
    verdict: str | None  # None until the run has finished
    warnings: list[str]
    error: str | None  # why the state is "failed"
    failed_runs: list[dict[str, str]]  # of a program: the `folder` and `reason` of the first ones

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"run": str(self.run)}


@dataclass(frozen=True)
class Summary:
    status: Status
    parameters: dict[str, dict[str, float]]  # the table: a row for each parameter
    diagnostics: dict[str, Any]
    draws: dict[str, Floats]  # each (chain, draw): the parameters, then any latent quantities
    latent: dict[str, dict[str, float]]  # their table

    @property
    def verdict(self) -> str | None:
        return self.status.verdict

    def to_dict(self) -> dict[str, Any]:
        table = {
            "parameters": self.parameters,
            "latent": self.latent,
            "diagnostics": self.diagnostics,
        }
        return {"verdict": self.verdict} | self.status.to_dict() | table


def status(run: str | os.PathLike[str]) -> Status:
    """The progress of a run, which may be live."""
    folder = RunFolder(run).require()
    claim, findings, damage = read_claim(folder.path), {}, []
    if folder.posterior.exists():
        try:
            findings = glance(folder.posterior)
        except Damaged as error:
            damage.append(str(error))
    tally, plan = folder.tally(), folder.plan()
    warnings = findings.get("warnings", [])
    if tally.failed:
        reason = f" The first: {tally.first_failure}" if tally.first_failure else ""
        warnings.append(f"{tally.failed} of {tally.simulations} runs failed.{reason}")
    if damage := damage + tally.damage:
        others = f", and {len(damage) - 1} more" if len(damage) > 1 else ""
        warnings.append(f"{damage[0]}{others}. Calibrate again, and what is lost is redone.")
    # The posterior's file is the proof of an end, whenever the process was killed.
    state = "interrupted" if claim["state"] == "finished" else claim["state"]
    if findings and not (damage and claim["state"] != "finished"):  # unless a repair has begun
        state = "finished"
    if "offered" in plan and not tally.reused and (findings or not plan["offered"]):
        warnings.append(f"No runs were reused: {plan['why_none']}.")
    return Status(
        folder.path,
        state,
        plan.get("method"),
        tally.simulations,
        plan.get("planned", 0),
        tally.failed,
        tally.reused,
        folder.steps(),
        findings.get("verdict"),
        warnings,
        claim["error"],
        folder.workspace.failures(MOST_NAMED),
    )


def _row(draws: Floats, notes: dict[str, float], verdict: str | None) -> dict[str, float]:
    if "best_fit" in notes:
        return notes
    if verdict == "misfit":
        return {"mean": float(draws.mean())} | notes
    low, median, high = np.quantile(draws, [0.05, 0.5, 0.95]).tolist()
    moments = {"mean": float(draws.mean()), "sd": float(draws.std(ddof=1))}
    return moments | {"5%": low, "50%": median, "95%": high} | notes


def tabulated(progress: Status, posterior: "StoredPosterior") -> Summary:
    table = {
        name: _row(draws, posterior.notes[name], progress.verdict)
        for name, draws in posterior.draws.items()
    }
    latent = {name: table.pop(name) for name in posterior.latents}
    return Summary(progress, table, posterior.diagnostics, posterior.draws, latent)


def summary(run: str | os.PathLike[str]) -> Summary:
    """The posterior of a finished run: its table, its diagnostics and its draws."""
    from hpcal.store.posterior import read_posterior  # `status` is quicker without HDF5

    progress, folder = status(run), RunFolder(run)
    if not folder.posterior.exists():
        raise HpcalError(
            f"{folder.path} has no posterior yet: its state is {progress.state}, after "
            f"{progress.simulations} of {progress.planned} simulations"
        )
    try:
        posterior = read_posterior(folder.posterior)
    except Damaged as error:
        raise Damaged(f"{error}: calibrate again, and it is made from the stored runs") from None
    return tabulated(progress, posterior)
