"""Runs the kernel: owns its tables and its memory, for one mean state and precision."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from hpcal.arrays import Floats
from hpcal.errors import FailedRun
from hpcal.models.cz import atmosphere, gill, grid, ocean, ocean_modes, surface
from hpcal.models.cz.kernel import advance
from hpcal.models.cz.parameters import FIELDS, POSITIVE, STANDARD
from hpcal.models.cz.records import records_of, zero_records

STEPS_AT_ONCE = 10_000  # a signal is seen only between calls of the kernel


def _settings(parameters: Mapping[str, float]) -> dict[str, ArrayLike]:
    friction = math.exp(-1 / (grid.STEPS_PER_MONTH * parameters["tdecay"]))
    return {**parameters, "friction": friction, **gill.factors(parameters["eps"])}


class Engine:
    def __init__(self, phases: Mapping[str, Floats], precision: str) -> None:
        """`phases` holds the mean state at each step of its cycle: (steps, 30, 34) a field."""
        self.real = real = np.dtype(precision)
        means = {name: grid.to_field(values) for name, values in phases.items()}
        means |= atmosphere.derived_means(means)
        count = len(means["sst"])
        self.means = records_of(
            real, *({name: means[name][k] for name in means} for k in range(count))
        )
        # The model amplifies rounding errors, and these depend on the number of BLAS threads.
        with threadpool_limits(1):
            tables = surface.tables() | atmosphere.tables() | gill.tables()
            self.tables = records_of(real, tables | ocean_modes.zonal_tables())
            self.half_tables = records_of(real, *map(ocean_modes.half_tables, (1, -1)))
        self.state = zero_records(surface.STATE | atmosphere.STATE | gill.STATE | ocean.STATE, real)
        self.halves = zero_records(ocean.HALF_STATE, real, 2)
        self.settings = records_of(real, _settings(STANDARD))

    def run(
        self, theta: Mapping[str, float], steps: int, fields: bool = False
    ) -> dict[str, Floats]:
        """Niño-3.4 as `output`, (steps,), and on request each field, (steps, 20, 27)."""
        self._start(STANDARD | dict(theta))
        nino34 = np.empty(steps)
        if not fields:
            for done in range(0, steps, STEPS_AT_ONCE):
                self._advance(done, nino34[done : done + STEPS_AT_ONCE])
            return {"output": nino34}
        history = {name: np.empty((steps, grid.ROWS, grid.COLUMNS), self.real) for name in FIELDS}
        views = {name: self.state[name][0][grid.ACTIVE] for name in FIELDS}
        for step in range(steps):
            self._advance(step, nino34[step : step + 1])
            for name, view in views.items():
                history[name][step] = view
        return {"output": nino34, **history}

    def _start(self, parameters: Mapping[str, float]) -> None:
        for name, number in parameters.items():
            if name in POSITIVE and not number > 0:
                raise FailedRun(f"{name} must be positive, and is {number:g}")
            if not math.isfinite(number):
                raise FailedRun(f"{name} is {number}")
        for name, value in _settings(parameters).items():
            self.settings[name] = value
        self.state.view(np.uint8).fill(0)
        self.halves.view(np.uint8).fill(0)

    def _advance(self, done: int, nino34: Floats) -> None:
        records = self.state, self.halves, self.tables, self.half_tables, self.means, self.settings
        sound = advance(*records, done, nino34)
        if sound < len(nino34):
            raise FailedRun(f"the model blew up at step {done + sound + 1}")
