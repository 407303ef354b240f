"""What the Kalman methods see of the model: a plane, about which the runs scatter like noise."""

from dataclasses import dataclass

import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import NoResult
from hpcal.methods import Problem, Runs
from hpcal.methods.failures import usable
from hpcal.methods.likelihood import RUNS_PER_OUTPUT, Errors, estimate_errors
from hpcal.methods.linear import Cloud, Plane, fit_plane
from hpcal.methods.misfit import Fit, check_fit

SPARE_RUNS = 4  # beyond the parameters: the scatter is measured on them
FARTHEST_TOWARD_BOUND = 5.0  # in z; farther out, members can no longer be told apart
RESOLUTION = 1e-11  # in z
SAFE_REACH = 3.0  # in sds of the runs
LONGEST_LEAP = 10.0  # in z
MOST_UNEXPLAINED = 0.25  # of the outputs' variance under the prior
LEAST_INFORMATION = 0.05  # of the prior's precision
MOST_RUNS_FOR_CURVATURE = 2000


@dataclass(frozen=True)
class Linearisation:
    """In z, the residual in units of its error is `level + cloud.whiten(z) @ slope`."""

    problem: Problem
    cloud: Cloud
    white: Floats  # (n, r): the usable runs
    plane: Plane
    errors: Errors
    level: Floats  # (k,)
    slope: Floats  # (r, k)

    @staticmethod
    def of(problem: Problem, runs: Runs, around: Cloud) -> Linearisation:
        """Within the directions that `around` has."""
        observed, runs = problem.observed, runs[usable(runs, problem.observed)]
        inner = Cloud.of(points := around.whiten(problem.prior.to_normal(runs.theta)))
        if not len(inner.axes):
            raise NoResult("the ensemble has shrunk to a point: use more members")
        white, cloud = inner.whiten(points), nested(inner, around)
        plane = fit_plane(white, runs.summary - observed.values)
        noise = observed.noise.plus(_unseen_error(cloud, plane))
        errors = estimate_errors(runs.summary, plane.held_out, noise, len(around.axes))

        # Weights that are fitted to the runs' own scatter do worse on the observations.
        trust = max(1 - float(errors.share.sum()) / len(white), 0.5)
        transform = errors.transform / np.sqrt(1 - errors.share + errors.share / trust**2)
        scatter = np.sum((plane.held_out @ transform) ** 2, axis=1) / trust
        slope = _without_chance(plane.slope @ transform, white, scatter)
        return Linearisation(problem, cloud, white, plane, errors, plane.level @ transform, slope)

    @property
    def is_measured(self) -> bool:
        return len(self.white) >= len(self.slope) + SPARE_RUNS

    def posterior(self, prior: Cloud, power: float = 1.0) -> Cloud:
        """The Gaussian `prior` times that power of the plane's likelihood."""
        slope = prior.axes @ self.cloud.inverse @ self.slope * np.sqrt(power)
        level = (self.level + self.cloud.whiten(prior.centre) @ self.slope) * np.sqrt(power)
        offset = np.r_[np.zeros(len(slope)), level]
        return self._bounded(
            nested(_least_squares(np.c_[np.eye(len(slope)), slope], offset), prior)
        )

    def target(self, current: Cloud, power: float = 1.0) -> Cloud:
        """The plane's posterior under the true prior. Across the runs' span it is `current`."""
        span = np.linalg.qr((self.cloud.axes @ current.inverse).T).Q
        within, root = span @ span.T, np.sqrt(power)
        slope = np.c_[current.axes, current.axes @ self.cloud.inverse @ self.slope * root]
        slope = np.c_[within @ slope, np.eye(len(within)) - within]
        offset = np.r_[self.cloud.centre, self.level * root, np.zeros(len(within))]
        base = Cloud(self.cloud.centre, current.axes, current.inverse)
        return self._bounded(nested(_least_squares(slope, offset), base))

    def _bounded(self, gaussian: Cloud) -> Cloud:
        limit = np.where(np.isfinite(self.problem.prior.bounds), FARTHEST_TOWARD_BOUND, np.inf)
        return Cloud(gaussian.centre.clip(-limit[0], limit[1]), gaussian.axes, gaussian.inverse)

    def reaches(self, point: Floats) -> bool:
        """Were the scatter curvature, it would still be small there against the plane's rise."""
        if np.abs(point - self.cloud.centre).max() > max(LONGEST_LEAP, *np.abs(self.cloud.centre)):
            return False
        move = self.cloud.whiten(point)
        distance = np.linalg.norm(move)
        bend = distance**2 * np.sqrt(self.errors.share.sum())
        return bool(distance <= SAFE_REACH or bend <= np.linalg.norm(move @ self.slope))

    def curvature(self) -> float | None:
        """The greatest share of any error's variance that a parabola explains, if runs allow."""
        white = self.white[:MOST_RUNS_FOR_CURVATURE]
        first, second = np.triu_indices(white.shape[1])
        if (spare := len(white) - len(first) - white.shape[1] - 1) < max(len(white) / 4, 2):
            return None
        linear = np.c_[np.ones(len(white)), white]
        terms = np.linalg.qr(np.c_[linear, white[:, first] * white[:, second]]).Q
        errors = self.plane.residuals[: len(white)] @ self.errors.transform
        parts = terms.T @ errors
        bent, rest = parts[linear.shape[1] :], errors - terms @ parts
        explained = bent.T @ bent - rest.T @ rest * len(first) / spare
        # Γ and the scatter that is left, since Γ + S overstates the error on the runs themselves.
        total = np.diag(1 - self.errors.share + 1e-9) + errors.T @ errors / len(white)
        return float(np.linalg.eigvals(np.linalg.solve(total, explained / len(white))).real.max())

    def explains_little(self, first: Runs) -> bool:
        """The scatter is still much of all that the outputs vary in `first`, the prior's batch."""
        observed = self.problem.observed
        stated = observed.noise.variances > observed.floor
        weights = 1 / observed.noise.variances[stated]
        overall = first.summary[usable(first, observed)].var(axis=0)[stated] @ weights
        return bool(self.plane.residuals.var(axis=0)[stated] @ weights > MOST_UNEXPLAINED * overall)

    def noise_trend(self) -> float:
        """How much the scatter's log variance changes over one sd of the runs, beyond chance."""
        sizes = np.log(np.sum((self.plane.held_out @ self.errors.transform) ** 2, axis=1) + 1e-100)
        trend = fit_plane(self.white, sizes[:, None])
        chance = len(trend.slope) * trend.residuals.var() / len(sizes)
        return float(np.sqrt(np.maximum(np.sum(trend.slope**2) - 3 * chance, 0)))

    def warnings(self) -> list[str]:
        is_level = np.sum((self.cloud.inverse @ self.slope) ** 2) < LEAST_INFORMATION
        return ["Against their noise, the outputs show no trend with any parameter."] * int(
            is_level
        )

    def residuals(self, points: Floats) -> Floats:
        """The plane less the observations, in their own units."""
        return self.plane.level + self.cloud.whiten(points) @ self.plane.slope

    def check_fit(self, points: Floats, rng: np.random.Generator) -> Fit:
        residuals, scale = self.residuals(points), np.ones(len(points))
        return check_fit(self.problem.observed, self.errors, residuals, scale, rng)


