"""Patches of parameter space, each with an emulator of its own: one for each mode.

A mode is then emulated as precisely as if it were alone, and keeps its share of the runs until its
own runs rule it out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from hpcal.methods import Problem, Runs
from hpcal.methods.emulation.emulator import ProcessEmulator
from hpcal.methods.emulation.selection import Selection, runs_for_errors
from hpcal.methods.emulation.surrogate import Surrogate, Widening
from hpcal.methods.emulation.training import NEGLIGIBLE_SHARE, Training, train
from hpcal.methods.sampling.mixture import Mixture, nearest
from hpcal.methods.sampling.tempering import Tempering, start_tempering, temper
from hpcal.methods.state import DERIVED

# Runs spread twice as wide as the posterior, and a little wider than the prior, for the sake of its
# tails. With S unlimited they would chase the emulator's doubt into corners and abandon the modes.
DESIGN = Widening(likelihood_power=0.25, prior_power=0.65, most_scale=3.0)
STIFF_POWER = 0.1  # of the likelihood where the model jumps, since S has to see many plateaus
GOOD_SHARE = 0.1  # of the emulator's error in the variance of any combination of outputs
MORE_RUNS = 3  # times as many
MOST_RUNS = 2500
MOST_MODES = 32
FEWEST_RUNS_PER_TERM = 6  # of a patch's plane


@dataclass(frozen=True)
class Patch:
    region: Mixture  # what no emulator has ruled out
    is_survey: bool = False
    is_short_of_runs: bool = False  # its first emulator failed the check, and there are more runs
    training: Training = field(default_factory=Training)
    core_training: Training = field(default_factory=lambda: Training(may_refit=False))
    branches: tuple[Tempering, ...] = ()  # particles of the widened posterior, mode by mode
    selection: Selection | None = field(default=None, metadata=DERIVED)
    surrogate: Surrogate | None = field(default=None, metadata=DERIVED)

    @property
    def power(self) -> float:
        is_stiff = self.surrogate and self.surrogate.is_stiff
        return STIFF_POWER if is_stiff else DESIGN.likelihood_power

    @property
    def is_curved(self) -> bool:
        return bool(self.surrogate and isinstance(self.surrogate.emulator, ProcessEmulator))

    @property
    def is_searched(self) -> bool:
        return bool(self.branches) and all(branch.is_finished for branch in self.branches)

    def trained(
        self, problem: Problem[Any], batches: Sequence[Runs], most: int, among: int
    ) -> Patch:
        """A step further toward a surrogate. After a restart, this rebuilds one that was finished.

        It is one `among` so many patches, and at first learns from `most` runs at most.
        """
        most = min(most * (MORE_RUNS if self.is_short_of_runs else 1), MOST_RUNS)
        fewest = min(max(runs_for_errors(problem) // among, runs_for_patch(problem)), most)
        runs = self.selection or Selection.within(problem, batches, self.region, fewest, most)
        training, emulator = train(runs.examples, self.training)
        if emulator is None:
            return replace(self, training=training, selection=runs)
        surrogate = Surrogate.of(problem, self.region, runs, emulator, training.is_stiff)
        is_coarse = emulator.interpolates and surrogate.errors.share.max() > GOOD_SHARE
        if is_coarse and runs.left_out > most / 2 and not self.is_short_of_runs:
            return Patch(self.region, is_short_of_runs=True)
        patch = replace(self, training=training, selection=runs)
        is_rough = training.is_stiff or training.scatter_refits > 0
        may_jump = runs.examples.targets is not None and not self.is_survey
        if may_jump and (core := runs.core(problem, is_rough)):
            return patch._past_the_jumps(core, surrogate)
        return replace(patch, surrogate=surrogate)

    def _past_the_jumps(self, core: Selection, rough: Surrogate) -> Patch:
        """Jumps that lie away from all the better runs need not widen the posterior."""
        assert self.selection
        training, emulator = train(core.examples, self.core_training)
        if emulator is None:
            return replace(self, core_training=training)
        smooth = Surrogate.of(rough.problem, self.region, core, emulator, is_stiff=False)
        is_exact = smooth.errors.share.max() < NEGLIGIBLE_SHARE
        chosen = smooth.cut_by(self.selection.examples) if is_exact else rough
        return replace(self, core_training=training, surrogate=chosen)

    def searched(self, count: int, widening: Widening, rng: np.random.Generator) -> Patch:
        """A step further toward `count` particles."""
        assert self.surrogate
        widening = replace(widening, likelihood_power=self.power)
        density = partial(self.surrogate.log_posterior, widening=widening)
        walls = self.surrogate.problem.prior.walls
        branches = self.branches or (start_tempering(density, self.region, walls, count, rng),)
        sweeps = self.surrogate.sweeps_per_step(max((b.walkers for b in branches), key=len))
        return replace(self, branches=temper(density, branches, sweeps, MOST_MODES, rng))


def survey(problem: Problem[Any]) -> Patch:
    """The whole prior. What its emulator cannot yet resolve would look like jumps or noise."""
    region, training = Mixture.standard(len(problem.prior)), Training(may_refit=False)
    return Patch(region, is_survey=True, is_short_of_runs=True, training=training)


def runs_for_patch(problem: Problem[Any]) -> int:
    return FEWEST_RUNS_PER_TERM * (len(problem.prior) + 1)


def still_running(
    problem: Problem[Any], patches: tuple[Patch, ...], batch: Runs
) -> tuple[Patch, ...]:
    """Without those in which every run of the batch failed."""
    if batch.sound.all():
        return patches
    homes = nearest([patch.region for patch in patches], problem.prior.standardised(batch.theta))
    lost = set(homes) - set(homes[batch.sound])
    return tuple(patch for home, patch in enumerate(patches) if home not in lost)
