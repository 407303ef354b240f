"""A linear Gaussian model of targets given inputs, in float64."""

from dataclasses import dataclass

import numpy as np

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.methods.linear import Cloud

RIDGES = np.r_[0, np.logspace(-6, 3, 19)]  # as a noise variance on each input
MOST_SPENT = 0.6  # degrees of freedom for each run


@dataclass(frozen=True)
class Regression:
    """targets = inputs @ slope + a residual, which is about `residual`'s Gaussian."""

    slope: Floats
    residual: Cloud

    @staticmethod
    def of(
        inputs: Floats, targets: Floats, input_noise: Covariance, target_noise: Covariance
    ) -> Regression:
        """The noise counts in closed form, and leave-one-out errors choose the ridge."""
        count, (x, y) = len(inputs), (a - a.mean(axis=0) for a in (inputs, targets))
        noise = input_noise.root_matrix()
        left, sizes, right = np.linalg.svd(np.r_[x, np.sqrt(count) * noise], full_matrices=False)
        left, sizes = left[:count], sizes.clip(1e-12 * sizes[0])
        along, squares = left.T @ y, left**2

        def fitted(kept: Floats) -> tuple[Floats, Floats]:
            slope = right.T @ (along * (kept / sizes)[:, None])
            unexplained = (1 - 1 / count - squares @ kept).clip(1e-3)
            errors = (y - x @ slope) / unexplained[:, None] / np.sqrt(count)
            parts = [errors, noise @ slope, target_noise.root_matrix(), 1e-13 * np.diag(y.std(0))]
            return slope, np.ascontiguousarray(np.linalg.qr(np.concatenate(parts), mode="r"))

        shares = sizes**2 / (sizes**2 + count * RIDGES[:, None])  # that each ridge keeps
        # A fit that passes through all its runs leaves nothing by which to judge it.
        spent = shares @ squares.sum(axis=0)
        shares = shares[spent <= max(MOST_SPENT * count, spent[-1])]
        slope, axes = min(map(fitted, shares), key=lambda fit: np.linalg.slogdet(fit[1])[1])
        centre = targets.mean(axis=0) - inputs.mean(axis=0) @ slope
        return Regression(slope, Cloud(centre, axes, np.linalg.inv(axes)))

    def under_standard_normal(self, proposal: Cloud) -> Regression:
        """Had the targets been standard normal, and not spread as `proposal`."""
        centre, axes, inverse = self.residual.centre, self.residual.axes, self.residual.inverse
        # Where the residual is white. The observations cannot take precision away.
        relative = axes @ proposal.inverse
        sizes, turn = np.linalg.eigh(relative @ relative.T)
        removed = turn * sizes.clip(max=1) @ turn.T
        covariance = np.linalg.inv(np.eye(len(axes)) - removed + axes @ axes.T)
        pull = (centre - proposal.centre) @ inverse @ removed - centre @ axes.T
        root = np.linalg.cholesky(covariance).T @ axes
        return Regression(
            self.slope @ inverse @ covariance @ axes,
            Cloud(centre + pull @ covariance @ axes, root, np.linalg.inv(root)),
        )

    def whiten(self, targets: Floats, inputs: Floats) -> Floats:
        return self.residual.whiten(targets - inputs @ self.slope)

    def colour(self, white: Floats, inputs: Floats) -> Floats:
        return self.residual.colour(white) + inputs @ self.slope
