"""What eki, eks and uki share. They work in z, where the prior is standard normal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Problem, Runs
from hpcal.methods.kalman.ensembles import covering, white_draws
from hpcal.methods.kalman.ground import Ground
from hpcal.methods.kalman.linearisation import SPARE_RUNS, Linearisation
from hpcal.methods.linear import Cloud
from hpcal.methods.misfit import Fit
from hpcal.methods.stock import with_stand_ins

LEAST_HEADWAY = 0.5  # sds
USUAL_SHRINKAGE = 5.0  # of the variance in a step, along the best-determined direction
USUAL_STEPS = 8  # to reach the posterior, however many more are allowed
MOST_HALVINGS = 100
MOST_POOLED = 20_000  # runs
POOLED_WIDTH = 1.4  # of the ensemble's sd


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
    scatter: Floats | None = None  # the same, without a stated noise: (d,) variances

    def after(self, ensemble: Floats, gaussian: Cloud, step: float, move: float) -> State:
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
        return State(ensemble, Cloud.standard(parameters))
    axes = np.linalg.svd(ensemble, full_matrices=False).Vh[: size - 1].copy()
    return State(ensemble, Cloud(np.zeros(parameters), axes, axes.T))


def propose(problem: Problem, state: State) -> Floats | None:
    if state.converged or state.iteration >= problem.plan.iterations:
        return None
    theta = problem.prior.from_normal(state.ensemble)
    # The first runs only give a plane to set out by. Later ones must have the ensemble's moments.
    is_free = not (state.iteration or problem.plan.localisation or problem.plan.inflation)
    return with_stand_ins(problem, theta) if is_free else theta


def shrinkage(needed: float, steps_left: int) -> float:
    """The usual, or as much as it takes to shrink the variance `needed` times in the steps left."""
    return max(USUAL_SHRINKAGE, needed ** (1 / max(steps_left, 1)))


def distance(first: Cloud, second: Cloud) -> float:
    """The shift of the mean in the second's sds, or twice the log of a ratio of sds if greater."""
    ratios = np.linalg.svd(first.axes @ second.inverse, compute_uv=False)
    return float(max(second.distance(first.centre), 2 * np.abs(np.log(ratios)).max()))


def has_moved(before: State, after: State) -> bool:
    """Whether another step is worth its runs, where the ensemble only shows the way."""
    return distance(before.gaussian, after.gaussian) > LEAST_HEADWAY


def unchecked(fit: Fit) -> Fit:
    """Too small an ensemble is no evidence against the model."""
    return replace(fit, at_fault=[], failed=False, is_doubtful=False)


def is_flat(runs: Runs) -> bool:
    """They all lie on one plateau of the model."""
    return not np.ptp(runs.summary[runs.sound], axis=0).any()


def pooled(problem: Problem, gaussian: Cloud, batches: Sequence[Runs]) -> Runs:
    """The last batch, and those before it that lie as it does or are needed for a plane."""
    pool, rank, count = [batches[-1]], len(gaussian.axes), batches[-1].sound.sum()
    for index in reversed(range(len(batches) - 1)):
        if count >= MOST_POOLED and not is_flat(pool[0]):
            break
        white = gaussian.whiten(problem.prior.to_normal(batches[index].theta))
        widest = np.linalg.norm(white, 2) / (np.sqrt(len(white)) + np.sqrt(rank))
        is_apart = widest > POOLED_WIDTH or white.std() < 0.5 / POOLED_WIDTH
        if is_apart and count >= rank + SPARE_RUNS and not is_flat(Runs.joined(pool)):
            break
        pool.insert(0, batches[index])
        count += pool[0].sound.sum()
    return Runs.joined(pool)


@dataclass(frozen=True)
class View:
    """All that a step knows of the model."""

    linear: Linearisation
    ground: Ground

    @staticmethod
    def of(problem: Problem, gaussian: Cloud, batches: Sequence[Runs]) -> View:
        linear = Linearisation.of(problem, pooled(problem, gaussian, batches), gaussian)
        return View(linear, Ground.of(problem, batches, gaussian))

    @staticmethod
    def of_last(problem: Problem, gaussian: Cloud, batches: Sequence[Runs]) -> View:
        """The plane through the last batch alone. The earlier ones still tell where runs fail."""
        linear = Linearisation.of(problem, batches[-1], gaussian)
        return View(linear, Ground.of(problem, batches, gaussian))

    def members(self, gaussian: Cloud, rng: np.random.Generator) -> Floats:
        """A square-root update, then a random rotation: new points, with exactly these moments."""
        white = white_draws(self.linear.problem.plan.ensemble, len(gaussian.axes), rng)
        return self.ground.cleared(gaussian.colour(white), gaussian, rng)

    def longest_step(
        self, path: Callable[[float], Cloud], step: float, rng: np.random.Generator
    ) -> float:
        """`step`, halved until it ends where the plane can be trusted and the model runs."""
        for _ in range(MOST_HALVINGS):
            if self.linear.reaches((end := path(step)).centre) and self.ground.bears(end, rng):
                break
            step /= 2
        return step
