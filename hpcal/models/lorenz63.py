"""The Lorenz (1963) system, as Röder (2022, MSc thesis, Tübingen) observes it."""

import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import FailedRun

COMPONENTS = ("x", "y", "z")
START = (0.0, 1.0, 1.05)
TIME_STEP = 0.01
STEPS = 360
SPIN_UP_STEPS = 30
WINDOW_STEPS = 10
WINDOWS = (STEPS - SPIN_UP_STEPS) // WINDOW_STEPS
# The attractor lies within 100. A run that is on its way to overflow has no result either.
DIVERGED_BEYOND = 1e6

# x + y + z + x² + y² + z² + xy + xz + yz is vᵀ(1 + Av), with v = (x, y, z) and this A.
_PRODUCTS = np.triu(np.ones((3, 3)))


def trajectory(sigma: float, rho: float, beta: float) -> Floats:
    """x, y, z after the first forward Euler step, then after the second, and so on."""
    # Plain floats: loading Numba takes a worker as long as 8,000 of these runs.
    sigma, rho, beta, dt = float(sigma), float(rho), float(beta), TIME_STEP
    x, y, z = START
    states: list[float] = []
    for _ in range(STEPS):
        x, y, z = (
            x + dt * (sigma * (y - x)),
            y + dt * (x * (rho - z) - y),
            z + dt * (x * y - beta * z),
        )
        states += x, y, z
    output = np.fromiter(states, float, len(states))
    if not (is_bounded := np.abs(output) <= DIVERGED_BEYOND).all():
        step = is_bounded.argmin() // len(COMPONENTS) + 1
        raise FailedRun(f"the trajectory diverged: it passed {DIVERGED_BEYOND:g} at step {step}")
    return output


def window_moments(output: Floats) -> Floats:
    """In each window after the spin-up, one mean over x, y, z, x², y², z², xy, xz and yz."""
    states = output.reshape(STEPS, len(COMPONENTS))[SPIN_UP_STEPS:]
    factors = states @ _PRODUCTS + 1
    sums = np.vecdot(states.reshape(WINDOWS, -1), factors.reshape(WINDOWS, -1))
    return sums / (9 * WINDOW_STEPS)
