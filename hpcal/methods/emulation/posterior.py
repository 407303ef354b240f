"""The posterior over all the patches. Each point is left to the emulator of the nearest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods import Problem
from hpcal.methods.emulation.patches import Patch
from hpcal.methods.emulation.pooling import comparable
from hpcal.methods.emulation.surrogate import Surrogate
from hpcal.methods.misfit import Fit, check_fit
from hpcal.methods.sampling.mixture import Mixture, nearest
from hpcal.methods.sampling.moves import Walkers
from hpcal.methods.sampling.sampler import Target

MOST_STRAYS = 0.05


@dataclass(frozen=True)
class Posterior:
    surrogates: list[Surrogate]

    @staticmethod
    def of(patches: Sequence[Patch]) -> Posterior:
        surrogates = [patch.surrogate for patch in patches if patch.surrogate]
        return Posterior(comparable(surrogates) if len(surrogates) > 1 else surrogates)

    @cached_property
    def region(self) -> Mixture:
        return Mixture.joined([each.region for each in self.surrogates])

    @property
    def problem(self) -> Problem[Any]:
        return self.surrogates[0].problem

    def _shared_out(self, points: Floats) -> Iterator[tuple[Surrogate, Mask]]:
        homes = nearest([each.region for each in self.surrogates], points)
        return ((self.surrogates[home], homes == home) for home in np.unique(homes))

    def log_density(self, points: Floats) -> Floats:
        values = np.empty(len(points))
        for surrogate, rows in self._shared_out(points):
            values[rows] = surrogate.log_posterior(points[rows])
        return values

    def target(self, cover: Mixture) -> Target:
        prior, draws = self.problem.prior, self.problem.plan.draws
        return Target(self.log_density, cover, prior.walls, draws, self.sweeps_per_step)

    def sweeps_per_step(self, walkers: Walkers) -> int:
        return min(each.sweeps_per_step(walkers) for each in self.surrogates)

    def check_fit(self, points: Floats, rng: np.random.Generator) -> Fit:
        """In the patch that holds the most of the points."""
        surrogate, rows = max(self._shared_out(points), key=lambda share: share[1].sum())
        residuals, scale = surrogate.residuals(points[rows])
        return check_fit(self.problem.observed, surrogate.errors, residuals, scale, rng)

    def covers(self, points: Floats) -> bool:
        """Whether the points lie among the emulators' runs."""
        strays = sum(each.strays(points[rows]).sum() for each, rows in self._shared_out(points))
        return bool(strays <= MOST_STRAYS * len(points))

    def diagnostics(self, points: Floats) -> dict[str, float]:
        shares = [each.error_share(points[rows]) for each, rows in self._shared_out(points)]
        return {
            "emulators": len(self.surrogates),
            "emulator_runs": sum(len(each.examples.x) for each in self.surrogates),
            "emulated_outputs": len(self.surrogates[0].errors.share),
            "emulator_share": float(np.concatenate(shares).mean()),
            "model_jumps": any(each.is_stiff for each in self.surrogates),
        }
