"""Exact Hamiltonian motion under a Gaussian, in a box (Pakman and Paninski 2014).

Among many bounded parameters nearly every long step would leave the box. This one bounces instead.
"""

import numpy as np
from scipy.special import softmax

from hpcal.arrays import Floats, Integers

MOST_BOUNCES = 20, 6  # and for each parameter
LEAST_PRECISION = 0.1  # against the sample's
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(32)
FAR = 6.0  # sds
NEWTON_STEPS = 8


def orbit(
    offsets: Floats,
    velocities: Floats,
    angles: Floats,
    walls: Floats,
    covariances: Floats,
    which: Integers,
) -> Floats:
    """Where (m, p) points are after moving as offset cos t + velocity sin t until t = `angles`.

    Each has `covariances[which]`. The (2, m, p) `walls` are measured from the same centres as the
    offsets. A point that bounces too often stays where it was.
    """
    ends, rows = offsets.copy(), np.arange(len(offsets))
    for _ in range(MOST_BOUNCES[0] + MOST_BOUNCES[1] * offsets.shape[1]):
        times = _times_to_walls(offsets, velocities, walls)
        wall, time = times.argmin(axis=1), np.minimum(times.min(axis=1), angles)
        cos, sin = np.cos(time)[:, None], np.sin(time)[:, None]
        offsets, velocities = cos * offsets + sin * velocities, cos * velocities - sin * offsets
        hit = time < angles
        ends[rows[~hit]] = offsets[~hit]
        if not hit.any():
            break
        rows, wall, angles, walls = rows[hit], wall[hit], (angles - time)[hit], walls[:, hit]
        offsets, velocities, each = offsets[hit], velocities[hit], np.arange(len(rows))
        normal = covariances[which[rows], wall]
        velocities -= (2 * velocities[each, wall] / normal[each, wall])[:, None] * normal
    return ends


def _times_to_walls(offsets: Floats, velocities: Floats, walls: Floats) -> Floats:
    """(m, p): until each coordinate next goes out through a wall, or π if that is sooner."""
    times = np.full(offsets.shape, np.inf)
    for outward, wall in zip((-1, 1), walls, strict=True):
        # With u = tan(t/2), the meeting is at the least positive root of a quadratic in u.
        gap, speed = outward * (wall - offsets), outward * velocities
        with np.errstate(invalid="ignore", divide="ignore"):
            root = np.sqrt(velocities**2 + (offsets - wall) * (offsets + wall))
            u = np.where(
                speed > 0, gap / (speed + root), (speed - root) / (outward * (wall + offsets))
            )
        np.minimum(times, u, out=times, where=u > 0)
    return 2 * np.arctan(times)


def before_truncation(centre: Floats, axes: Floats, walls: Floats) -> tuple[Floats, Floats]:
    """The centre and axes of a Gaussian that has about these once the walls have cut it.

    As in expectation propagation, each pair of walls acts like a Gaussian factor in its coordinate.
    Those factors are divided out.
    """
    sds = np.linalg.norm(axes, axis=0)
    slope, curvature = _marginals_before(((walls - centre) / sds).clip(-FAR, FAR))
    directions = axes / sds  # of each coordinate, where the sample is white
    precision = np.eye(len(sds)) - directions * (1 - curvature) @ directions.T
    sizes, turn = np.linalg.eigh(precision)
    root = (turn / np.sqrt(sizes.clip(LEAST_PRECISION))).T
    return centre + directions @ slope @ root.T @ root @ axes, np.linalg.qr(root @ axes).R


def _marginals_before(walls: Floats) -> Floats:
    """(2, p): the a and b at which exp(ax - bx²/2) has mean 0 and variance 1 between the walls."""
    x = walls[0, :, None] + np.ptp(walls, axis=0)[:, None] * (NODES + 1) / 2
    terms = np.stack([x, (1 - x**2) / 2], axis=1)
    natural = np.tile([0.0, 1.0], (len(x), 1))
    for _ in range(NEWTON_STEPS):
        mass = softmax(np.einsum("pt,ptn->pn", natural, terms) + np.log(NODE_WEIGHTS), axis=1)
        means = terms @ mass[..., None]
        covariance = (terms - means) * mass[:, None] @ (terms - means).mT
        natural -= np.linalg.solve(covariance + 1e-6 * np.eye(2), means)[..., 0].clip(-0.5, 0.5)
    return natural.T
