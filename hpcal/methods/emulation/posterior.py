"""The posterior over all the patches. Each point is left to the emulator of the nearest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods import Conclusion, Problem
from hpcal.methods.emulation.patches import Patch
from hpcal.methods.emulation.surrogate import Surrogate
from hpcal.methods.likelihood import estimate_errors
from hpcal.methods.misfit import check_fit
from hpcal.methods.sampling.chains import Chains, highest_r_hat
from hpcal.methods.sampling.mixture import Mixture, nearest
from hpcal.methods.sampling.moves import Walkers

CHECKED_DRAWS = 500
MOST_STRAYS = 0.05
FAR_IN_PRIOR = 4.0  # sds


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

    def conclusion(self, chains: Chains, rng: np.random.Generator) -> Conclusion:
        (draws,), prior, errors = chains.segments, self.problem.prior, self.surrogates[0].errors
        some = rng.choice(draws.points.reshape(-1, len(prior)), CHECKED_DRAWS)
        shares = [(each, some[rows]) for each, rows in self._shared_out(some)]
        predicted = (each.residuals(points) for each, points in shares)
        residuals, scale = map(np.concatenate, zip(*predicted, strict=True))
        fit, doubts = check_fit(self.problem.observed, errors, residuals, scale, rng), []
        if (r_hat := chains.r_hat.max()) > highest_r_hat(self.problem.plan.draws):
            doubts.append(
                f"The chains disagree (R-hat {r_hat:.3f}): raise method.draws, or fix one of "
                "any parameters that trade off against each other."
            )
        if not fit.is_measured:
            doubts.append("Too few runs to measure the emulator's error: allow more simulations.")
        if sum(each.strays(points).sum() for each, points in shares) > MOST_STRAYS * len(some):
            doubts.append("The posterior lies beyond the emulator's runs: allow more iterations.")
        middle = prior.to_normal(prior.from_standardised(np.median(some, axis=0)))
        remarks = [
            f"{name} lies {abs(z):.1f} sds out in its prior: is that prior right?"
            for name, z in zip(prior.names, middle, strict=True)
            if abs(z) > FAR_IN_PRIOR
        ]
        emulators = {
            "emulators": len(self.surrogates),
            "emulator_runs": sum(len(each.emulator.inputs) for each in self.surrogates),
            "emulated_outputs": len(errors.share),
            "emulator_share": float(errors.share.max()),
        }
        return Conclusion(
            prior.from_standardised(draws.points),
            fit.verdict(doubts, otherwise="ok"),
            fit.warnings() + doubts + remarks,
            fit.diagnostics() | emulators,
            {"r_hat": chains.r_hat, "ess": chains.ess},
            draws.log_density,
        )
