"""The posterior predictive check: could the observations pass for one of the model's runs?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from hpcal.arrays import Floats
from hpcal.methods import Observed
from hpcal.methods.misfit import outputs_at_fault

FEWEST_RUNS = 20
LEVEL = 0.9
FARTHEST = 0.01
NOTABLE_FAILURES = 0.1
TAIL = 0.0005  # of each of the two tests


@dataclass(frozen=True)
class PredictiveCheck:
    verdict: str  # "passed", "failed" or "not checked"
    runs: int  # that succeeded
    failed: int
    p_value: float | None = None
    inside: float | None = None  # the share of the observations within their 90% bands
    outputs_at_fault: tuple[dict[str, Any], ...] = ()

    def findings(self) -> list[str]:
        names = ", ".join(output["name"] for output in self.outputs_at_fault)
        text = f"The model's own runs at posterior draws miss the observations in {names}."
        lost = f"{self.failed} of {self.failed + self.runs} runs at posterior draws failed."
        return [text] * (self.verdict == "failed") + [lost] * (
            self.failed > NOTABLE_FAILURES * self.runs
        )


def replicates(observed: Observed, summaries: Floats, rng: np.random.Generator) -> Floats:
    """What would be observed of each run."""
    return summaries + observed.noise.draw(rng, len(summaries))


def _is_beyond(squares: Floats) -> bool:
    """Whether the first is among the farthest 1%, and beyond what the others' bulk allows.

    So one freak run excuses nothing. A χ² has a nearly normal cube root (Wilson and Hilferty 1931).
    """
    roots, count = np.cbrt(squares[1:]), len(squares) - 1
    edge = np.sort(roots)[-max(int(FARTHEST * (count + 1)), 1)]
    bulk = roots.clip(max=edge)
    reach = stdtrit(count - 1, 1 - TAIL) * bulk.std(ddof=1) * np.sqrt(1 + 1 / count)
    return bool(np.cbrt(squares[0]) > max(edge, bulk.mean() + reach))


def check_predictions(
    observed: Observed, summaries: Floats, rng: np.random.Generator
) -> PredictiveCheck:
    """The observations and the runs are scored alike: by the sum over the outputs, and the worst.

    A failed run has a row of NaN.
    """
    sound = summaries[np.isfinite(summaries).all(axis=1)]
    runs, failed = len(sound), len(summaries) - len(sound)
    if runs < max(FEWEST_RUNS, failed):
        return PredictiveCheck("not checked", runs, failed)
    residuals = replicates(observed, sound, rng) - observed.values
    pooled = np.vstack([np.zeros(residuals.shape[1]), residuals])
    low, middle, high = np.quantile(
        pooled, [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2], axis=0, method="nearest"
    )
    sds = np.where(high > low, (high - low) / (2 * ndtri((1 + LEVEL) / 2)), pooled.std(axis=0))
    scores = (pooled - middle) / (sds + 1e-12 * np.abs(observed.values) + 1e-100)
    tests = np.sum(scores**2, axis=1), np.max(scores**2, axis=1)
    fails = any(map(_is_beyond, tests))
    return PredictiveCheck(
        "failed" if fails else "passed",
        runs,
        failed,
        float(min(1, 2 * min(np.mean(each >= each[0]) for each in tests))),
        float(np.mean((low <= 0) & (high >= 0))),
        tuple(outputs_at_fault(observed, residuals, -scores[:1])) if fails else (),
    )
