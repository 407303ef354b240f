"""Whether the best parameters fit the observations as well as held-out runs fit the emulator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import fdtri

from hpcal.arrays import Floats
from hpcal.methods import Observed
from hpcal.methods.likelihood import Errors

LEVEL = 0.9995  # of each of the four tests
HELD_OUT_LEVEL = 0.99
FREAK_LEVEL = 0.95
NULL_DRAWS = 2000
SMOOTH_SHARE = 0.2
NOTABLE_INFLATION = 3.0
FEWEST_HELD_OUT = 30
MOST_AT_FAULT = 20
AT_FAULT = 3.0  # sds


@dataclass(frozen=True)
class Fit:
    misfit: float
    threshold: float
    failed: bool
    is_doubtful: bool  # only freak runs, for which the likelihood does not hold, fit as badly
    at_fault: list[dict[str, Any]]  # the worst first; empty if the fit is sound
    error_inflation: float  # the mean over outputs of sd(Γ + S)/sd(Γ); inf without a Γ
    is_measured: bool  # S is negligible, or rests on enough runs

    @property
    def is_inflated(self) -> bool:
        return NOTABLE_INFLATION < self.error_inflation < np.inf

    def verdict(self, doubts: list[str], otherwise: str) -> str:
        """`doubts` are the method's own."""
        if self.failed:
            return "misfit"
        return "unreliable" if doubts or self.is_doubtful else otherwise

    def diagnostics(self) -> dict[str, Any]:
        inflation = self.error_inflation if np.isfinite(self.error_inflation) else None
        return {
            "misfit": self.misfit,
            "misfit_threshold": self.threshold,
            "outputs_at_fault": self.at_fault,
            "error_inflation": inflation,
        }

    def warnings(self) -> list[str]:
        names = ", ".join(output["name"] for output in self.at_fault)
        misfit = f"No parameters were found that fit the observations. Outputs at fault: {names}."
        doubt = (
            "The observations are as far from the model as its own freak runs are, so it "
            f"may not fit at all. Outputs at fault: {names}."
        )
        inflated = (
            f"The model scatters about its emulator by {self.error_inflation:.3g} times the stated "
            "noise. The result allows for that, so it fits the observations only that closely."
        )
        return [misfit] * self.failed + [doubt] * self.is_doubtful + [inflated] * self.is_inflated


def _threshold(null: Floats, runs: float) -> float:
    """The held-out runs' own tail, or the far tail of an F distribution like their bulk.

    The own tail stops short of the worst runs, or a single freak would excuse any misfit.
    """
    tail = np.quantile(null, HELD_OUT_LEVEL)
    bulk = null.clip(max=tail)
    smooth = bulk.mean() * fdtri(2 * bulk.mean() ** 2 / bulk.var(), runs, LEVEL)
    return float(max(tail, smooth))


def check_fit(
    observed: Observed, errors: Errors, residuals: Floats, scale: Floats, rng: np.random.Generator
) -> Fit:
    """`residuals` is (m, d): model less observations at likely parameters; `scale` is S's."""
    runs, share = len(errors.held_out), errors.share
    held_out = errors.held_out[np.arange(max(runs, NULL_DRAWS)) % runs]
    sound = held_out + observed.noise.draw(rng, len(held_out))
    certainty = runs / max(float(share.mean()), 1e-3)

    # Each held-out run is scored against an S from which it is removed (Sherman-Morrison).
    own, white = held_out @ errors.transform, sound @ errors.transform
    removal = np.sum(own * white, axis=1) ** 2 / (runs - np.sum(own**2, axis=1)).clip(1e-3)
    joint = (residuals @ errors.transform) ** 2 / (1 - share + scale[:, None] * share)
    tests = [(joint.sum(axis=1), np.sum(white**2, axis=1) + removal)]
    # Rare jumps give that test a long tail, behind which a misfit of smooth outputs could hide.
    if (smooth := share < SMOOTH_SHARE).any():
        tests.append((joint[:, smooth].sum(axis=1), np.sum(white[:, smooth] ** 2, axis=1)))

    # Output by output, which also sees what a reduction left out.
    scatter, noise = np.mean(errors.held_out**2, axis=0), observed.noise.variances
    floor = (1e-12 * observed.values) ** 2 + 1e-100
    scores = residuals / np.sqrt(noise + scale[:, None] * scatter + floor)
    null = sound**2 / (noise + (runs * scatter - held_out**2).clip(0) / (runs - 1) + floor)
    tests += [(fold(scores**2, axis=1), fold(null, axis=1)) for fold in (np.sum, np.max)]

    misfit, threshold = max(
        ((float(np.median(seen)), _threshold(null, certainty)) for seen, null in tests),
        key=lambda test: test[0] / test[1],
    )
    seen, null = tests[0]
    freedom = max(runs - float(share.sum()), 1)
    allowed = len(share) * runs / freedom * fdtri(len(share), certainty, LEVEL)
    failed = misfit > threshold
    is_doubtful = not failed and bool(
        np.median(seen) > max(allowed, np.quantile(null, FREAK_LEVEL))
    )
    at_fault = outputs_at_fault(observed, residuals, scores) if failed or is_doubtful else []
    stated = noise > observed.floor
    inflation = np.sqrt(1 + scatter[stated] / noise[stated]).mean() if stated.any() else np.inf
    is_measured = bool(runs >= FEWEST_HELD_OUT or share.max() < SMOOTH_SHARE)
    return Fit(misfit, threshold, failed, is_doubtful, at_fault, float(inflation), is_measured)


def outputs_at_fault(observed: Observed, residuals: Floats, scores: Floats) -> list[dict[str, Any]]:
    """Outputs that are far off. Where they only fail together, those that are nearly the worst."""
    score, model = np.median(scores, axis=0), observed.values + np.median(residuals, axis=0)
    bar = min(AT_FAULT, 0.7 * np.abs(score).max())
    return [
        {
            "name": observed.names[i],
            "observed": float(observed.values[i]),
            "model": float(model[i]),
            "sds_off": float(score[i]),
        }
        for i in np.argsort(-np.abs(score))[:MOST_AT_FAULT]
        if abs(score[i]) >= bar
    ]
