"""The log-variance rule: run where that most sharpens the emulator under the posterior."""

from collections.abc import Sequence

import numpy as np
import torch

from hpcal.arrays import Floats, Integers
from hpcal.methods.design.joint import Worlds
from hpcal.methods.emulation.process import JITTER

SHORTLIST = 4


class _Outlook:
    """One belief's covariances between candidates and particles, as the picks so far leave them."""

    def __init__(self, worlds: Worlds, candidates: Floats, count: int) -> None:
        self.belief = worlds.belief
        self.candidates = self.belief.at(torch.from_numpy(candidates))
        self.across = self.belief.covariance(self.candidates, worlds.sites).numpy()
        self.of_runs = self.candidates.variance.numpy().copy()
        self.of_worlds = worlds.variance.numpy().copy()
        self.picked = np.zeros((count, len(candidates)))  # rows of a Cholesky factor

    def _drop(self, rows: Integers | slice) -> Floats:
        """In each particle's variance, by a run at each candidate."""
        return np.square(self.across[rows]) / self.of_runs[rows, None]

    def scores(self, rows: Integers) -> Floats:
        """Σ_quantities mean_θ log[variance before the run / variance after it]."""
        kept = 1 - self._drop(rows)[..., None] / self.of_worlds
        return -np.log(kept.clip(JITTER)).sum(axis=2).mean(axis=1)

    def rough_scores(self) -> Floats:
        """Of all the candidates. The quantities count as equal ones, to second order the same."""
        first, second = (1 / self.of_worlds).sum(axis=1), (self.of_worlds**-2).sum(axis=1)
        kept = (1 - self._drop(slice(None)) * (second / first)).astype(np.float32)
        return -np.log(kept.clip(JITTER)) @ (first**2 / second / len(first)).astype(np.float32)

    def condition_on(self, row: int, number: int) -> None:
        """A run's result is not needed for this, and it is an update of rank one."""
        shared = self.belief.covariance(self.candidates, self.candidates[row : row + 1])[:, 0]
        sd = np.sqrt(self.of_runs[row])
        with_runs = (shared.numpy() - self.picked[:number, row] @ self.picked[:number]) / sd
        with_worlds = self.across[row] / sd
        self.picked[number] = with_runs
        self.across -= np.outer(with_runs, with_worlds)
        self.of_runs = (self.of_runs - with_runs**2).clip(JITTER)
        self.of_worlds = (self.of_worlds - with_worlds[:, None] ** 2).clip(JITTER)


def by_log_variance(worlds: Sequence[Worlds], candidates: Floats, count: int) -> Floats:
    """`count` different candidates, each the best given runs at those before it."""
    outlooks = [_Outlook(each, candidates, count) for each in worlds]
    picks: list[int] = []
    for number in range(count):
        rough = np.sum([outlook.rough_scores() for outlook in outlooks], axis=0)
        left = np.delete(np.arange(len(candidates)), picks)
        best = left[np.argsort(-rough[left], kind="stable")[:SHORTLIST]]
        picks.append(best[np.sum([each.scores(best) for each in outlooks], axis=0).argmax()])
        for outlook in outlooks if number + 1 < count else ():
            outlook.condition_on(picks[-1], number)
    return candidates[picks]
