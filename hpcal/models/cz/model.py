"""The Cane-Zebiak model as the runtime sees it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hpcal.arrays import Floats
from hpcal.models.cz import mean_state
from hpcal.models.cz.engine import Engine


class CzModel:
    def __init__(self, climatology: Path, season: str, precision: str, steps: int) -> None:
        self.engine = Engine(mean_state.phases(mean_state.read(climatology), season), precision)
        self.steps = steps
        self.engine.run({}, 1)  # loads or compiles the kernel, which is no part of a run's time

    def run(
        self, theta: Mapping[str, float], rng: np.random.Generator, fields: bool
    ) -> dict[str, Floats]:
        return self.engine.run(theta, self.steps, fields)
