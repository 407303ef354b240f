"""`compare`: several posteriors, against each other or a reference sample."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcal.analysis.plotting import figure_format, write_figure
from hpcal.analysis.studies import StudyResult, read_study
from hpcal.analysis.view import RunView
from hpcal.arrays import Floats
from hpcal.errors import BadInput, Missing
from hpcal.figures import style
from hpcal.figures.comparison import REFERENCE, curves, overlay
from hpcal.results import Status, without_posterior
from hpcal.scores.distances import MOST_DRAWS, c2st, histogram_scores, scores_by_chance
from hpcal.seeds import Stage, generator
from hpcal.store.studies import is_study
from hpcal.tables.samples import read_sample

MOST_RUNS = 20
MOST_FOR_ALL_PAIRS = 5


@dataclass(frozen=True)
class Distance:
    first: str
    second: str
    js: float  # the mean over the marginals, as is the overlap
    overlap: float
    c2st: float
    js_by_chance: float  # of two samples like these from one distribution
    overlap_by_chance: float
    by_parameter: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Compared:
    runs: dict[str, Status]  # by label
    parameters: list[str]  # that they share
    distances: list[Distance]
    remarks: list[str]
    figure: Path

    def to_dict(self) -> dict[str, Any]:
        return {
            "runs": {label: each.to_dict() for label, each in self.runs.items()},
            "parameters": self.parameters,
            "distances": [*map(asdict, self.distances)],
            "remarks": self.remarks,
            "figure": str(self.figure),
        }


def compare(
    *runs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    reference: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    parameters: Sequence[str] = (),
) -> Compared | StudyResult:
    """Score each pair of runs, or each run against the `reference`, and draw them all in `out`.

    The reference is a file of draws, or another run. `out` is `plots/compare.png` in the first run.
    For a study the result is its table, and the figure its curves against the number of runs.
    """
    paths = [
        Path(p) for run in runs for p in ([run] if isinstance(run, str | os.PathLike) else run)
    ]
    is_of_study = len(paths) == 1 and is_study(paths[0])
    if not 2 - bool(reference or is_of_study) <= len(paths) <= MOST_RUNS:
        raise BadInput(f"give 2 to {MOST_RUNS} runs, or one and a --reference, or a study")
    figure_format((path := Path(out or paths[0] / "plots" / "compare.png").absolute()).suffix)
    if is_of_study:
        study = read_study(
            paths[0].absolute(), Path(reference) if reference else None, parameters, path
        )
        with style.styled():
            write_figure(curves(study), path)
        return study
    views = dict(zip(_labels(paths), (RunView(each, parameters) for each in paths), strict=True))
    if reference and Path(reference).is_dir():
        views[REFERENCE] = RunView(reference, parameters).finished
    sampled, remarks = _with_posteriors(views)
    first = next(iter(sampled.values()))
    names = first.chosen or [
        n for n in first.prior.names if all(n in v.quantities for v in sampled.values())
    ]
    if not names:
        raise BadInput("these runs have no parameter in common")
    samples = {
        label: np.transpose([view.summary.draws[name].ravel() for name in names])
        for label, view in sampled.items()
    }
    if reference and REFERENCE not in views:
        samples[REFERENCE], remark = read_sample(Path(reference), names, first.prior.names)
        remarks += [remark] * bool(remark)
    scaled = {label: first.scaled(names, sample) for label, sample in samples.items()}
    statuses = {label: view.status for label, view in views.items()}
    with style.styled():
        verdicts = {label: each.verdict for label, each in statuses.items()}
        written = write_figure(overlay(first, names, samples, verdicts), path)
    distances = [_distance(*pair, scaled, names) for pair in _pairs([*samples], bool(reference))]
    return Compared(statuses, names, distances, remarks, written)


def _labels(paths: list[Path]) -> list[str]:
    """As much of each path's end as tells them apart."""
    parts = [path.resolve().parts for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        labels = ["/".join(each[-depth:]).removesuffix(".run") for each in parts]
        if len({*labels} - {REFERENCE}) == len(labels):
            return labels
    return [f"{path.name} ({number})" for number, path in enumerate(paths, 1)]


def _with_posteriors(views: dict[str, RunView]) -> tuple[dict[str, RunView], list[str]]:
    sampled, remarks = {}, []
    for label, view in views.items():
        if not view.status.verdict:
            remarks.append(f"{without_posterior(view.status)}.")
        elif not view.summary.has_posterior:
            remarks.append(f"{label} is a best fit, with no posterior to score.")
        else:
            sampled[label] = view
    if not sampled:
        raise Missing(" ".join(remarks))
    first, *others = sampled
    for label in others:
        own, theirs = sampled[first], sampled[label]
        if not np.array_equal(own.observed.values, theirs.observed.values):
            remarks.append(f"{label} has other observations than {first}, so they need not agree.")
        elif own.prior != theirs.prior:
            remarks.append(f"{label} has other priors than {first}, so they need not agree.")
    return sampled, remarks


def _pairs(labels: list[str], has_reference: bool) -> list[tuple[str, str]]:
    if has_reference:
        return [(label, REFERENCE) for label in labels[:-1] if REFERENCE in labels]
    if len(labels) > MOST_FOR_ALL_PAIRS:
        return [(label, labels[0]) for label in labels[1:]]
    return [*itertools.combinations(labels, 2)]


def _distance(first: str, second: str, samples: dict[str, Floats], names: list[str]) -> Distance:
    rng = generator(0, Stage.SCORES)
    one, other = (rng.permutation(samples[label])[:MOST_DRAWS] for label in (first, second))
    distances, overlaps = histogram_scores(one, other)
    js_by_chance, overlap_by_chance = scores_by_chance(one, other, rng).tolist()
    return Distance(
        first,
        second,
        float(distances.mean()),
        float(overlaps.mean()),
        c2st(one, other, rng),
        js_by_chance,
        overlap_by_chance,
        {
            name: {"js": float(distances[i]), "overlap": float(overlaps[i])}
            for i, name in enumerate(names)
        },
    )
