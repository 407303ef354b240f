"""Every random number comes from (job seed, stage, batch, member), never from rank or timing."""

from enum import IntEnum

import numpy as np


class Stage(IntEnum):
    MODEL = 0
    METHOD = 1
    PRELIMINARY_RUN = 2
    OBSERVATION_NOISE = 3
    NOISE_THROUGH_SUMMARY = 4
    PRIOR_DRAWS = 5
    ANSWER = 6
    BLOCK = 7  # of a batched model, by its first member
    PREDICTION = 8
    TRUTHS = 9  # of a check
    TRIAL = 10
    DISCREPANCY = 11
    SCORES = 12


def generator(seed: int, stage: Stage, batch: int = 0, member: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stage, batch, member)))


def derived(seed: int, stage: Stage, number: int = 0) -> int:
    """A seed for work that needs all the stages' streams of its own."""
    return int(generator(seed, stage, number, 1).integers(2**63))
