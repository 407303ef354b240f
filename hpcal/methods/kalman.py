"""What eki, eks and uki share. They work in z, where the prior is standard normal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods import Problem, Runs
from hpcal.methods.ensembles import covering
from hpcal.methods.failures import failing_region
from hpcal.methods.linear import Cloud
from hpcal.methods.linearisation import Linearisation
from hpcal.methods.misfit import Fit

USUAL_SHRINKAGE = 5.0  # of the variance in a step, along the best-determined direction
MOST_HALVINGS = 100
MOST_POOLED = 20_000  # runs
POOLED_WIDTH = 1.4  # of the ensemble's sd
TRIAL_DRAWS = 2000
LEAST_SOUND = 0.02  # of a Gaussian, outside the region where runs fail
NEIGHBOURS = 3

Region = Callable[[Floats], Mask]


@dataclass(frozen=True)
class Secants:
    """The change in the outputs along unit vectors of z, the newest first."""

    directions: Floats  # (m, p)
    responses: Floats  # (m, d)


@dataclass(frozen=True)
class State:
    ensemble: Floats  # (J, p): the next batch
    gaussian: Cloud  # that the ensemble stands for
    iteration: int = 0
    converged: bool = False
    steps: Floats = field(default_factory=lambda: np.empty(0))  # the size of each so far
    moves: Floats = field(default_factory=lambda: np.empty(0))  # how far each had to go, in sds
    absorbed: Floats | None = None  # eki: (p, p), a root of the precision that its steps took in
    secants: Secants | None = None  # eki, with localisation or inflation

    def after(self, ensemble: Floats, gaussian: Cloud, step: float, move: float) -> "State":
        return replace(
            self,
            ensemble=ensemble,
            gaussian=gaussian,
            iteration=self.iteration + 1,
            steps=np.r_[self.steps, step],
            moves=np.r_[self.moves, move],
        )

    def diagnostics(self) -> dict[str, object]:
        return {
            "step_sizes": self.steps.tolist(),
            "iterations": self.iteration,
            "converged": self.converged,
        }


def start(problem: Problem, rng: np.random.Generator) -> State:
    size, parameters = problem.plan.ensemble, len(problem.prior)
    ensemble = covering(size, parameters, rng)
    if size > parameters:
        return State(ensemble, standard_normal(parameters))
    axes = np.linalg.svd(ensemble, full_matrices=False).Vh[: size - 1].copy()
    return State(ensemble, Cloud(np.zeros(parameters), axes, axes.T))


def propose(problem: Problem, state: State) -> Floats | None:
    if state.converged or state.iteration >= problem.plan.iterations:
        return None
    return problem.prior.from_normal(state.ensemble)


def standard_normal(dimensions: int) -> Cloud:
    return Cloud(np.zeros(dimensions), np.eye(dimensions), np.eye(dimensions))


def shrinkage(needed: float, steps_left: int) -> float:
    """The usual, or as much as it takes to shrink the variance `needed` times in the steps left."""
    return max(USUAL_SHRINKAGE, needed ** (1 / max(steps_left, 1)))


def distance(first: Cloud, second: Cloud) -> float:
    """The shift of the mean in the second's sds, or twice the log of a ratio of sds if greater."""
    ratios = np.linalg.svd(first.axes @ second.inverse, compute_uv=False)
    return float(max(second.distance(first.centre), 2 * np.abs(np.log(ratios)).max()))


def unchecked(fit: Fit) -> Fit:
    """Too small an ensemble is no evidence against the model."""
    return replace(fit, at_fault=[], failed=False, is_doubtful=False)


def pooled(problem: Problem, gaussian: Cloud, batches: Sequence[Runs]) -> Runs:
    """The last batch, and those before it that lie as it does or are needed to span it."""
    pool, rank = [batches[-1]], len(gaussian.axes)
    for index in reversed(range(len(batches) - 1)):
        if (count := sum(int(runs.sound.sum()) for runs in pool)) >= MOST_POOLED:
            break
        white = gaussian.whiten(problem.prior.to_normal(batches[index].theta))
        widest = np.linalg.norm(white, 2) / (np.sqrt(len(white)) + np.sqrt(rank))
        if count > rank and (widest > POOLED_WIDTH or white.std() < 0.5 / POOLED_WIDTH):
            break
        pool.insert(0, batches[index])
    return Runs.joined(pool)


@dataclass(frozen=True)
class Ground:
    """Where runs have failed, and so where the next ensemble may go."""

    points: Floats
    sound: Mask
    focus: Cloud
    region: Region | None

    @staticmethod
    def of(problem: Problem, batches: Sequence[Runs], focus: Cloud) -> "Ground":
        runs = Runs.joined(batches[-max(MOST_POOLED // problem.plan.ensemble, 1) :])
        points, sound = problem.prior.to_normal(runs.theta), runs.sound
        return Ground(points, sound, focus, failing_region(points, sound, focus))

    def bears(self, gaussian: Cloud, rng: np.random.Generator) -> bool:
        if self.region:
            return len(self.draws(gaussian, TRIAL_DRAWS, rng)) >= LEAST_SOUND * TRIAL_DRAWS
        # The runs may yet be too few to prove a region, and a batch that mostly fails ends the job.
        apart = np.linalg.norm((self.points - gaussian.centre) @ self.focus.inverse, axis=1)
        return bool(self.sound[np.argsort(apart)[:NEIGHBOURS]].any())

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


@dataclass(frozen=True)
class View:
    """All that a step knows of the model."""

    linear: Linearisation
    ground: Ground

    @staticmethod
    def of(problem: Problem, gaussian: Cloud, batches: Sequence[Runs]) -> "View":
        linear = Linearisation.of(problem, pooled(problem, gaussian, batches), gaussian)
        return View(linear, Ground.of(problem, batches, gaussian))

    def longest_step(
        self, path: Callable[[float], Cloud], step: float, rng: np.random.Generator
    ) -> float:
        """`step`, halved until it ends where the plane can be trusted and the model runs."""
        for _ in range(MOST_HALVINGS):
            if self.linear.reaches((end := path(step)).centre) and self.ground.bears(end, rng):
                break
            step /= 2
        return step
