"""The posterior predictive check: could the observations pass for one of the model's runs?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from hpcal.arrays import Floats
from hpcal.methods import Observed
from hpcal.methods.misfit import outputs_at_fault

FEWEST_RUNS = 20
LEVEL = 0.9
TAIL = 0.0005  # of each of the two tests


@dataclass(frozen=True)
class PredictiveCheck:
    verdict: str  # "passed", "failed" or "not checked"
    runs: int
    p_value: float | None = None
    inside: float | None = None  # the share of the observations within their 90% bands
    outputs_at_fault: tuple[dict[str, Any], ...] = ()

    def findings(self) -> list[str]:
        names = ", ".join(output["name"] for output in self.outputs_at_fault)
        text = f"The model's own runs at posterior draws miss the observations in {names}."
        return [text] * (self.verdict == "failed")


def replicates(observed: Observed, summaries: Floats, rng: np.random.Generator) -> Floats:
    """What would be observed of each run."""
    return summaries + observed.noise.draw(rng, len(summaries))


def _limit(squares: Floats) -> float:
    """For one more like these. A χ² has a nearly normal cube root (Wilson and Hilferty 1931)."""
    roots, count = np.cbrt(squares), len(squares)
    reach = stdtrit(count - 1, 1 - TAIL) * roots.std(ddof=1) * np.sqrt(1 + 1 / count)
    return float(max(squares.max(), (roots.mean() + reach) ** 3))


def check_predictions(
    observed: Observed, summaries: Floats, rng: np.random.Generator
) -> PredictiveCheck:
    """It fails if the observations are farther out than every run, and than their spread allows.

    They and the runs are each scored against all the others: in the sum over the outputs, and in
    the worst one.
    """
    if (runs := len(summaries)) < FEWEST_RUNS:
        return PredictiveCheck("not checked", runs)
    residuals = replicates(observed, summaries, rng) - observed.values
    pooled = np.vstack([np.zeros(residuals.shape[1]), residuals])
    offsets = pooled - pooled.mean(axis=0)
    others = (np.sum(offsets**2, axis=0) - offsets**2 * (runs + 1) / runs).clip(0) / (runs - 1)
    scores = offsets * (1 + 1 / runs) / np.sqrt(others + (1e-12 * observed.values) ** 2 + 1e-100)
    tests = np.sum(scores**2, axis=1), np.max(scores**2, axis=1)
    fails = any(each[0] > _limit(each[1:]) for each in tests)
    low, high = np.quantile(residuals, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    return PredictiveCheck(
        "failed" if fails else "passed",
        runs,
        float(min(1, 2 * min(np.mean(each >= each[0]) for each in tests))),
        float(np.mean((low <= 0) & (high >= 0))),
        tuple(outputs_at_fault(observed, residuals, -scores[:1])) if fails else (),
    )
