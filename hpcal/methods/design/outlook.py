"""The joint model behind a batch: an assumed one at first, and then the emulators'."""

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import DesignPlan, Problem
from hpcal.methods.design import spreads
from hpcal.methods.design.belief import Belief
from hpcal.methods.design.joint import JointModel
from hpcal.methods.design.latent import Latents
from hpcal.methods.design.search import particle_count
from hpcal.methods.emulation.process import Process
from hpcal.methods.emulation.scatter import EVEN
from hpcal.methods.emulation.surrogate import Surrogate
from hpcal.methods.emulation.training import CLOUD_WIDTH

ASSUMED_SCATTER = 0.01  # of an output's variance over the prior, as is the noise
ASSUMED_NOISE = 0.01
ASSUMED_GAPS = 1.5  # between runs, to a length scale: a longer one would saturate the bound


def assumed(problem: Problem[DesignPlan], points: Floats, rng: np.random.Generator) -> JointModel:
    """Given runs at the `points`. One output, which the whole budget would just resolve."""
    prior, plan, p = problem.prior, problem.plan, len(problem.prior)
    length = ASSUMED_GAPS * CLOUD_WIDTH * plan.simulations ** (-1 / p)
    process = Process(plan.kernel, p, EVEN, trend=0)
    process.fixed(np.log([1 / ASSUMED_SCATTER, *[length] * p]))
    belief = Belief.without_runs(process, p, np.array([ASSUMED_NOISE]))
    belief = belief.given(points) if len(points) else belief
    particles = prior.standardised(spreads.latin_hypercube(prior, 4 * particle_count(p), rng))
    typical = np.ones((len(particles), 1))
    return JointModel(particles, belief, typical, belief if plan.latents else None)


def learned(surrogate: Surrogate, latents: Latents | None, particles: Floats) -> JointModel:
    """The outputs are in the errors' coordinates, where they are independent."""
    share = surrogate.errors.share.clip(1e-30)
    amplitudes = share / surrogate.usual_scale
    outputs = Belief.of(surrogate.emulator, (1 - share) / amplitudes)
    departures = -surrogate.whitened(particles)[0] / np.sqrt(amplitudes)
    return JointModel(
        particles, outputs, departures, latents.belief(particles) if latents else None
    )
