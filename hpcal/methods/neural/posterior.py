"""The posterior in z that trained networks give, for any observations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.methods import Problem, RoundsPlan
from hpcal.methods.linear import Cloud
from hpcal.methods.neural.examples import as_inputs, device_for, soundness_pairs
from hpcal.methods.neural.frame import Frame
from hpcal.methods.neural.network import Network
from hpcal.methods.neural.region import Region, log_prior, within
from hpcal.methods.neural.training import Weights
from hpcal.methods.sampling.mixture import Mixture
from hpcal.methods.sampling.moves import LogDensity
from hpcal.methods.sampling.sampler import Sampler, Target

FARTHEST = 30.0  # in z; the prior's tails end at about 38
FAILING = 0.25  # of the usual chance of a sound run
HOPELESS = 0.03  # the same, below which no run is proposed
LEAST_KEPT = 0.05  # of a flow's draws; else chains take over
POINTS_PER_STEP = 50_000


@dataclass(frozen=True)
class Soundness:
    """The chance that a run does not fail."""

    spread: Cloud
    weights: Weights
    usual: float

    @cached_property
    def _network(self) -> Network:
        return self.weights.network("cpu")

    def log_chance(self, z: Floats) -> Floats:
        pairs = soundness_pairs(self.spread, z, np.ones(len(z), bool))
        return self._network.scores(pairs.targets, pairs.context)[0]

    def is_above(self, share: float, z: Floats) -> Mask:
        return self.log_chance(z) > np.log(share * self.usual)


@dataclass(frozen=True)
class Learned:
    frame: Frame
    weights: Weights
    soundness: Soundness | None  # None if runs fail only at random
    is_contrastive: bool


@dataclass(frozen=True)
class Posterior:
    problem: Problem[RoundsPlan]
    learned: Learned
    regions: tuple[Region, ...]
    network: Network

    @staticmethod
    def of(
        problem: Problem[RoundsPlan], learned: Learned, regions: tuple[Region, ...]
    ) -> Posterior:
        return Posterior(problem, learned, regions, learned.weights.network(device_for(problem)))

    @cached_property
    def _values(self) -> Floats:
        return self.learned.frame.scaling(self.problem.observed.values[None])

    @property
    def is_flow(self) -> bool:
        return self.problem.plan.name in ("npe", "snpe")

    def _log_factor(self, z: Floats) -> Floats:
        """What the network does not know: the regions, and where the model fails."""
        factor = np.where(_is_inside(self.regions, z), 0, -np.inf)
        if soundness := self.learned.soundness:
            # The plain loss learns the failures by itself, but blurs their edge.
            factor[~soundness.is_above(FAILING, z.clip(-FARTHEST, FARTHEST))] = -np.inf
            if self.learned.is_contrastive or not self.is_flow:
                factor += soundness.log_chance(z.clip(-FARTHEST, FARTHEST))
        return factor

    def log_density(self, z: Floats) -> Floats:
        """Up to a constant."""
        frame, density = self.learned.frame, self._log_factor(z)
        if not (is_allowed := np.isfinite(density)).any():
            return density
        z = z[is_allowed]
        if self.problem.plan.name == "nle":
            targets, context = frame.likelihood_pairs(as_inputs(self.problem, z), self._values)
            density[is_allowed] += log_prior(z)
        else:
            targets, context = frame.posterior_pairs(z, self._values)
        density[is_allowed] += self.network.scores(targets[None], context)[0]
        return np.where(np.isnan(density), -np.inf, density)

    def flow_draws(self, count: int, values: Floats, rng: np.random.Generator) -> Floats:
        """(count, n, p), for n rows of scaled outputs."""
        frame = self.learned.frame
        _, context = frame.posterior_pairs(frame.spread.centre, values)
        white = self.network.draw(count, context, rng)
        return frame.regression.colour(white, frame.features(values))

    def _direct_draws(self, count: int, rng: np.random.Generator) -> Floats | None:
        """Independent ones. None if there is no flow, or most of its draws are ruled out."""
        kept: list[Floats] = []
        share = 1.0
        while self.is_flow and share >= LEAST_KEPT:
            if (missing := count - sum(map(len, kept))) <= 0:
                return np.concatenate(kept)[:count]
            z = self.flow_draws(max(int(missing / share), 200), self._values, rng)[:, 0]
            kept.append(z[self._log_factor(z) > -rng.exponential(size=len(z))])
            share = len(kept[-1]) / len(z)
        return None

    def drawn(
        self, count: int, sampler: Sampler, rng: np.random.Generator
    ) -> tuple[Floats | None, Sampler]:
        """The draws; or None, and the sampler a step further."""
        if not sampler.has_begun and (draws := self._direct_draws(count, rng)) is not None:
            return draws, sampler
        target = _target(self.log_density, self.regions, len(self.problem.prior), count)
        sampler = sampler.advanced(target, rng)
        return sampler.points if sampler.is_finished else None, sampler


def _is_inside(regions: tuple[Region, ...], z: Floats) -> Mask:
    is_near = np.all(np.abs(z) < FARTHEST, axis=1)
    is_near[is_near] = within(regions, z[is_near])
    return is_near


def _target(density: LogDensity, regions: tuple[Region, ...], size: int, draws: int) -> Target:
    cover = regions[-1].cover() if regions else Mixture.standard(size)
    no_walls = np.outer([-np.inf, np.inf], np.ones(size))
    return Target(density, cover, no_walls, draws, lambda each: 1 + POINTS_PER_STEP // len(each))


def cut_prior(
    regions: tuple[Region, ...], soundness: Soundness | None, size: int, draws: int
) -> Target:
    def density(z: Floats) -> Floats:
        is_allowed = _is_inside(regions, z) & (not soundness or soundness.is_above(HOPELESS, z))
        return np.where(is_allowed, log_prior(z), -np.inf)

    return _target(density, regions, size, draws)
