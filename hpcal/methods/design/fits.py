"""The emulators of the runs so far, a bounded step at a time."""

from dataclasses import dataclass, field, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import DesignPlan, Problem, Runs
from hpcal.methods.design.latent import Latents
from hpcal.methods.design.trust import measured_trust
from hpcal.methods.emulation.patches import MOST_RUNS, Patch
from hpcal.methods.emulation.posterior import Posterior
from hpcal.methods.emulation.surrogate import UNWIDENED, Surrogate, Widening
from hpcal.methods.emulation.training import Training
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.tempering import Tempering
from hpcal.methods.state import DERIVED


@dataclass(frozen=True)
class Reading:
    """How the likelihood takes the emulator."""

    trust: float
    scale: float = 1.0  # of S under the posterior, where the runs lie closer than usual
    is_misfit: bool = False

    def of(self, surrogate: Surrogate) -> Surrogate:
        surrogate = surrogate.restated(self.scale) if self.scale < 1 else surrogate
        # Where nothing fits, the posterior would flee to where the emulator knows least.
        widening = Widening(most_scale=1 / self.scale) if self.is_misfit else UNWIDENED
        errors = replace(surrogate.errors, trust=self.trust)
        return replace(surrogate, errors=errors, widening=widening)


# As on rough models. With more trust, the runs may settle in a wrong place.
WHILE_CHOOSING = Reading(trust=0.5)


@dataclass(frozen=True)
class Fits:
    patch: Patch
    latent_training: Training = field(default_factory=Training)
    search: Tempering | None = None  # for their posterior
    reading: Reading | None = None  # measured after the last batch
    surrogate: Surrogate | None = field(default=None, metadata=DERIVED)  # once all are trained
    latents: Latents | None = field(default=None, metadata=DERIVED)

    @staticmethod
    def begun(dimensions: int) -> Fits:
        return Fits(Patch(Mixture.standard(dimensions)))

    @property
    def particles(self) -> Floats:
        assert self.search
        return self.search.walkers.points

    def trained(self, problem: Problem[DesignPlan], runs: Runs) -> Fits:
        """A step further. After a restart, this rebuilds what was finished."""
        patch = self.patch
        if not patch.surrogate:
            patch = patch.trained(problem, [runs], MOST_RUNS, 1)
        if not patch.surrogate:
            return replace(self, patch=patch)
        fits = replace(self, patch=patch)
        if problem.plan.latents:
            training, latents = Latents.trained(patch.surrogate, self.latent_training)
            fits = replace(fits, latent_training=training, latents=latents)
            if not latents:
                return fits
        return replace(fits, surrogate=(self.reading or WHILE_CHOOSING).of(patch.surrogate))

    def read(self, rng: np.random.Generator) -> Fits:
        """With the reading that the runs near the posterior bear out."""
        surrogate, particles = self.patch.surrogate, self.particles
        assert surrogate
        scale = min(float(np.quantile(surrogate.scales(particles), 0.75)), 1)
        reading = Reading(measured_trust(surrogate, particles, rng), scale)
        fit = Posterior([reading.of(surrogate)]).check_fit(particles, rng)
        reading = replace(reading, is_misfit=fit.failed)
        return replace(self, reading=reading, surrogate=reading.of(surrogate))
