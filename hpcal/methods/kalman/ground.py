"""Keeping a Kalman method's ensemble, and its answer, out of a region where the model fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods import Problem, Runs
from hpcal.methods.failures import failing_region
from hpcal.methods.linear import Cloud

LATEST_RUNS = 20_000
TRIAL_DRAWS = 2000
LEAST_SOUND = 0.02  # of a Gaussian, outside the region where runs fail
NEIGHBOURS = 3
UNLIKELY = 0.003  # that all the runs near a point fail by chance

type Region = Callable[[Floats], Mask]


@dataclass(frozen=True)
class Ground:
    """Where runs have failed, and so where the next ensemble may go."""

    points: Floats
    sound: Mask
    focus: Cloud
    region: Region | None

    @staticmethod
    def of(problem: Problem, batches: Sequence[Runs], focus: Cloud) -> Ground:
        runs = Runs.joined(batches[-max(LATEST_RUNS // problem.plan.ensemble, 1) :])
        points, sound = problem.prior.to_normal(runs.theta), runs.sound
        return Ground(points, sound, focus, failing_region(points, sound, focus))

    def nearest_sound(self, gaussian: Cloud) -> Floats:
        """Its centre, or if runs fail there, the likeliest run that did not."""
        is_lost = self.region(gaussian.centre) if self.region else self._fails_near(gaussian.centre)
        points = self.points[self.sound]
        return points[gaussian.distance(points).argmin()] if is_lost else gaussian.centre

    def _fails_near(self, point: Floats) -> bool:
        """For as long as the runs are too few to prove a region."""
        apart = np.linalg.norm((self.points - point) @ self.focus.inverse, axis=1)
        chance = 1 - self.sound.mean()
        count = max(NEIGHBOURS, np.log(UNLIKELY) / np.log(max(chance, UNLIKELY)))
        return not self.sound[np.argsort(apart)[: round(count)]].any()

    def bears(self, gaussian: Cloud, rng: np.random.Generator) -> bool:
        """Whether an ensemble can be placed there: a batch that mostly fails ends the job."""
        if self.region:
            return len(self.draws(gaussian, TRIAL_DRAWS, rng)) >= LEAST_SOUND * TRIAL_DRAWS
        return not self._fails_near(gaussian.centre)

    def draws(self, gaussian: Cloud, tries: int, rng: np.random.Generator) -> Floats:
        points = gaussian.colour(rng.standard_normal((tries, len(gaussian.axes))))
        return points[~self.region(points)] if self.region else points

    def cleared(self, points: Floats, gaussian: Cloud, rng: np.random.Generator) -> Floats:
        """Those in the region where runs fail are drawn again, as far as that succeeds."""
        points = points.copy()
        lost = np.flatnonzero(self.region(points)) if self.region else np.empty(0, int)
        for _ in range(round(2 / LEAST_SOUND)):
            if not len(lost):
                break
            found = self.draws(gaussian, max(len(lost), TRIAL_DRAWS), rng)[: len(lost)]
            points[lost[: len(found)]], lost = found, lost[len(found) :]
        return points
