"""How far to trust an emulator that rests on few runs, by calibrating to those runs in turn.

The outputs share one kernel, and S comes from few errors that may have heavy tails. On a rough
model the likelihood is then too sharp. Each run that is held out is a twin experiment that tells
by how much.
"""

import numpy as np
from scipy.special import chdtri

from hpcal.arrays import Floats
from hpcal.methods.emulation.surrogate import Surrogate

LEVEL = 0.9
POWERS = 2.0 ** -np.arange(0, 2.1, 0.25)
SMALL_SHARE = 0.1  # of the emulator in the error, under the posterior
FEWEST_TWINS, MOST_TWINS = 30, 100
NEAR_POINTS, FAR_POINTS = 300, 200


def measured_trust(surrogate: Surrogate, particles: Floats, rng: np.random.Generator) -> float:
    """The highest power at which 90% of the runs nearest the posterior lie in their 90% regions."""
    if np.median(surrogate.error_share(particles)) < SMALL_SHARE:
        return 1.0
    runs, prior = surrogate.examples.x, surrogate.problem.prior
    heights = surrogate.log_posterior(runs)
    count = min(np.clip(len(runs) // 2, FEWEST_TWINS, MOST_TWINS), np.isfinite(heights).sum())
    far = prior.standardised(prior.draw(FAR_POINTS, rng))
    excesses = []
    for run in np.argsort(-heights)[:count]:
        first, second = particles[rng.integers(len(particles), size=(2, NEAR_POINTS))]
        near = runs[run] + rng.lognormal(0, 0.7, (NEAR_POINTS, 1)) * (first - second)
        points = np.concatenate([runs[run : run + 1], near, far]).clip(*prior.walls)
        fixed, emulated = _twin_log_posterior(surrogate, run, points, rng)
        densities = fixed + POWERS[:, None] * emulated
        excesses.append(2 * (densities.max(axis=1) - densities[:, 0]))
    if not excesses:
        return 1.0
    holds = np.quantile(excesses, LEVEL, axis=0) <= chdtri(len(prior), 1 - LEVEL)
    return float(POWERS[holds.argmax() if holds.any() else -1])


def _twin_log_posterior(
    surrogate: Surrogate, run: int, points: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """With that run as the observations: the part that rests on the prior and Γ, and that on S."""
    emulator, errors = surrogate.transformed, surrogate.errors
    noise = surrogate.problem.observed.noise.draw(rng, 1)[0]
    predicted, variance = emulator.predict_without(run, points)
    residuals = predicted - (surrogate.examples.outputs[run] + noise) @ errors.transform
    # The run's own error is taken out of S too (Sherman-Morrison).
    own = emulator.held_out_errors[run]
    squared = max(own @ own, np.finfo(float).tiny)
    leverage = squared * surrogate.usual_scale / emulator.held_out_scale[run] / len(errors.held_out)
    residuals += np.outer(residuals @ own / squared, own) * (max(1 - leverage, 1e-3) ** -0.5 - 1)
    on_noise, on_errors = errors.log_likelihood_parts(residuals, variance / surrogate.usual_scale)
    return on_noise + surrogate.problem.prior.log_density(points), on_errors
