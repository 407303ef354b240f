"""`export`: a run's draws, simulations or best parameters, in the formats of other tools."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tomli_w

from hpcal.analysis.view import RunView
from hpcal.errors import BadInput, Missing, suggestion
from hpcal.job.command import CommandSettings
from hpcal.job.stored import job_of
from hpcal.models.program.template import SEED
from hpcal.results import Status
from hpcal.store.files import followed, writing_file
from hpcal.store.inventory import output_length
from hpcal.store.netcdf import (
    add_sample,
    creating,
    declare,
    described,
    set_attributes,
    variable_name,
)
from hpcal.store.simulations import declare_runs
from hpcal.tables.runs import as_cell
from hpcal.verdicts import HEADLINES

_FORTRAN_NAME = re.compile(
    r"(?:([a-z]\w*)\.)?([a-z]\w*(?:\(-?\d+(?:, ?-?\d+)*\)|%[a-z]\w*)*)", re.I | re.A
)


@dataclass(frozen=True)
class Export:
    status: Status
    file: Path
    what: str
    count: int  # of draws, simulations or parameters

    def to_dict(self) -> dict[str, Any]:
        own = {"file": str(self.file), "what": self.what, "count": self.count}
        return self.status.findings() | own


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    what: str | None = None,
    *,
    force: bool = False,
) -> Export:
    """Write the `draws` or `simulations` as .csv or .nc, or the `best` values as .toml or .nml.

    A file that exists is replaced only by `force`, since it may be the model's own input.
    """
    view, path = RunView(run), followed(out)
    suffix = Path(out).suffix.lower().replace(".namelist", ".nml")
    if not (writers := {kind: each[suffix] for kind, each in _WRITERS.items() if suffix in each}):
        raise BadInput(f"{path.name} should end in .csv, .nc, .toml or .nml, which sets its format")
    if (what := (what or next(iter(writers))).lower()) not in _WRITERS:
        raise BadInput(f"cannot export {what!r}; {suggestion(what, _WRITERS)}")
    if what not in writers:
        raise BadInput(f"{what} go into {' or '.join(_WRITERS[what])}, and not into {suffix}")
    if view.folder.owns(path):
        raise BadInput(f"{path} is one of the run's own files; choose another name")
    if path.exists() and not force:
        raise BadInput(f"{path} exists; choose another name, or replace it with --force")
    with writing_file(path) as temporary:
        count = writers[what](view, temporary)
    return Export(view.status, path, what, count)


@contextmanager
def _table(path: Path, header: list[str]) -> Iterator[Any]:
    with path.open("w", encoding="utf-8", newline="") as file:
        # Every text is quoted, or a spreadsheet that splits at ; could find a formula inside one.
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(as_cell, header))
        yield writer


def _draws(view: RunView) -> dict[str, Any]:
    if not view.summary.has_posterior:
        raise Missing("eki has no posterior draws: export its best fit, or its simulations")
    return view.summary.draws


def _draws_as_csv(view: RunView, path: Path) -> int:
    draws = np.stack([*_draws(view).values()], axis=-1)
    with _table(path, ["chain", "draw", *view.quantities]) as writer:
        for chain, rows in enumerate(draws):
            writer.writerows([chain, draw, *row.tolist()] for draw, row in enumerate(rows))
    return draws[..., 0].size


def _draws_as_netcdf(view: RunView, path: Path) -> int:
    """Without groups, which many tools cannot open."""
    draws = _draws(view)
    with creating(path) as file:
        set_attributes(file, **view.status.as_attributes())
        add_sample(file, draws)
        for name in draws:
            set_attributes(file[variable_name(name)], **described(name, view.units.get(name)))
    return int(draws[view.quantities[0]].size)


def _layout(view: RunView) -> dict[str, Any]:
    if not view.runs.count:
        raise Missing("no run is stored yet")
    return view.runs.layout


def _simulations_as_csv(view: RunView, path: Path) -> int:
    layout, names = _layout(view), view.observed.names
    outputs = [f"output[{place}]" for place in range(output_length(layout))]
    columns = {
        "seconds": ["seconds"],
        "latent": view.quantities[len(view.prior) :],
        "output": outputs,
    }
    columns["summary"] = (
        []
        if names == outputs
        else [f"summary.{n}" if n in {*outputs, *view.quantities} else n for n in names]
    )
    columns = {key: own for key, own in columns.items() if own}
    batch = "batch" + "_number" * ("batch" in view.quantities)
    header = [
        batch,
        "member",
        "failure",
        *view.prior.names,
        *(n for own in columns.values() for n in own),
    ]
    with _table(path, header) as writer:
        for rows in view.runs.rows({*columns}):
            blocks = [rows.theta]
            for key, own in columns.items():
                blocks.append(np.full((len(rows.theta), len(own)), np.nan))
                if (values := rows.arrays.get(key)) is not None:
                    values = values.reshape(len(values), -1)
                    blocks[-1][:, : values.shape[1]] = values
            writer.writerows(
                [rows.batch, member, as_cell(rows.failures.get(member, "")), *numbers]
                for member, numbers in zip(
                    rows.members.tolist(), np.hstack(blocks).tolist(), strict=True
                )
            )
    return view.runs.count


def _simulations_as_netcdf(view: RunView, path: Path) -> int:
    layout, size = _layout(view), view.runs.count
    labels = view.model.labels.of_run(view.record, view.status.as_attributes())
    with creating(path) as file:
        batches = declare(file, "batch", ["member"], [size], dtype=int)
        failures = declare(file, "failure", ["member"], [size], dtype=h5py.string_dtype())
        variables, start = declare_runs(file, size, view.prior.names, layout, labels), 0
        for rows in view.runs.rows({*layout}):
            place = slice(start, start := start + len(rows.members))
            reasons = [rows.failures.get(member, "") for member in rows.members.tolist()]
            batches[place], failures[place] = rows.batch, np.array(reasons, object)
            for variable, values in zip(variables.values(), rows.theta.T, strict=True):
                file[variable][place] = values
            for name, (kind, shape) in layout.items():
                block = np.full((len(rows.members), *shape), np.nan, kind)
                if (values := rows.arrays.get(name)) is not None:
                    block[tuple(map(slice, values.shape))] = values
                file[name][place] = block
    return size


def _comments(view: RunView, mark: str) -> str:
    meaning = "The MAP" if view.summary.has_posterior else "The best fit"
    lines = [f"Verdict: {HEADLINES[view.summary.verdict or '']}", *view.status.warnings]
    lines.append(f"{meaning} of {view.folder.path.name}, by hpcal's {view.status.method}.")
    return "".join(
        f"{mark} {''.join(c if c.isprintable() else ' ' for c in line)}\n" for line in lines
    )


def _best_as_toml(view: RunView, path: Path) -> int:
    path.write_text(_comments(view, "#") + tomli_w.dumps(view.summary.best), "utf-8")
    return len(view.prior)


def _own_namelist(view: RunView) -> str | None:
    """The job's, filled in as for a run, if it has just one and that holds every parameter."""
    with suppress(BadInput):
        job = job_of(view.record, view.folder.path, None)
        if isinstance(model := job.model, CommandSettings) and len(model.inputs.namelists) == 1:
            template = model.setup([*job.parameters, *model.fixed]).templates[
                model.inputs.namelists[0]
            ]
            if {*job.parameters} <= {name for name, _ in template.places}:
                whole = {name: int(model.fixed[name]) for name in model.whole_numbers}
                return template.filled({SEED: job.seed} | model.fixed | whole | view.summary.best)
    return None


