"""Calibrate a simulator against observations, with honest uncertainty."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hpcal.errors import BadInput, HpcalError, Stopped

if TYPE_CHECKING:
    from hpcal.analysis.comparing import compare
    from hpcal.analysis.exporting import export
    from hpcal.analysis.plotting import figure, plot
    from hpcal.analysis.reporting import report
    from hpcal.results import status, summary
    from hpcal.runtime.answering import TrainedRun, infer
    from hpcal.runtime.checking import check
    from hpcal.runtime.designing import design
    from hpcal.runtime.predicting import predict
    from hpcal.runtime.rehearsal import dry_run
    from hpcal.runtime.simulation import simulate
    from hpcal.runtime.studying import calibrate
    from hpcal.scores.ranks import check_draws
    from hpcal.starting import init
    from hpcal.submission.submit import submit

__all__ = [
    "BadInput",
    "HpcalError",
    "Stopped",
    "TrainedRun",
    "calibrate",
    "check",
    "check_draws",
    "compare",
    "design",
    "dry_run",
    "export",
    "figure",
    "infer",
    "init",
    "plot",
    "predict",
    "report",
    "simulate",
    "status",
    "submit",
    "summary",
]

# Imported on first use, so that each command and each worker loads only what it needs.
_HOMES = {
    "TrainedRun": "hpcal.runtime.answering",
    "calibrate": "hpcal.runtime.studying",
    "check": "hpcal.runtime.checking",
    "check_draws": "hpcal.scores.ranks",
    "compare": "hpcal.analysis.comparing",
    "design": "hpcal.runtime.designing",
    "dry_run": "hpcal.runtime.rehearsal",
    "export": "hpcal.analysis.exporting",
    "figure": "hpcal.analysis.plotting",
    "infer": "hpcal.runtime.answering",
    "init": "hpcal.starting",
    "plot": "hpcal.analysis.plotting",
    "predict": "hpcal.runtime.predicting",
    "report": "hpcal.analysis.reporting",
    "simulate": "hpcal.runtime.simulation",
    "status": "hpcal.results",
    "submit": "hpcal.submission.submit",
    "summary": "hpcal.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hpcal' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
