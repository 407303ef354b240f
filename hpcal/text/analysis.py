"""What the commands on a stored run say. Each begins with its verdict."""

from typing import TYPE_CHECKING, cast

from hpcal.results import Status
from hpcal.text.layout import aligned, duration
from hpcal.text.results import (
    output_rows,
    progress_line,
    rank_tables,
    tables_text,
    verdict_lines,
)
from hpcal.verdicts import DISTRUSTED, advice_on

if TYPE_CHECKING:
    from hpcal.analysis.comparing import Compared
    from hpcal.analysis.exporting import Export
    from hpcal.analysis.plotting import Plots
    from hpcal.analysis.reporting import Report
    from hpcal.analysis.studies import Setting, StudyResult
    from hpcal.runtime.checking import Check, Cost
    from hpcal.runtime.predicting import Prediction


def _first(status: Status) -> list[str]:
    """With which a command on a stored run begins."""
    return (
        verdict_lines(status)
        if status.verdict
        else ["Verdict: none yet.", *status.warnings, progress_line(status)]
    )


def _not_drawn(missing: dict[str, str]) -> list[str]:
    return [
        f"not drawn: {', '.join(kind for kind in missing if missing[kind] == reason)}; {reason}"
        for reason in dict.fromkeys(missing.values())
    ]


def plots_text(plots: Plots) -> str:
    lines = _first(plots.status) if plots.status else []
    return "\n".join(
        [*lines, *(f"wrote {x}" for x in plots.files.values()), *_not_drawn(plots.missing)]
    )


def report_text(report: Report) -> str:
    return "\n".join([*_first(report.status), f"wrote {report.file}", *_not_drawn(report.missing)])


def export_text(export: Export) -> str:
    what = export.what.replace("best", "best parameters")
    return "\n".join(
        [*_first(export.status), f"wrote the {what} ({export.count}) to {export.file}"]
    )


def prediction_text(prediction: Prediction) -> str:
    counts = f"runs: {prediction.runs}, failed: {prediction.failed}"
    return "\n".join([*_first(prediction.status), f"{prediction.file}; {counts}"])


def cost_text(cost: Cost) -> str:
    kind = "answers of the network" if cost.reuses_network else "calibrations"
    text = f"{cost.trials} {kind} and " * bool(cost.trials) + f"up to {cost.runs} model runs"
    if cost.worker_seconds:
        text += f", which take one worker about {duration(cost.worker_seconds)}"
    return text + f"; the method adds about {duration(cost.method_seconds)}" * bool(
        cost.method_seconds
    )


def check_text(check: Check) -> str:
    lines, ranks, runs = verdict_lines(check.status), check.calibration, check.predictive
    enough = f"A verdict takes --trials {check.enough_trials}: {cost_text(check.cost_of_enough)}."
    if not (ranks and runs):
        lines.append(f"This check would make {cost_text(check.cost)}.")
        return "\n".join(lines + [enough] * (check.cost_of_enough.trials > check.cost.trials))
    lines += [
        f"Check: {check.verdict}.",
        "",
        f"Calibration: {ranks.verdict}, with {ranks.trials} trials.",
    ]
    if check.left_out:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in check.left_out.items())
        lines.append(
            f"Left out: {counts}."
            + f" The first failure: {check.first_failure}" * bool(check.first_failure)
        )
    if ranks.verdict == "passed":
        lines.append(
            "A shift of under {shift:.2f} sds, or a width off by under {width:.2f} times, may have "
            "gone unseen.".format(**ranks.resolution)
        )
    lines += [enough] * (ranks.verdict == "not checked") + tables_text(rank_tables(ranks.table))
    lines.append(f"Prediction: {runs.verdict}, with {runs.runs} runs at posterior draws.")
    if runs.p_value is not None:
        lines.append(
            f"Their 90% bands hold {runs.inside:.0%} of the observations; p = {runs.p_value:.2g}."
        )
    if runs.outputs_at_fault:
        lines += tables_text({"": output_rows("output at fault", runs.outputs_at_fault)})
    return "\n".join(
        lines + [f"What to do: {advice_on(check.status)}"] * (check.verdict == "failed")
    )


def _range_text(own: dict[str, float] | None, digits: int = 3) -> str:
    if not own:
        return "-"
    mean, least, most = (f"{value:.{digits}g}" for value in own.values())
    return mean if least == most else f"{mean} ({least} to {most})"


def _study_row(setting: Setting, is_single: bool) -> dict[str, str]:
    figures, parameters = setting.figures, [*setting.parameters.values()]
    row = {
        "setting": setting.name,
        "verdicts": ", ".join(f"{n} {word}" for word, n in setting.verdicts.items()),
    }
    if figures:
        row |= {
            "runs": f"{figures['runs']['mean']:.0f}",
            "time": duration(figures["seconds"]["mean"]),
        }
    if "js" in figures:
        row |= {"JS": _range_text(figures["js"], 2), "overlap": f"{figures['overlap']['mean']:.3f}"}
    if "js_by_chance" in figures:
        row["JS by chance"] = _range_text(figures["js_by_chance"], 2)
    if figures.get("modes", {}).get("most", 1) > 1:
        row["modes"] = _range_text(figures["modes"], 2)
    for own in parameters * is_single:
        row |= {"MAP": _range_text(own["map"], 4), "sd": _range_text(own.get("sd"), 2)}
    if held := [own["held"]["mean"] for own in parameters if "held" in own]:
        row["90% held"] = f"{sum(held) / len(held):.0%}"
    return row


def _study_text(study: StudyResult) -> str:
    is_single = len({name for setting in study.settings for name in setting.parameters}) == 1
    rows = [_study_row(setting, is_single) for setting in study.settings]
    keys = [*dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)]
    table = aligned([keys, *([row.get(key, "-") for key in keys] for row in rows)])
    legend = "Each figure is the mean over the seeds, with their range."
    return "\n".join(
        [*study.status.warnings, "", *table, "", legend, *study.remarks, f"wrote {study.figure}"]
    )


def comparison_text(compared: Compared | StudyResult) -> str:
    if hasattr(compared, "settings"):
        return _study_text(cast("StudyResult", compared))
    compared = cast("Compared", compared)
    lines = [
        f"{label}: {line}"
        for label, status in compared.runs.items()
        if status.verdict in DISTRUSTED
        for line in verdict_lines(status)
    ]
    costs = [
        ["run", "method", "verdict", "simulations", "failed", "reused", "time", "workers' time"]
    ]
    for label, run in compared.runs.items():
        counts = map(
            str, (run.method, run.verdict or "none", run.simulations, run.failed, run.reused)
        )
        costs.append(
            [label, *counts, *map(duration, (sum(run.seconds.values()), run.worker_seconds))]
        )
    scores = [["pair", "JS", "by chance", "overlap", "by chance", "C2ST"]]
    for each in compared.distances:
        figures = each.js, each.js_by_chance, each.overlap, each.overlap_by_chance, each.c2st
        scores.append([f"{each.first} against {each.second}", *(f"{x:.3f}" for x in figures)])
    lines += tables_text({"costs": costs} | ({"scores": scores} if compared.distances else {}))
    lines += ["Equal posteriors score as by chance, and a C2ST of 0.5."] * bool(compared.distances)
    return "\n".join([*lines, *compared.remarks, f"wrote {compared.figure}"]).lstrip("\n")
