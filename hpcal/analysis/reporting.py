"""`report`: all that is known of a run, on one page that needs no other file."""

import base64
import io
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from hpcal.analysis.plotting import KINDS, Subject
from hpcal.analysis.view import RunView
from hpcal.errors import BadInput, Damaged, Missing
from hpcal.figures import style
from hpcal.results import Status, without_posterior
from hpcal.store.files import followed, writing_file
from hpcal.text import results as text
from hpcal.verdicts import DISTRUSTED, HEADLINES, advice_on

DPI = 150
PIXELS_AN_INCH = 125  # at which the figures' lettering is as large as the page's small print
LONGEST_SETTING = 300  # characters
MARK = b'<meta name="generator" content="hpcal">'


@dataclass(frozen=True)
class Report:
    status: Status
    file: Path
    figures: list[str]
    missing: dict[str, str]  # why each of those figures could not be drawn

    def to_dict(self) -> dict[str, Any]:
        own = {"file": str(self.file), "figures": self.figures, "missing": self.missing}
        return self.status.findings() | own


def report(run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Report:
    """Write the page `out`, by default `report.html` in the run folder."""
    subject = Subject(run)
    if subject.path.is_file() or not (view := subject.view):
        raise BadInput(f"{run} is not a run folder")
    path = followed(out or view.folder.path / "report.html")
    if not _is_replaceable(path):
        raise BadInput(f"{path} exists, and report did not write it; choose another name")
    figures = {kind: _embedded(kind, figure) for kind, figure in subject.figures()}
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("hpcal.analysis", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=_without_places(view),
    )
    page = pages.get_template("report.html").render(
        **_findings(view), **_provenance(view), figures=figures, missing=subject.missing
    )
    with writing_file(path) as temporary:
        temporary.write_text(page, "utf-8", "replace")
    return Report(view.status, path, [*figures], subject.missing)


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return MARK in (start := file.read(1000)) or not start


def _without_places(view: RunView) -> Any:
    """A page is passed on, and need not say where its author keeps things."""
    places = {
        str(view.folder.path.parent): ".",
        view.record.source["folders"][-1]: ".",
        str(Path.home()): "~",
    }

    def shortened(value: Any) -> Any:
        for place in sorted(places, key=len, reverse=True) if type(value) is str else ():
            value = value.replace(f"{place}/", f"{places[place]}/") if place != "/" else value
        return value

    return shortened


def _embedded(kind: str, figure: Any) -> dict[str, Any]:
    style.save(figure, picture := io.BytesIO(), "png", DPI)
    width, height = (round(PIXELS_AN_INCH * inches) for inches in figure.get_size_inches())
    data = base64.b64encode(picture.getvalue())
    return {"data": data, "width": width, "height": height, "caption": KINDS[kind].__doc__}


def _findings(view: RunView) -> dict[str, Any]:
    status, tables, diagnostics = view.status, {}, []
    if status.verdict:
        tables, diagnostics = text.summary_tables(view.summary), text.diagnostic_lines(view.summary)
    with suppress(Missing, Damaged):  # the list of missing figures says why
        tables |= text.rank_tables(view.check["table"])
    is_sound = status.verdict == "ok" and status.check != "failed"
    return {
        "status": status,
        "name": view.folder.path.name,
        "headline": HEADLINES[status.verdict]
        if status.verdict
        else f"none. {without_posterior(status)}.",
        "mood": "bad" if status.verdict in DISTRUSTED else "good" if is_sound else "open",
        "advice": advice_on(status),
        "tables": tables,
        "diagnostics": [*diagnostics, text.runs_line(status), *text.time_lines(status)],
    }


def _provenance(view: RunView) -> dict[str, Any]:
    def shown(value: Any) -> str:
        return f"{value!s:.{LONGEST_SETTING}}" + " ..." * (len(str(value)) > LONGEST_SETTING)

    return {
        "settings": {key: shown(value) for key, value in view.record.job.items()},
        "versions": view.record.versions,
        "written": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
    }
