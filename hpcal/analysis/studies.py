"""`compare` for a study: each setting's figures over its seeds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hpcal.analysis.view import RunView
from hpcal.arrays import Floats
from hpcal.errors import BadInput, Missing
from hpcal.results import Status, status
from hpcal.scores.distances import MOST_DRAWS, histogram_scores, scores_by_chance
from hpcal.store.inventory import RunFolder
from hpcal.store.studies import Member, read_index
from hpcal.tables.samples import read_sample

type Figures = dict[str, float]
type Range = dict[str, float]  # the mean, least and most over the seeds


@dataclass(frozen=True)
class Setting:
    name: str
    curve: str
    verdicts: dict[str, int]  # of its seeds; the state, for one without a verdict
    # Any of runs, seconds, modes, js, js_by_chance and overlap;
    # and by parameter any of map, sd, error and held.
    figures: dict[str, Range]
    parameters: dict[str, dict[str, Range]]


@dataclass(frozen=True)
class StudyResult:
    status: Status
    settings: list[Setting]
    truths: dict[str, float]  # that all the calibrations share
    units: dict[str, str]
    remarks: list[str]
    figure: Path

    def to_dict(self) -> dict[str, Any]:
        own = {"settings": [*map(asdict, self.settings)], "remarks": self.remarks}
        return self.status.findings() | own | {"figure": str(self.figure)}


def _ranges(trials: list[Figures]) -> dict[str, Range]:
    columns = defaultdict(list)
    for key, value in (item for trial in trials for item in trial.items()):
        columns[key].append(value)
    return {
        key: {"mean": float(np.mean(x)), "least": min(x), "most": max(x)}
        for key, x in columns.items()
    }


def _of_parameter(view: RunView, name: str) -> Figures:
    summary, truth = view.summary, view.truth(name)
    draws, row = summary.draws[name], summary.table[name]
    figures = {"map": row["map" if summary.has_posterior else "best_fit"]}
    if truth is not None:
        figures["error"] = abs(figures["map"] - truth)
    if summary.has_posterior:
        figures["sd"] = float(draws.std())
        if truth is not None:
            figures["held"] = float(0.05 <= np.mean(draws < truth) <= 0.95)
    return figures


def _sample(view: RunView, names: Sequence[str]) -> Floats:
    return np.transpose([view.summary.draws[name].ravel()[:MOST_DRAWS] for name in names])


class _Reader:
    def __init__(self, path: Path, reference: Path | None, parameters: Sequence[str]) -> None:
        self.path, self.index, self.reference = path, read_index(path), reference
        self.parameters, self.remarks = (
            [parameters] if isinstance(parameters, str) else parameters,
            dict[str, None](),
        )
        self.truths, self.units = defaultdict[str, set[float | None]](set), dict[str, str]()
        self._in_file = cache(self._read_reference)

    def _view(self, member: Member) -> RunView | None:
        folder = RunFolder(self.path / member.folder)
        view = RunView(folder.path) if folder.posterior.exists() else None
        return view if view and view.status.verdict else None

    def _read_reference(self, names: tuple[str, ...], order: tuple[str, ...]) -> Floats:
        assert self.reference
        path = self.reference / "posterior.nc" if self.reference.is_dir() else self.reference
        sample, remark = read_sample(path, [*names], [*order])
        self.remarks[remark] = None
        return sample[:MOST_DRAWS]

    def _exact(self, member: Member, view: RunView, names: list[str]) -> Floats | None:
        if self.reference:
            if view.record.job.get(f"observations.truth.{view.prior.names[0]}") is not None:
                self.remarks[
                    "Each seed of a twin has other observations, so no one reference fits."
                ] = None
            return self._in_file(tuple(names), tuple(view.prior.names))
        same_seed = (
            m for m in self.index.planned if (m.case, m.seed) == (self.index.reference, member.seed)
        )
        other = next((self._view(each) for each in same_seed if each != member), None)
        if not other:
            return None
        if not (other.summary.has_posterior and {*names} <= {*other.quantities}):
            self.remarks[f"The reference has no posterior of the parameters of {member.curve}."] = (
                None
            )
            return None
        if other.prior != view.prior:
            self.remarks[f"{member.curve} has other priors than the reference."] = None
        if not np.array_equal(other.observed.values, view.observed.values):
            self.remarks[f"{member.curve} has other observations than the reference."] = None
        return _sample(other, names)

    def setting(self, members: list[Member]) -> Setting:
        verdicts, trials, by_name = Counter[str](), list[Figures](), defaultdict(list)
        for member in members:
            if not (view := self._view(member)):
                folder = RunFolder(self.path / member.folder)
                verdicts[status(folder.path).state if folder.is_ours() else "waiting"] += 1
                continue
            verdicts[view.summary.verdict or ""] += 1
            chosen = [name for name in self.parameters if name in view.quantities]
            names, self.units = chosen or view.prior.names, self.units | view.units
            for name in chosen if self.parameters else view.quantities:
                by_name[name].append(_of_parameter(view, name))
                self.truths[name].add(view.truth(name))
            trial = {"runs": view.status.simulations, "seconds": sum(view.status.seconds.values())}
            if modes := view.summary.modes:
                trial["modes"] = len(modes)
            if (
                view.summary.has_posterior
                and (exact := self._exact(member, view, names)) is not None
            ):
                own, theirs = view.scaled(names, _sample(view, names)), view.scaled(names, exact)
                trial["js"], trial["overlap"] = histogram_scores(own, theirs).mean(axis=1).tolist()
                if not trials:  # it hardly depends on the seed
                    trial["js_by_chance"] = float(
                        scores_by_chance(own, theirs, np.random.default_rng(0))[0]
                    )
            trials.append(trial)
        parameters = {name: _ranges(own) for name, own in by_name.items()}
        return Setting(
            members[0].setting, members[0].curve, dict(verdicts), _ranges(trials), parameters
        )


def read_study(
    path: Path, reference: Path | None, parameters: Sequence[str], figure: Path
) -> StudyResult:
    reader, groups = _Reader(path, reference, parameters), defaultdict(list)
    for member in reader.index.planned:
        groups[member.curve, member.setting].append(member)
    curves = [*dict.fromkeys(curve for curve, _ in groups)]
    settings = [
        reader.setting(groups[key]) for key in sorted(groups, key=lambda key: curves.index(key[0]))
    ]
    if not any(setting.figures for setting in settings):
        raise Missing(f"no calibration of {path.name} has finished yet")
    for name in (name for name in reader.parameters if name not in reader.truths):
        raise BadInput(f"no calibration of the study has {name!r}")
    truths = {
        name: x
        for name, own in reader.truths.items()
        if len(own) == 1
        for x in own
        if x is not None
    }
    return StudyResult(
        status(path), settings, truths, reader.units, [*filter(None, reader.remarks)], figure
    )
