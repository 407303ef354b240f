"""Simulation-based calibration (Talts et al. 2018) and TARP (Lemos et al. 2023).

If truths are drawn from the prior and each posterior is right, a truth's rank among its draws is
uniform, and so its normal score is standard normal. A shift moves the scores' mean, and a wrong
width their spread.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads scipy.stats on first use
from numpy.typing import ArrayLike

from hpcal.arrays import Floats
from hpcal.errors import BadInput
from hpcal.seeds import Stage, generator

FEWEST_TRIALS = 50  # which show a shift of one sd, or a width off by two, 99 times in 100
FEWEST_DRAWS = 20
FALSE_ALARMS = 0.01  # over all the tests
LEVEL = 0.9
# Smaller faults pass, however many trials show them.
LEAST_SHIFT, LEAST_WIDTH, LEAST_GAP = 0.15, 1.1, 0.05
REFERENCES = 10  # TARP's points for each trial
_SHAPE = "of the wrong shape"
JOINT = "all together"


@dataclass(frozen=True)
class Ranks:
    """Each rank is the share of a trial's draws that lie below its truth."""

    names: list[str]
    marginal: Floats  # (trials, quantities)
    tarp: Floats  # (trials, references): by the distance to a random point
    radial: Floats  # (trials,): by the Mahalanobis distance from the draws' mean

    @staticmethod
    def of(names: list[str], truths: Floats, draws: list[Floats], seed: int) -> Ranks:
        """`truths` is (trials, quantities), and each trial's draws are (any, quantities)."""
        rows = [
            _ranks(truth, own, generator(seed, Stage.SCORES, number))
            for number, (truth, own) in enumerate(zip(truths, draws, strict=True))
        ]
        table = np.reshape(rows, (len(truths), len(names) + REFERENCES + 1))
        return Ranks(names, table[:, : len(names)], table[:, len(names) : -1], table[:, -1])


def _ranks(truth: Floats, draws: Floats, rng: np.random.Generator) -> Floats:
    """The truth is pooled with the draws, so that nothing tells it from them if they are right."""
    pooled = np.vstack([truth, draws])
    spread = pooled.std(axis=0)
    pooled = (pooled - pooled.mean(axis=0)) / np.where(spread > 0, spread, 1)
    references = 2 * rng.standard_normal((REFERENCES, len(truth)))
    distances = np.sum(pooled**2, axis=1, keepdims=True) - 2 * pooled @ references.T
    radii = np.sum(pooled * np.linalg.pinv(pooled, 1e-9).T, axis=1)
    values = np.c_[pooled, distances, radii].round(10)
    below, ties = np.sum(values < values[0], axis=0), np.sum(values == values[0], axis=0)
    return (below + ties * rng.random(len(below))) / len(pooled)


@dataclass(frozen=True)
class RankCheck:
    verdict: str  # "passed", "failed" or "not checked"
    ranks: Ranks
    # By quantity: the coverage of 90% intervals, the shift in sds, and the width against the right.
    table: dict[str, dict[str, float]]
    faults: dict[str, list[str]]  # the quantities that are "too narrow", say
    resolution: dict[str, float]  # the least shift and ratio of widths that are called faults

    @property
    def trials(self) -> int:
        return len(self.ranks.marginal)

    @property
    def is_overconfident(self) -> bool:
        return bool(self.faults.keys() - {"too wide"})

    def findings(self) -> list[str]:
        return [
            f"In {self.trials} trials the posterior is {fault}: {', '.join(names)}."
            for fault, names in self.faults.items()
        ]

    def to_dict(self) -> dict[str, Any]:
        figures = {"quantities": self.table, "faults": self.faults, "resolution": self.resolution}
        return {"verdict": self.verdict, "trials": self.trials} | figures


