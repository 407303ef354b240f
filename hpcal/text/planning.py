"""What is said before runs are made: by `design`, and by the dry run."""

import math
from typing import TYPE_CHECKING

from hpcal.text.layout import aligned, rounded, size_text
from hpcal.text.results import (
    output_rows,
    summary_text,
)

if TYPE_CHECKING:
    from hpcal.runtime.designing import Design
    from hpcal.runtime.rehearsal import DryRun

OUTPUTS_SHOWN = 16


def design_text(design: Design) -> str:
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


def dry_run_text(run: DryRun) -> str:
    values = ", ".join(f"{name} = {value:.4g}" for name, value in run.parameters.items())
    lines = [f"Observations: {run.observations}.", f"One run at {values} took {run.seconds:.3g} s."]
    lines += [f"Its folder is {run.folder}."] * bool(run.folder)
    lines += ["", *aligned(output_rows("output", run.outputs[:OUTPUTS_SHOWN]))]
    if (more := len(run.outputs) - OUTPUTS_SHOWN) > 0:
        lines.append(f"... and {more} more")
    if offs := [output["sds_off"] for output in run.outputs if output["sds_off"] is not None]:
        mean = math.hypot(*offs) / math.sqrt(len(offs))
        lines.append(f"The run is {mean:.3g} sds off, as a root mean square.")
    lines += [
        "",
        f"{run.method} would make up to {run.simulations} such runs, each on {run.cores} "
        f"core{'s' * (run.cores > 1)}: {rounded(run.core_hours)} core-hours, and its own work.",
        f"It would take about {size_text(run.disk_bytes)} on disk; "
        f"{size_text(run.free_bytes)} are free.",
    ]
    return "\n".join(lines + run.warnings)