def nested(inner: Cloud, outer: Cloud) -> Cloud:
    """`inner` is given in the whitened coordinates of `outer`."""
    return Cloud(outer.colour(inner.centre), inner.axes @ outer.axes, outer.inverse @ inner.inverse)


def _least_squares(slope: Floats, offset: Floats) -> Cloud:
    """The Gaussian exp(-|offset + x @ slope|²/2), without its precision, which can span 1e16."""
    left, sizes, right = np.linalg.svd(slope, full_matrices=False)
    axes = (left / sizes).T
    return Cloud(-(right @ offset) @ axes, axes, left * sizes)


def _unseen_error(cloud: Cloud, plane: Plane) -> Floats:
    """Variances for what S lacks: the rounding of z, and directions that few runs leave empty."""
    (runs, outputs), rank = plane.residuals.shape, len(plane.slope)
    rounding = RESOLUTION**2 * np.sum((cloud.inverse @ plane.slope) ** 2, axis=0)
    weighted = outputs if RUNS_PER_OUTPUT * outputs <= runs else min(rank, outputs)
    lacking = max(1 - (runs - rank - 1) / (weighted + SPARE_RUNS), 0)
    return rounding + lacking * np.mean(plane.held_out**2, axis=0)


def _without_chance(slope: Floats, white: Floats, scatter: Floats) -> Floats:
    """A Wiener filter. Scatter alone tilts the plane, and that would pass for information."""
    chance = (white.T * scatter) @ white / (len(white) - 1) ** 2
    sizes, axes = np.linalg.eigh(chance)
    root = axes * np.sqrt(sizes.clip(1e-12 * sizes[-1] + 1e-100))
    left, signal, right = np.linalg.svd(np.linalg.solve(root, slope), full_matrices=False)
    return root @ (left * (signal - 1 / signal.clip(1)).clip(0)) @ right
