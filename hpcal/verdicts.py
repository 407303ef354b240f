"""A run's verdict in words, and what to do about it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcal.results import Status

HEADLINES = {
    "ok": "ok",
    "gaussian": "Gaussian approximation",
    "best_fit": "best fit only",
    "unreliable": "UNRELIABLE. Do not trust this result.",
    "misfit": "MISFIT. The model does not fit the observations, so no interval can be trusted.",
}
DISTRUSTED = "unreliable", "misfit"
_SO_FAR = "`hpcal report`, `plot` and `export --what simulations` show the runs so far."
_BY_STATE = {
    "running": f"Wait for it to end. {_SO_FAR}",
    "interrupted": f"Run the same `hpcal calibrate` or `design` again to resume. {_SO_FAR}",
    "failed": f"Mend the cause, which `hpcal status` shows, and calibrate again. {_SO_FAR}",
}
_BY_VERDICT = {
    "misfit": "Check the observations' units and noise. Then widen a prior, free more parameters, "
    "or state what the model is known to miss as observations.discrepancy_sd.",
    "unreliable": "Follow the warnings. To allow more simulations, raise method.simulations or "
    "method.iterations and calibrate again: the stored runs are kept.",
    "best_fit": "For intervals, calibrate with ces. With method.reuse it takes these runs.",
}
_BY_CHECK = {
    "not checked": "The method's own diagnostics found no fault. To test the posterior against "
    "the real model, run `hpcal check`.",
    "passed": "Nothing: the method's diagnostics and `hpcal check` found no fault.",
    "failed": "The intervals err on the safe side. For tighter ones, allow more simulations.",
}
_REFUTED = (
    "Raise method.simulations, or try another method, and check again. If the runs miss the "
    "observations, free more parameters or state an observations.discrepancy_sd."
)


def advice_on(status: Status) -> str:
    if not status.verdict:
        return _BY_STATE.get(status.state, "Calibrate again.")
    if status.verdict == "unreliable" and status.check == "failed":
        return _REFUTED
    return _BY_VERDICT.get(status.verdict, _BY_CHECK[status.check])
