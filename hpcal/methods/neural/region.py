"""Where the posterior may be: the part of z to which later rounds cut the prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods.sampling.mixture import Mixture

SHORTEST_RADIUS = 4.5  # sds
COVERED, MARGIN = 0.999, 1.15
RETREAT = 2.0
EDGE = 0.8  # of the radius
MOST_AT_EDGE = 0.05


def _usual_radius(size: int) -> float:
    """A network learns little of the edge among many parameters, and takes it for a prior.

    So the cut prior must be wider than the posterior in every direction: 2 times, rising to 4.
    """
    return max(SHORTEST_RADIUS, min(2 + size / 10, 4) * (size + 2) ** 0.5)


@dataclass(frozen=True)
class Region:
    """A union of ellipsoids."""

    mixture: Mixture
    radius: float

    @staticmethod
    def around(mixture: Mixture, draws: Floats, widening: float = 1) -> Region:
        reach = MARGIN * float(np.quantile(mixture.distance(draws), COVERED))
        return Region(mixture, widening * max(reach, _usual_radius(draws.shape[1])))

    def holds(self, z: Floats) -> Mask:
        step = 1 + 1_000_000 // self.mixture.centres.size
        parts = [self.mixture.distance(z[i : i + step]) for i in range(0, len(z), step)]
        return np.concatenate([np.empty(0), *parts]) < self.radius

    def cuts(self, draws: Floats) -> bool:
        """Whether they press against its edge."""
        return bool(np.mean(self.mixture.distance(draws) > EDGE * self.radius) > MOST_AT_EDGE)

    def widened_to(self, draws: Floats) -> Region:
        """With a copy around draws that it cuts, and wider."""
        mixture = self.mixture
        shift = draws.mean(axis=0) - mixture.weights @ mixture.centres
        moved = replace(mixture, centres=mixture.centres + shift)
        return Region(Mixture.joined([mixture, moved]), RETREAT * self.radius)

    def cover(self) -> Mixture:
        """About as wide as the region, but no wider than the prior."""
        mixture = self.mixture
        _, sizes, turn = np.linalg.svd(mixture.axes)
        sizes = (sizes * self.radius / (sizes.shape[1] + 2) ** 0.5).clip(max=1.2)
        axes = np.ascontiguousarray(np.linalg.qr(sizes[..., None] * turn).R)
        return Mixture(mixture.weights, mixture.centres, axes, np.linalg.inv(axes))


def within(regions: Sequence[Region], z: Floats) -> Mask:
    inside = np.ones(len(z), bool)
    for region in reversed(regions):
        inside[inside] = region.holds(z[inside])
    return inside


def log_prior(z: Floats) -> Floats:
    return -np.sum(z**2, axis=-1) / 2
