"""Whether an observation is unlike anything simulated, for the methods that have no emulator.

It is scored against most of the runs, and so are the other runs, with noise added. Five scores see
five ways to differ: all outputs together; any one output, given the others; the same among those
that only noise should move; any one output by itself; and a gap, as beside a curved surface.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtri

from hpcal.arrays import Floats, Integers, Mask
from hpcal.covariance import Covariance
from hpcal.methods import NOISE_FLOOR, Observed
from hpcal.methods.failures import ABSURD
from hpcal.methods.likelihood import MOST_COMPONENTS, ROUNDING
from hpcal.methods.misfit import AT_FAULT, FEWEST_HELD_OUT, MOST_AT_FAULT, Fit

FALSE_ALARMS = 3e-4
FALSE_ALARMS_AT_A_GAP = 1e-4  # its tail is longer than a few runs show
MOST_RUNS = 2000
MOST_VALUES = 4_000_000  # of all the runs together
FEWEST_NULL_DRAWS = 200
FOLDS = 5
RUNS_PER_COMPONENT = 3
LARGEST_FULL_NOISE = 2000  # outputs; beyond, the scores weigh each by its variance alone
NEIGHBOURS = 5
QUIET = 0.5  # the noise's share in the variance of an output, given all the others
LOWEST_THRESHOLD = 4.0


@dataclass(frozen=True)
class _Gaussian:
    """The noise, the runs' leading components, and what those leave of each output's variance."""

    whitening: Floats  # (d,) or (d, d), of all but the components
    axes: Floats  # (d, k), orthonormal after that
    explained: Floats  # (k,): the components' share of the variance along each

    @staticmethod
    def of(noise: Covariance, runs: Floats) -> _Gaussian:
        count, outputs = runs.shape
        rank = min(outputs, count // RUNS_PER_COMPONENT, MOST_COMPONENTS)
        if outputs < count:
            members = np.linalg.qr(runs @ np.linalg.eigh(runs.T @ runs)[1][:, -rank:]).Q
        else:
            members = np.linalg.eigh(runs @ runs.T)[1][:, -rank:]
        components = members.T @ runs
        rest = noise.plus(np.sum((runs - members @ components) ** 2, axis=0) / (count - rank))
        if rest.is_diagonal:
            whitening = rest.values**-0.5
        else:
            whitening = np.linalg.inv(np.linalg.cholesky(rest.values)).T
        axes, sizes, _ = np.linalg.svd(_times(components, whitening).T, full_matrices=False)
        return _Gaussian(whitening, axes, sizes**2 / (sizes**2 + count))

    def pulls(self, points: Floats) -> Floats:
        """The points times the precision matrix."""
        white = _times(points, self.whitening)
        return _times(white - (white @ self.axes * self.explained) @ self.axes.T, self.whitening.T)

    @cached_property
    def precisions(self) -> Floats:
        """Of each output, given all the others."""
        alone = np.sum(self.whitening.reshape(len(self.axes), -1) ** 2, axis=1)
        shared = _times(self.axes.T, self.whitening.T).T ** 2 @ self.explained
        return np.maximum(alone - shared, 1e-15 * alone)

    def faults(self, point: Floats, bar: float) -> tuple[Integers, Floats, Floats]:
        """Outputs without which the others agree, their offsets from what those imply, and sds."""
        left = pulls = self.pulls(point[None])[0]
        chosen: list[int] = []
        while len(chosen) < min(MOST_AT_FAULT, len(point)):
            scores = left**2 / self.precisions
            scores[chosen] = -1
            if chosen and scores.max() < bar:
                break
            chosen.append(int(scores.argmax()))
            rows = self.pulls(np.equal.outer(chosen, np.arange(len(point))).astype(float))
            units = np.outer(*[self.precisions[chosen] ** -0.5] * 2)
            covariance = np.linalg.pinv(rows[:, chosen] * units) * units
            offsets = covariance @ pulls[chosen]
            left = pulls - offsets @ rows
        return np.array(chosen), offsets, np.sqrt(np.abs(covariance.diagonal()))


def _times(rows: Floats, matrix: Floats) -> Floats:
    return rows * matrix if matrix.ndim == 1 else rows @ matrix


def _squared_distances(points: Floats, runs: Floats) -> Floats:
    squares = points @ (-2 * runs.T)
    squares += np.sum(runs**2, axis=1)
    squares += np.sum(points**2, axis=1)[:, None]
    return squares


@dataclass(frozen=True)
class _Reference:
    """Runs to score against, with each output in units of its sd, noise included."""

    centre: Floats
    scale: Floats
    runs: Floats
    noise: Floats  # (d,) variances
    gaussian: _Gaussian

    @staticmethod
    def of(noise: Covariance, summaries: Floats) -> _Reference:
        centre = summaries.mean(axis=0)
        rounding = (ROUNDING * centre) ** 2 + 1e-100
        scale = np.sqrt(summaries.var(axis=0) + noise.variances + rounding)
        if noise.is_diagonal or len(centre) > LARGEST_FULL_NOISE:
            noise = Covariance(noise.variances / scale**2)
        else:
            noise = Covariance(noise.values / np.outer(scale, scale))
        noise, runs = noise.plus(NOISE_FLOOR**2 + rounding / scale**2), (summaries - centre) / scale
        return _Reference(centre, scale, runs, noise.variances, _Gaussian.of(noise, runs))

    def standardised(self, summaries: Floats) -> Floats:
        return ((summaries - self.centre) / self.scale).clip(-1e100, 1e100)

    def gaps(self, points: Floats) -> tuple[Floats, Integers, Floats]:
        """The nearest run's squared distance, its index, and the squared spacing around it."""
        squares = _squared_distances(points, self.runs)
        nearest = squares.argmin(axis=1)
        around = _squared_distances(self.runs[nearest], self.runs)
        neighbours = min(NEIGHBOURS, len(self.runs) - 1)
        around.partition(neighbours, axis=1)
        return squares.min(axis=1), nearest, around[:, neighbours].clip(0) + self.noise.sum()

    def scores(self, points: Floats) -> Floats:
        """(m, 5), each a square."""
        pulls, precisions = self.gaussian.pulls(points), self.gaussian.precisions
        singly, (gap, _, spacing) = pulls**2 / precisions, self.gaps(points)
        quiet = singly[:, self.noise * precisions > QUIET].max(axis=1, initial=0)
        together, alone = np.sum(points * pulls, axis=1), np.max(points**2, axis=1)
        return np.stack([together, singly.max(axis=1), quiet, alone, gap / spacing], axis=1)

    def faults_beside(self, point: Floats) -> tuple[Integers, Floats, Floats]:
        """As `_Gaussian.faults`, against the nearest run."""
        _, (nearest,), (spacing,) = self.gaps(point[None])
        offsets = point - self.runs[nearest]
        sds = np.sqrt(self.noise + (spacing - self.noise.sum()).clip(0) / len(point))
        sizes = np.abs(offsets / sds)
        chosen = np.argsort(-sizes)[:MOST_AT_FAULT]
        chosen = chosen[sizes[chosen] >= min(AT_FAULT, sizes.max())]
        return chosen, offsets[chosen], sds[chosen]


