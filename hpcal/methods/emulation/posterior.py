"""The posterior over all the patches. Each point is left to the emulator of the nearest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods import Problem
from hpcal.methods.emulation.patches import Patch
from hpcal.methods.emulation.surrogate import Surrogate
from hpcal.methods.likelihood import estimate_errors
from hpcal.methods.misfit import Fit, check_fit
from hpcal.methods.sampling.mixture import Mixture, nearest
from hpcal.methods.sampling.moves import Walkers

MOST_STRAYS = 0.05


@dataclass(frozen=True)
class Posterior:
    surrogates: list[Surrogate]  # which share their `errors`

    @staticmethod
    def of(patches: Sequence[Patch]) -> "Posterior":
        """One S serves all, each at its own size.

        The chance differences between separate estimates would swamp the weights of the modes.
        """
        surrogates = [patch.surrogate for patch in patches if patch.surrogate]
        if len(surrogates) == 1:
            return Posterior(surrogates)
        problem, held_out = surrogates[0].problem, [each.errors.held_out for each in surrogates]
        outputs = np.concatenate([p.selection.examples.outputs for p in patches if p.selection])
        pooled = partial(
            estimate_errors, outputs, noise=problem.observed.noise, parameters=len(problem.prior)
        )
        transform = pooled(np.concatenate(held_out)).transform
        sizes = np.array([np.mean((own @ transform) ** 2) for own in held_out]) + 1e-100
        sizes /= sizes.max()
        errors = pooled(np.concatenate([*map(np.divide, held_out, np.sqrt(sizes))]))
        return Posterior(
            [
                replace(each, errors=errors, usual_scale=each.usual_scale / size)
                for each, size in zip(surrogates, sizes, strict=True)
            ]
        )

    @cached_property
    def region(self) -> Mixture:
        return Mixture.joined([each.region for each in self.surrogates])

    @property
    def problem(self) -> Problem:
        return self.surrogates[0].problem

    def _shared_out(self, points: Floats) -> Iterator[tuple[Surrogate, Mask]]:
        homes = nearest([each.region for each in self.surrogates], points)
        return ((self.surrogates[home], homes == home) for home in np.unique(homes))

    def log_density(self, points: Floats) -> Floats:
        values = np.empty(len(points))
        for surrogate, rows in self._shared_out(points):
            values[rows] = surrogate.log_posterior(points[rows])
        return values

    def sweeps_per_step(self, walkers: Walkers) -> int:
        return min(each.sweeps_per_step(walkers) for each in self.surrogates)

    def check_fit(self, points: Floats, rng: np.random.Generator) -> Fit:
        predicted = (each.residuals(points[rows]) for each, rows in self._shared_out(points))
        residuals, scale = map(np.concatenate, zip(*predicted, strict=True))
        return check_fit(self.problem.observed, self.surrogates[0].errors, residuals, scale, rng)

    def covers(self, points: Floats) -> bool:
        """Whether the points lie among the emulators' runs."""
        strays = sum(each.strays(points[rows]).sum() for each, rows in self._shared_out(points))
        return strays <= MOST_STRAYS * len(points)

    def diagnostics(self) -> dict[str, float]:
        share = self.surrogates[0].errors.share
        return {
            "emulators": len(self.surrogates),
            "emulator_runs": sum(len(each.emulator.inputs) for each in self.surrogates),
            "emulated_outputs": len(share),
            "emulator_share": float(share.max()),
        }
