"""Results as text for a terminal or a log."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hpcal.results import Status, Summary

if TYPE_CHECKING:
    from hpcal.runtime.designing import Design
    from hpcal.runtime.rehearsal import DryRun

FAILURES_SHOWN, OUTPUTS_SHOWN = 10, 16
_VERDICTS = {
    "ok": "ok",
    "gaussian": "Gaussian approximation",
    "best_fit": "best fit only",
    "unreliable": "UNRELIABLE. Do not trust this result.",
    "misfit": "MISFIT. The model does not fit the observations, so no interval can be trusted.",
}


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def _cell(key: str, row: dict[str, float]) -> str:
    """A parameter's values get the digits that its sd calls for."""
    if key in ("r_hat", "ess", "sd"):
        return format(row[key], {"r_hat": ".3f", "ess": ".0f", "sd": ".3g"}[key])
    if not (row.get("sd") and row[key]):
        return f"{row[key]:.6g}"
    digits = math.floor(math.log10(abs(row[key]))) - math.floor(math.log10(row["sd"])) + 2
    return f"{row[key]:#.{min(max(digits, 3), 15)}g}".rstrip(".")


def _posterior_table(title: str, table: dict[str, dict[str, float]]) -> list[str]:
    keys = list(next(iter(table.values())))
    rows = [[name, *(_cell(key, row) for key in keys)] for name, row in table.items()]
    return [*_table([[title, *keys], *rows]), ""]


def _output_table(title: str, outputs: list[dict[str, Any]]) -> list[str]:
    forms = {"name": "", "observed": ".4g", "model": ".4g", "sds_off": "+.3g"}
    rows = [
        ["-" if o[key] is None else format(o[key], form) for key, form in forms.items()]
        for o in outputs
    ]
    return ["", *_table([[title, "observed", "model", "sds off"], *rows])]


def _verdict(status: Status) -> list[str]:
    verdict = [f"Verdict: {_VERDICTS[status.verdict]}"] if status.verdict else []
    return verdict + status.warnings


def _progress(status: Status) -> str:
    if status.method is None:
        return f"{status.run}: {status.state}; no batch has begun"
    reused = f", {status.reused} reused" if status.reused else ""
    return (
        f"{status.run}: {status.state}; {status.method}, {status.simulations} of "
        f"{status.planned} simulations, {status.failed} failed{reused}"
    )


def status_text(status: Status) -> str:
    lines = [*_verdict(status), _progress(status)]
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


def summary_text(summary: Summary) -> str:
    lines, diagnostics = _verdict(summary.status), summary.diagnostics
    if diagnostics["outputs_at_fault"]:
        lines += _output_table("output at fault", diagnostics["outputs_at_fault"])
    if summary.verdict == "misfit":
        lines += ["", "The least bad parameters, without intervals:"]
    else:
        lines.append("")
    lines += _posterior_table("parameter", summary.parameters)
    lines += _posterior_table("latent", summary.latent) if summary.latent else []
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
    return "\n".join([*lines, _progress(summary.status)])


def design_text(design: "Design") -> str:
    if design.summary:
        return summary_text(design.summary)
    count, status = design.to_dict()["runs_to_make"], design.status
    lines = [
        *status.warnings,
        f"{status.run}: {status.simulations} of {status.planned} runs stored",
    ]
    lines.append(f"{count} to make: {design.file}")
    if design.information_gain is not None:
        lines.append(f"Their batch is expected to give {design.information_gain:.2f} nats.")
    lines.append("Add each run's outputs to its row, or `failed`, and give the table as --results.")
    return "\n".join(lines)


def _size(count: float) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 5)
    return f"{count / 1000**power:.3g} {['bytes', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.2g}'):f}".rstrip("0").rstrip(".")


def dry_run_text(run: "DryRun") -> str:
    values = ", ".join(f"{name} = {value:.4g}" for name, value in run.parameters.items())
    lines = [f"Observations: {run.observations}.", f"One run at {values} took {run.seconds:.3g} s."]
    lines += [f"Its folder is {run.folder}."] * bool(run.folder)
    lines += _output_table("output", run.outputs[:OUTPUTS_SHOWN])
    if (more := len(run.outputs) - OUTPUTS_SHOWN) > 0:
        lines.append(f"... and {more} more")
    if offs := [output["sds_off"] for output in run.outputs if output["sds_off"] is not None]:
        mean = math.hypot(*offs) / math.sqrt(len(offs))
        lines.append(f"The run is {mean:.3g} sds off, as a root mean square.")
    lines += [
        "",
        f"{run.method} would make up to {run.simulations} such runs, each on {run.cores} "
        f"core{'s' * (run.cores > 1)}: {_rounded(run.core_hours)} core-hours, and its own work.",
        f"It would take about {_size(run.disk_bytes)} on disk; {_size(run.free_bytes)} are free.",
    ]
    return "\n".join(lines + run.warnings)
