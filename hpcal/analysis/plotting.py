"""`plot`: a run's figures, as files or as matplotlib's own."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from hpcal.analysis.enso import EnsoRun
from hpcal.analysis.view import RunView
from hpcal.errors import BadInput, Damaged, Missing, suggestion
from hpcal.figures import enso, learning, posterior, predictive, progress, ranks, style
from hpcal.results import Status
from hpcal.store.files import writing_file
from hpcal.store.inventory import RunFolder
from hpcal.store.simulations import holds_runs

_OF_A_RUN = (
    *(posterior.marginals, posterior.pairs, predictive.predictive, ranks.ranks, ranks.coverage),
    *(progress.paths, progress.misfit, progress.designs, learning.emulator, learning.training),
    progress.workers,
)
_OF_ENSO = enso.nino34, enso.spectrum, enso.hovmoller, enso.sst
_PICTURES = *style.FORMATS, "jpg", "jpeg", "eps", "tif", "tiff", "gif"
KINDS: dict[str, Callable[[Any], Figure]] = {each.__name__: each for each in _OF_A_RUN + _OF_ENSO}


@dataclass(frozen=True)
class Plots:
    status: Status | None  # None for a file of `simulate`
    files: dict[str, Path]  # by kind
    missing: dict[str, str]  # why each of those could not be drawn

    def to_dict(self) -> dict[str, Any]:
        files = {kind: str(path) for kind, path in self.files.items()}
        return (self.status.findings() if self.status else {}) | {
            "files": files,
            "missing": self.missing,
        }


class Subject:
    """A run, one of its predictions, or a file of `simulate`."""

    def __init__(self, source: str | os.PathLike[str], parameters: Sequence[str] = ()) -> None:
        self.path, self.view = Path(source).absolute(), None
        if not self.path.is_file():
            self.view = RunView(source, parameters)
        elif not holds_runs(self.path):
            raise BadInput(f"{source} is neither a run folder nor a file of simulate or predict")
        elif (folder := RunFolder(self.path.parent.parent)).predictions == self.path.parent:
            self.view = RunView(folder.path, parameters, self.path)
        self.missing: dict[str, str] = {}

    @cached_property
    def _enso(self) -> EnsoRun:
        if self.path.is_file():
            return EnsoRun.in_file(self.path, self.view.status.verdict if self.view else None)
        assert self.view
        return EnsoRun.at_best(self.view)

    def figure(self, kind: str) -> Figure:
        draw = KINDS[kind]
        if not (self.view or draw in _OF_ENSO):
            raise Missing(
                f"{kind} is a figure of a calibration's run folder", is_beside_the_point=True
            )
        with style.styled():
            return draw(self._enso if draw in _OF_ENSO else self.view)

    def figures(self, kinds: Sequence[str] = ()) -> Iterator[tuple[str, Figure]]:
        """By default all that apply. Those that cannot be drawn are noted as `missing`."""
        usual = (
            ["predictive", *(each.__name__ for each in _OF_ENSO)] if self.path.is_file() else KINDS
        )
        for kind in kinds or usual:
            try:
                yield kind, self.figure(kind)
            except Missing as error:
                if kinds or not error.is_beside_the_point:
                    self.missing[kind] = str(error)
            except Damaged as error:
                self.missing[kind] = f"{error}: the command that made it will make it again"


def _known(kinds: str | Sequence[str]) -> list[str]:
    for kind in (
        known := [kind.lower() for kind in ([kinds] if isinstance(kinds, str) else kinds)]
    ):
        if kind not in KINDS:
            raise BadInput(f"there is no figure {kind!r}; {suggestion(kind, KINDS)}")
    return [*dict.fromkeys(known)]


def figure_format(name: str) -> str:
    if (kind := name.lower().removeprefix(".")) not in style.FORMATS:
        raise BadInput(f"a figure is written as png, pdf or svg, and not as {name!r}")
    return kind


def write_figure(figure: Figure, path: Path) -> Path:
    with writing_file(path) as temporary:
        style.save(figure, temporary, figure_format(path.suffix))
    return path


def figure(run: str | os.PathLike[str], kind: str, *, parameters: Sequence[str] = ()) -> Figure:
    """One figure, to show or to change."""
    return Subject(run, parameters).figure(*_known(kind))


def plot(
    run: str | os.PathLike[str],
    kinds: str | Sequence[str] = (),
    *,
    out: str | os.PathLike[str] | None = None,
    format: str | None = None,
    parameters: Sequence[str] = (),
) -> Plots:
    """Write those kinds of figure, or all that the run has, to the folder `out`.

    That is `plots` in the run folder by default. For one kind, `out` may name the file.
    """
    kinds, subject = _known(kinds), Subject(run, parameters)
    usual = subject.path.with_suffix(".plots") if subject.path.is_file() else subject.path / "plots"
    place, suffix = Path(out or usual).absolute(), figure_format(format or "png")
    is_file = bool(out) and not place.is_dir() and place.suffix[1:].lower() in _PICTURES
    if is_file and figure_format(place.suffix) != suffix and format:
        raise BadInput(f"--format is {format}, and {place.name} asks for another")
    if is_file and len(kinds) != 1:
        raise BadInput(f"{place.name} can hold one figure: name its kind, or give a folder")
    files = {
        kind: write_figure(drawn, place if is_file else place / f"{kind}.{suffix}")
        for kind, drawn in subject.figures(kinds)
    }
    if not files:
        reasons = "; ".join(dict.fromkeys(subject.missing.values()))
        raise Missing(reasons or "only a file of the cz model has figures without a calibration")
    return Plots(subject.view.status if subject.view else None, files, subject.missing)
