"""How the size of a model's scatter changes with its parameters."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from hpcal.arrays import Floats
from hpcal.methods.linear import fit_plane

SIGNIFICANCE = 1e-3
# A sd of the log variance over the runs. A weaker trend changes a sound posterior little, but
# draws one that cannot fit toward wherever the scatter is widest.
SMALLEST_TREND = 0.5


@dataclass(frozen=True)
class ScatterTrend:
    """A factor on the scatter's variance, whose logarithm is linear in the whitened inputs."""

    level: float
    slope: Floats | float
    limits: tuple[float, float]  # it goes no further than it was seen to

    def __call__(self, white: Floats) -> Floats:
        return np.exp(self.level + np.sum(white * self.slope, axis=-1).clip(*self.limits))


EVEN = ScatterTrend(0, 0, (0, 0))


def fit_scatter(white: Floats, squared_errors: Floats) -> ScatterTrend:
    """From (n, r) inputs and the (n,) sizes of their errors. It is 1 on average."""
    runs, dimensions = white.shape
    if runs < 3 * (dimensions + 1) or not squared_errors.all():
        return EVEN
    plane = fit_plane(white, np.log(squared_errors)[:, None])
    slope, freedom = plane.slope[:, 0], runs - dimensions - 1
    fitted = white @ slope
    ratio = (fitted @ fitted / dimensions) / (np.sum(plane.residuals**2) / freedom)
    if fitted.std() < SMALLEST_TREND or fdtrc(dimensions, freedom, ratio) > SIGNIFICANCE:
        return EVEN
    return ScatterTrend(-np.log(np.mean(np.exp(fitted))), slope, (fitted.min(), fitted.max()))
