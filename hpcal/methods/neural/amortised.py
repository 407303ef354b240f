"""What a finished npe run keeps, to answer other observations."""

from dataclasses import dataclass, replace

import numpy as np

from hpcal.arrays import Floats
from hpcal.methods import Conclusion, Problem, RoundsPlan
from hpcal.methods.neural.posterior import Learned, Posterior
from hpcal.methods.neural.verdict import Checks, judged
from hpcal.methods.novelty import Novelty
from hpcal.methods.sampling.sampler import Sampler


@dataclass(frozen=True)
class Amortised:
    learned: Learned
    checks: Checks
    noise_floor: Floats


class Answerer:
    """`problem` is the run's own, without a noise floor."""

    def __init__(
        self, problem: Problem[RoundsPlan], stored: Amortised, rng: np.random.Generator
    ) -> None:
        floor, observed = stored.noise_floor, problem.observed
        observed = replace(observed, noise=observed.noise.plus(floor), floor=floor)
        # One context and a few thousand draws are no work for a GPU.
        problem = Problem(problem.prior, observed, replace(problem.plan, device="cpu"))
        self.posterior, self.checks = Posterior.of(problem, stored.learned, ()), stored.checks
        self.novelty = Novelty.of(observed.noise, stored.checks.outputs, rng)

    def _drawn(
        self, values: Floats, count: int, rng: np.random.Generator
    ) -> tuple[Posterior, Floats, Sampler]:
        old = self.posterior.problem
        observed, plan = replace(old.observed, values=values), replace(old.plan, draws=count)
        posterior = replace(self.posterior, problem=Problem(old.prior, observed, plan))
        draws, sampler = None, Sampler()
        while draws is None:
            draws, sampler = posterior.drawn(count, sampler, rng)
        return posterior, draws, sampler

    def draws(self, values: Floats, count: int, rng: np.random.Generator) -> Floats:
        """(count, p), without a verdict."""
        return self.posterior.problem.prior.from_normal(self._drawn(values, count, rng)[1])

    def answer(self, values: Floats, count: int, rng: np.random.Generator) -> Conclusion:
        posterior, draws, sampler = self._drawn(values, count, rng)
        return judged(posterior, self.checks, self.novelty, draws, sampler, rng)
