"""The least-squares plane through runs: EKI's view of the model, and the emulator's trend."""

from dataclasses import dataclass

import numpy as np

from hpcal.arrays import Floats


@dataclass(frozen=True)
class Cloud:
    """The mean and the principal axes of points, within the r directions that they span."""

    centre: Floats  # (p,)
    axes: Floats  # (r, p): a point is centre + white @ axes
    inverse: Floats  # (p, r)

    @staticmethod
    def of(points: Floats) -> Cloud:
        centre, sd = points.mean(axis=0), points.std(axis=0)
        sd = np.where(sd > 0, sd, 1)
        _, sizes, directions = np.linalg.svd((points - centre) / sd, full_matrices=False)
        spanned = sizes > 1e-12 * sizes[0]
        spanned[len(points) - 1 :] = False
        sizes, directions = sizes[spanned] / np.sqrt(len(points) - 1), directions[spanned]
        return Cloud(centre, sizes[:, None] * directions * sd, (directions / sd).T / sizes)

    def upright(self) -> Cloud:
        """With the axes turned to lie as close as can be to the parameters' own."""
        if len(self.axes) < len(self.centre):
            return self
        left, _, right = np.linalg.svd(self.axes / np.linalg.norm(self.axes, axis=0))
        return Cloud(self.centre, (left @ right).T @ self.axes, self.inverse @ left @ right)

    def whiten(self, points: Floats) -> Floats:
        return (points - self.centre) @ self.inverse

    def colour(self, white: Floats) -> Floats:
        return self.centre + white @ self.axes

    @staticmethod
    def standard(dimensions: int) -> Cloud:
        return Cloud(np.zeros(dimensions), np.eye(dimensions), np.eye(dimensions))

    def distance(self, points: Floats) -> Floats:
        return np.linalg.norm(self.whiten(points), axis=-1)


@dataclass(frozen=True)
class Plane:
    level: Floats  # (d,)
    slope: Floats  # (r, d)
    residuals: Floats  # (n, d)
    held_out: Floats  # (n, d): each run's error had it been left out of the fit


def fit_plane(white: Floats, outputs: Floats) -> Plane:
    """`white` is the runs' (n, r) inputs, whitened by their own Cloud."""
    count, level = len(white), outputs.mean(axis=0)
    slope = white.T @ (outputs - level) / (count - 1)
    residuals = outputs - level - white @ slope
    unexplained = (1 - leverage(white, count)).clip(1e-3)
    return Plane(level, slope, residuals, residuals / unexplained[:, None])


def leverage(white: Floats, runs: int) -> Floats:
    """The variance of a plane through so many runs, against that of one run."""
    return 1 / runs + np.sum(white**2, axis=1) / (runs - 1)