@dataclass(frozen=True)
class _Limits:
    level: float  # of one test
    errors: float  # of the mean
    spreads: tuple[float, float]

    @staticmethod
    def of(trials: int, quantities: int) -> _Limits:
        level = FALSE_ALARMS / (3 * quantities + 3)
        low, high = np.sqrt(
            scipy.stats.chi2.ppf([level / 2, 1 - level / 2], trials - 1) / (trials - 1)
        )
        errors = scipy.stats.t.isf(level / 2, trials - 1) / np.sqrt(trials)
        return _Limits(level, errors, (min(low, 1 / LEAST_WIDTH), max(high, LEAST_WIDTH)))

    def is_shifted(self, scores: Floats) -> bool:
        """Against their own spread where that is wide, so that a narrow posterior is not blamed."""
        spread = max(float(scores.std(ddof=1)), 1)
        return bool(abs(scores.mean()) > max(self.errors * spread, LEAST_SHIFT))

    def is_uneven(self, ranks: Floats) -> bool:
        test = scipy.stats.kstest(ranks, "uniform")
        return bool(test.pvalue < self.level and test.statistic > LEAST_GAP)

    def faults(self, ranks: Floats) -> list[str]:
        scores = scipy.stats.norm.ppf(ranks)
        found = ["shifted down" if scores.mean() > 0 else "shifted up"] * self.is_shifted(scores)
        found += ["too narrow"] * bool(scores.std(ddof=1) > self.spreads[1])
        # Truths beyond all the draws share one rank, which would pass for a small spread.
        found += ["too wide"] * bool(np.sqrt(np.mean(scores**2)) < self.spreads[0])
        return found or [_SHAPE] * self.is_uneven(ranks)

    def joint_faults(self, ranks: Ranks) -> list[str]:
        if self.is_shifted(scores := scipy.stats.norm.ppf(ranks.radial)):
            return ["too narrow" if scores.mean() > 0 else "too wide"]
        is_uneven = self.is_uneven(ranks.tarp[:, 0]) or self.is_uneven(ranks.radial)
        return [_SHAPE] * is_uneven


def judged(ranks: Ranks) -> RankCheck:
    trials, scores = len(ranks.marginal), scipy.stats.norm.ppf(ranks.marginal)
    table = {
        name: {
            "coverage": float(np.mean(np.abs(ranks.marginal[:, i] - 0.5) < LEVEL / 2)),
            "shift": float(-scores[:, i].mean()),
            "width": float(1 / scores[:, i].std(ddof=1)),
        }
        for i, name in enumerate(ranks.names if trials > 1 else [])
    }
    if trials < FEWEST_TRIALS:
        return RankCheck("not checked", ranks, table, {}, {})
    limits, faults = _Limits.of(trials, len(ranks.names)), dict[str, list[str]]()
    for name, own in zip(ranks.names, ranks.marginal.T, strict=True):
        for fault in limits.faults(own):
            faults.setdefault(fault, []).append(name)
    if faults.keys() - {"too wide", _SHAPE}:  # which says more
        faults.pop(_SHAPE, None)
    # Intervals that are each too wide may still miss the truth together.
    for fault in limits.joint_faults(ranks) if faults.keys() <= {"too wide"} else ():
        if not faults or fault == "too narrow":
            faults[fault] = [JOINT]
    resolution = {"shift": float(max(limits.errors, LEAST_SHIFT)), "width": 1 / limits.spreads[0]}
    return RankCheck("failed" if faults else "passed", ranks, table, faults, resolution)


def check_draws(truths: Mapping[str, ArrayLike], draws: Mapping[str, ArrayLike]) -> RankCheck:
    """Judge any sampler: by name, (trials,) truths from the prior and (trials, draws) answers."""
    try:
        true = np.stack([np.asarray(each, float) for each in truths.values()], axis=-1)
        drawn = np.stack([np.asarray(draws[name], float) for name in truths], axis=-1)
    except (KeyError, ValueError) as error:
        raise BadInput(f"each name needs truths and draws, of the same shapes: {error}") from None
    if not (true.ndim == 2 and drawn.ndim == 3 and len(true) == len(drawn)):
        raise BadInput("truths should be (trials,), and draws (trials, draws)")
    if drawn.shape[1] < FEWEST_DRAWS or not (np.isfinite(true).all() and np.isfinite(drawn).all()):
        raise BadInput(f"each trial needs {FEWEST_DRAWS} draws or more, and every number be finite")
    return judged(Ranks.of([*truths], true, [*drawn], 0))
