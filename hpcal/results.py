"""Reading a run: how far it is, and what it found."""

import json
import os
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import BadInput, Damaged, Missing
from hpcal.store.claims import read_claim
from hpcal.store.inventory import RunFolder
from hpcal.store.seals import glance
from hpcal.store.studies import is_study, read_index
from hpcal.store.timeline import STAGES
from hpcal.verdicts import advice_on

if TYPE_CHECKING:
    from hpcal.store.posterior import StoredPosterior

_WORST_FIRST = "failed", "not checked", "passed"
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
    seconds: dict[str, float]  # by stage, over all its starts
    worker_seconds: float
    check: str = "not checked"  # or "passed", or "failed"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"run": str(self.run)}

    def as_attributes(self) -> dict[str, str]:
        return {"verdict": self.verdict or "none yet", "warnings": json.dumps(self.warnings)}

    def findings(self) -> dict[str, Any]:
        """With which every result that comes from the run begins."""
        keys = "verdict", "check", "warnings", "run", "state"
        return {key: value for key, value in self.to_dict().items() if key in keys}


@dataclass(frozen=True)
class Summary:
    status: Status
    parameters: dict[str, dict[str, float]]  # the table: a row for each parameter
    diagnostics: dict[str, Any]
    draws: dict[str, Floats]  # each (chain, draw): the parameters, then any latent quantities
    latent: dict[str, dict[str, float]]  # their table
    units: dict[str, str]

    @property
    def verdict(self) -> str | None:
        return self.status.verdict

    @property
    def has_posterior(self) -> bool:
        """eki has only a best fit."""
        return "best_fit" not in next(iter(self.parameters.values()))

    @property
    def table(self) -> dict[str, dict[str, float]]:
        return self.parameters | self.latent

    @property
    def best(self) -> dict[str, float]:
        key = "map" if self.has_posterior else "best_fit"
        return {name: row[key] for name, row in self.parameters.items()}

    @property
    def modes(self) -> list[dict[str, Any]]:
        """Each one's `weight`, and by parameter its `mean` and `sd`; the heaviest first."""
        columns = (self.diagnostics.get(f"mode_{key}", []) for key in ("weights", "means", "sds"))
        by_name = partial(zip, self.parameters, strict=True)
        return [
            {"weight": weight, "mean": dict(by_name(means)), "sd": dict(by_name(sds))}
            for weight, means, sds in zip(*columns, strict=True)
            if self.verdict != "misfit"
        ]

    @property
    def advice(self) -> str:
        return advice_on(self.status)

    def to_dict(self) -> dict[str, Any]:
        table = {
            "parameters": self.parameters,
            "latent": self.latent,
            "units": self.units,
            "modes": self.modes,
            "advice": self.advice,
            "diagnostics": self.diagnostics,
        }
        return {"verdict": self.verdict} | self.status.to_dict() | table


def status(run: str | os.PathLike[str]) -> Status:
    """The progress of a run, which may be live."""
    if is_study((folder := RunFolder(run)).path):
        return _of_study(folder.path)
    folder.require()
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
    timeline = folder.timeline(tally)
    progress = Status(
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
        timeline.seconds,
        timeline.worker_seconds,
    )
    return in_light_of_check(progress, has_own_observations=True) if findings else progress


def _of_study(path: Path) -> Status:
    """The sums over its calibrations. It has no verdict of its own."""
    claim, planned = read_claim(path), read_index(path).planned
    folders = (RunFolder(path / member.folder) for member in planned)
    begun = [status(folder.path) for folder in folders if folder.is_ours()]
    endings = Counter(each.verdict or each.state for each in begun)
    endings += Counter(waiting=len(planned) - len(begun))
    counts = ", ".join(f"{count} {word}" for word, count in endings.items())
    is_open = endings.keys() & {"waiting", "interrupted"}
    failures = [
        f"{each.run.relative_to(path)} failed: {each.error}".splitlines()[0]
        for each in begun
        if each.state == "failed"
    ]
    return Status(
        path,
        "interrupted" if claim["state"] == "finished" and is_open else claim["state"],
        "study",
        sum(each.simulations for each in begun),
        sum(planned.values()),
        sum(each.failed for each in begun),
        sum(each.reused for each in begun),
        0,
        None,
        [
            f"Its {len(planned)} calibrations: {counts}.",
            *failures[:1],
        ],
        claim["error"],
        [run for each in begun for run in each.failed_runs][:MOST_NAMED],
        {stage: sum(each.seconds[stage] for each in begun) for stage in STAGES},
        sum(each.worker_seconds for each in begun),
    )


def of_one_run(run: str | os.PathLike[str]) -> Status:
    if is_study(path := RunFolder(run).path):
        first = next(iter(read_index(path).planned)).folder
        raise BadInput(
            f"{path} holds a study: use `hpcal compare`, or name one of its runs, such as {first}"
        )
    return status(run)


def in_light_of_check(progress: Status, has_own_observations: bool) -> Status:
    """A posterior that `check` has shown to be overconfident is no longer called sound."""
    with suppress(Damaged):
        facts = glance(RunFolder(progress.run).check_result)
        parts = {facts["calibration"], *[facts["predictive"]] * has_own_observations}
        is_refuted = facts["is_overconfident"] or (
            has_own_observations and facts["predictive"] == "failed"
        )
        is_misfit, misses = (
            progress.verdict == "misfit",
            facts["predictive_findings"] * has_own_observations,
        )
        return replace(
            progress,
            verdict="unreliable" if is_refuted and not is_misfit else progress.verdict,
            warnings=[*facts["calibration_findings"], *misses, *progress.warnings],
            check="failed" if is_misfit else min(parts, key=_WORST_FIRST.index),
        )
    return progress


def _row(draws: Floats, notes: dict[str, float], verdict: str | None) -> dict[str, float]:
    if "best_fit" in notes:
        return notes
    if verdict == "misfit":
        return {"mean": float(draws.mean())} | {k: v for k, v in notes.items() if k != "narrowing"}
    low, median, high = np.quantile(draws, [0.05, 0.5, 0.95]).tolist()
    moments = {"mean": float(draws.mean()), "sd": float(draws.std(ddof=1))}
    return moments | {"map": notes["map"], "5%": low, "50%": median, "95%": high} | notes


def tabulated(progress: Status, posterior: StoredPosterior) -> Summary:
    table = {
        name: _row(draws, posterior.notes[name], progress.verdict)
        for name, draws in posterior.draws.items()
    }
    latent = {name: table.pop(name) for name in posterior.latents}
    return Summary(progress, table, posterior.diagnostics, posterior.draws, latent, posterior.units)


def without_posterior(progress: Status) -> str:
    return (
        f"{progress.run.name} has no posterior yet: its state is {progress.state}, after "
        f"{progress.simulations} of {progress.planned} simulations"
    )


def summary(run: str | os.PathLike[str]) -> Summary:
    """The posterior of a finished run: its table, its diagnostics and its draws."""
    if not RunFolder((progress := of_one_run(run)).run).posterior.exists():
        raise Missing(f"{without_posterior(progress)}. {advice_on(progress)}")
    return with_posterior(progress)


def with_posterior(progress: Status) -> Summary:
    from hpcal.store.posterior import read_posterior  # `status` is quicker without HDF5

    try:
        posterior = read_posterior(RunFolder(progress.run).posterior)
    except Damaged as error:
        raise Damaged(f"{error}: calibrate again, and it is made from the stored runs") from None
    return tabulated(progress, posterior)