def _best_as_namelist(view: RunView, path: Path) -> int:
    comments, groups = _comments(view, "!"), defaultdict[str, str](str)
    if (own := _own_namelist(view)) is not None:
        # Last, since a program may read the first lines by itself.
        path.write_bytes(os.fsencode(own.removesuffix("\n") + "\n" + comments))
        return len(view.prior)
    if len({name.lower() for name in view.prior.names}) < len(view.prior):
        raise BadInput("two names differ only in case, which a namelist ignores: export to .toml")
    for name, value in view.summary.best.items():
        if not (found := _FORTRAN_NAME.fullmatch(name)):
            raise BadInput(f"{name!r} is no name in Fortran: export to .toml")
        groups[(found[1] or "parameters").lower()] += f"  {found[2]} = {value!r}\n"
    path.write_text(
        comments + "".join(f"&{group}\n{lines}/\n" for group, lines in groups.items()), "utf-8"
    )
    return len(view.prior)


_WRITERS: dict[str, dict[str, Callable[[RunView, Path], int]]] = {
    "draws": {".csv": _draws_as_csv, ".nc": _draws_as_netcdf},
    "simulations": {".csv": _simulations_as_csv, ".nc": _simulations_as_netcdf},
    "best": {".toml": _best_as_toml, ".nml": _best_as_namelist},
}
