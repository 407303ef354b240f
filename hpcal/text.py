"""Results as text for a terminal or a log."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hpcal.results import Status, Summary

if TYPE_CHECKING:
    from hpcal.runtime.designing import Design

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


def _fault_table(outputs: list[dict[str, Any]]) -> list[str]:
    rows = [
        [o["name"], f"{o['observed']:.4g}", f"{o['model']:.4g}", f"{o['sds_off']:+.3g}"]
        for o in outputs
    ]
    return ["", *_table([["output at fault", "observed", "model", "sds off"], *rows])]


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
    if status.state == "interrupted":
        lines.append("Run the same command again to resume.")
    return "\n".join(lines)


def summary_text(summary: Summary) -> str:
    lines, diagnostics = _verdict(summary.status), summary.diagnostics
    if diagnostics["outputs_at_fault"]:
        lines += _fault_table(diagnostics["outputs_at_fault"])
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
