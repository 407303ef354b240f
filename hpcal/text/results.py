"""A run's status and summary."""

import math
from collections.abc import Sequence
from typing import Any

from hpcal.results import Status, Summary
from hpcal.text.layout import Rows, aligned, duration
from hpcal.verdicts import HEADLINES

FAILURES_SHOWN, MODES_SHOWN = 10, 6
_LEAST_BAD = "The least bad parameters, without intervals"
_FORMS = {"r_hat": "{:.3f}", "ess": "{:.0f}", "sd": "{:.3g}", "narrowing": "{:.3g}x"}
_DIAGNOSTICS = {
    "emulator_share": "The emulator's share of the error is {:.0%}.",
    "held_out_coverage": "Of held-out runs, {:.0%} lie within the network's 90% intervals.",
    "training_runs": "The network learned from {} runs.",
}


def _cell(key: str, row: dict[str, float]) -> str:
    """A parameter's values get the digits that its sd calls for."""
    if key in _FORMS:
        return _FORMS[key].format(row[key])
    if not (row.get("sd") and row[key]):
        return f"{row[key]:.6g}"
    digits = math.floor(math.log10(abs(row[key]))) - math.floor(math.log10(row["sd"])) + 2
    return f"{row[key]:#.{min(max(digits, 3), 15)}g}".rstrip(".")


def _posterior_rows(title: str, table: dict[str, dict[str, float]], units: dict[str, str]) -> Rows:
    keys, has_units = list(next(iter(table.values()))), bool(units.keys() & table.keys())
    return [
        [title, *(key.replace("map", "MAP") for key in keys), *["units"] * has_units],
        *(
            [name, *(_cell(key, row) for key in keys), *[units.get(name, "")] * has_units]
            for name, row in table.items()
        ),
    ]


def _mode_rows(summary: Summary) -> Rows:
    modes = summary.modes[:MODES_SHOWN]

    def place(mode: dict[str, Any], name: str) -> str:
        row = {key: mode[key][name] for key in ("mean", "sd")}
        return f"{_cell('mean', row)} ± {row['sd']:.2g}"

    return [
        ["mode", *(str(number) for number in range(1, len(modes) + 1))],
        ["weight", *(f"{mode['weight']:.0%}" for mode in modes)],
        *([name, *(place(mode, name) for mode in modes)] for name in summary.parameters),
    ]


def summary_tables(summary: Summary) -> dict[str, Rows]:
    """By their titles."""
    tables, title = {}, "Posterior" if summary.has_posterior else "Best fit"
    if at_fault := summary.diagnostics["outputs_at_fault"]:
        tables["Outputs at fault"] = output_rows("output at fault", at_fault)
    if summary.verdict == "misfit":
        title = _LEAST_BAD
    tables[title] = _posterior_rows("parameter", summary.parameters, summary.units)
    if summary.latent:
        tables["Latent quantities"] = _posterior_rows("latent", summary.latent, summary.units)
    if len(summary.modes) > 1:
        tables["Modes, as mean ± sd"] = _mode_rows(summary)
    return tables


def rank_tables(table: dict[str, dict[str, float]]) -> dict[str, Rows]:
    rows = [
        [name, f"{row['coverage']:.0%}", f"{row['shift']:+.2f}", f"{row['width']:.2f}x"]
        for name, row in table.items()
    ]
    header = ["in the trials", "90% intervals held", "shift in sds", "width"]
    return {"Check": [header, *rows]} if rows else {}


def tables_text(tables: dict[str, Rows]) -> list[str]:
    """Their headers name them."""
    lines = []
    for title, rows in tables.items():
        lines += ["", *[f"{title}:"] * (title == _LEAST_BAD), *aligned(rows)]
    return [*lines, ""]


def output_rows(title: str, outputs: Sequence[dict[str, Any]]) -> Rows:
    forms = {"name": "", "observed": ".4g", "model": ".4g", "sds_off": "+.3g"}
    rows = [
        ["-" if o[key] is None else format(o[key], form) for key, form in forms.items()]
        for o in outputs
    ]
    return [[title, "observed", "model", "sds off"], *rows]


def verdict_lines(status: Status) -> list[str]:
    verdict = [f"Verdict: {HEADLINES[status.verdict]}"] if status.verdict else []
    return verdict + status.warnings


def runs_line(status: Status) -> str:
    reused = f", {status.reused} reused" if status.reused else ""
    return (
        f"{status.method}, {status.simulations} of {status.planned} simulations, "
        f"{status.failed} failed{reused}"
    )


def time_lines(status: Status) -> list[str]:
    stages = [f"{stage} {duration(time)}" for stage, time in status.seconds.items() if time]
    work = f" The workers were busy for {duration(status.worker_seconds)} in all."
    return [f"Time: {', '.join(stages)}.{work * bool(status.worker_seconds)}"] * bool(stages)


def progress_line(status: Status) -> str:
    runs = runs_line(status) if status.method else "no batch has begun"
    return f"{status.run}: {status.state}; {runs}"


def status_text(status: Status) -> str:
    lines = [*verdict_lines(status), progress_line(status), *time_lines(status)]
    if status.state == "failed":
        lines.append(f"Cause: {status.error}")
    if status.failed_runs:
        lines.append("The folders of failed runs are kept:")
        lines += [
            f"  {run['folder']}: {run['reason']}" for run in status.failed_runs[:FAILURES_SHOWN]
        ]
        lines += ["  ..."] * (len(status.failed_runs) > FAILURES_SHOWN)
    if status.state == "interrupted":
        lines.append("Run the same command again to resume.")
    return "\n".join(lines)


def diagnostic_lines(summary: Summary) -> list[str]:
    diagnostics = summary.diagnostics
    lines = [
        text.format(diagnostics[key])
        for key, text in _DIAGNOSTICS.items()
        if diagnostics.get(key) is not None
    ]
    if any(gains := diagnostics.get("information_gain", [])):
        nats = ", ".join("-" if gain is None else f"{gain:.2f}" for gain in gains)
        lines.append(f"Information expected of each round, in nats: {nats}.")
    lines.append(
        f"Misfit {diagnostics['misfit']:.3g}; the limit is {diagnostics['misfit_threshold']:.3g}."
    )
    if (inflation := diagnostics["error_inflation"]) is None:
        lines.append("No noise was stated: the scatter between runs is the error.")
    elif inflation > 1.05:
        lines.append(
            f"With the runs' unexplained scatter, the error is {inflation:.3g} times the stated "
            "noise."
        )
    return lines


def calibrated_text(result: Summary | Status) -> str:
    if isinstance(result, Summary):
        return summary_text(result)
    return f"{status_text(result)}\n`hpcal compare` gives the study's table and its curves."


def summary_text(summary: Summary) -> str:
    status, lines = (
        summary.status,
        verdict_lines(summary.status) + tables_text(summary_tables(summary)),
    )
    lines += [*diagnostic_lines(summary), f"Against the real model: {status.check}."]
    return "\n".join(
        [*lines, f"What to do: {summary.advice}", *time_lines(status), progress_line(status)]
    )