def _threshold(null: Floats, independent: int, rate: float = FALSE_ALARMS) -> float:
    """The scores' tail goes on as a power law (Hill 1975), allowing for the error in the power."""
    in_tail = round(max(math.sqrt(independent), min(independent / 3, 12)))
    edge, *tail = np.sort(np.log(null.clip(1)))[-in_tail * (len(null) // independent) - 1 :]
    reach = in_tail * (((in_tail + 1) / (independent + 1) / rate) ** (1 / in_tail) - 1)
    beyond = math.exp(min(edge + reach * (np.mean(tail) - edge), 500))
    return max(beyond, float(np.quantile(null, 1 - rate)), LOWEST_THRESHOLD)


def _thresholds(null: Floats, runs: int, outputs: int) -> Floats:
    together, singly, quiet, alone, gap = null.T
    # At a prior's bound the noise alone opens a gap, which few of the left-out runs show.
    by_noise = chdtri(outputs, FALSE_ALARMS) / outputs
    return np.array(
        [
            _threshold(together, runs),
            _threshold(singly, runs),
            _threshold(quiet, len(quiet)),  # here each draw of the noise is new evidence
            _threshold(alone, runs),
            max(_threshold(gap, runs, FALSE_ALARMS_AT_A_GAP), by_noise),
        ]
    )


def most_runs(outputs: int) -> int:
    return min(MOST_RUNS, max(MOST_VALUES // outputs, FEWEST_NULL_DRAWS))


@dataclass(frozen=True)
class Novelty:
    """Made once from the runs, it judges any number of observations that have this noise."""

    reference: _Reference | None  # None if the runs are too few to judge by
    thresholds: Floats  # (5,)
    usual: Floats  # (2, d): the bounds beyond which a run is a freak
    freaks: int
    runs: int

    @staticmethod
    def of(noise: Covariance, summaries: Floats, rng: np.random.Generator) -> Novelty:
        """`summaries` is (n, d): of sound runs, without the noise."""
        most = most_runs(summaries.shape[1])
        summaries = summaries[rng.permutation(len(summaries))[:most]].astype(float, copy=False)
        middle = np.median(summaries, axis=0)
        spread = np.quantile(np.abs(summaries - middle), 0.9, axis=0)
        reach = np.where(spread > 0, ABSURD * (spread + np.sqrt(noise.variances)), np.inf)
        usual = np.array([middle - reach, middle + reach])
        is_freak = _is_outside(usual, summaries)
        summaries, freaks = summaries[~is_freak], int(is_freak.sum())
        if (runs := len(summaries)) < 2 * FOLDS:
            return Novelty(None, np.full(5, LOWEST_THRESHOLD), usual, freaks, runs)
        null = []
        for fold in range(FOLDS):
            is_left_out = np.arange(runs) % FOLDS == fold
            reference = _Reference.of(noise, summaries[~is_left_out])
            noisy = summaries[is_left_out].repeat(math.ceil(FEWEST_NULL_DRAWS / runs), axis=0)
            noisy += noise.draw(rng, len(noisy))
            null.append(reference.scores(reference.standardised(noisy)))
        thresholds = _thresholds(np.concatenate(null), runs, summaries.shape[1])
        return Novelty(reference, thresholds, usual, freaks, runs)

    def check(self, observed: Observed) -> Fit:
        inflation = 1.0 if np.any(observed.noise.variances > observed.floor) else np.inf
        if not self.reference:
            return Fit(0.0, LOWEST_THRESHOLD, False, False, [], inflation, is_measured=False)
        scores = self.reference.scores(self.reference.standardised(observed.values[None]))[0]
        is_beyond, worst = scores > self.thresholds, np.argmax(scores / self.thresholds)
        is_novel = bool(is_beyond.any())
        is_like_freaks = self.freaks > 1 and bool(_is_outside(self.usual, observed.values))
        return Fit(
            float(scores[worst]),
            float(self.thresholds[worst]),
            is_novel and not is_like_freaks,
            is_novel and is_like_freaks,
            self._at_fault(observed, is_beyond) if is_novel else [],
            inflation,
            self.runs >= FEWEST_HELD_OUT,
        )

    def _at_fault(self, observed: Observed, is_beyond: Mask) -> list[dict[str, Any]]:
        reference = self.reference
        assert reference
        point = reference.standardised(observed.values)
        if is_beyond[1:3].any():
            bar = float(self.thresholds[1:3][is_beyond[1:3]].min())
            outputs, offsets, sds = reference.gaussian.faults(point, bar)
        else:
            outputs, offsets, sds = reference.faults_beside(point)
        faults = [
            {
                "name": observed.names[i],
                "observed": float(observed.values[i]),
                "model": float(observed.values[i] - offset * reference.scale[i]),
                "sds_off": float(-offset / sd),
            }
            for i, offset, sd in zip(outputs, offsets, sds, strict=True)
        ]
        return sorted(faults, key=lambda fault: -abs(fault["sds_off"]))


def _is_outside(bounds: Floats, summaries: Floats) -> Any:
    return np.any((summaries < bounds[0]) | (summaries > bounds[1]), axis=-1)
