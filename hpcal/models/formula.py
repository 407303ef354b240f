"""A function of named parameters as a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from hpcal.arrays import Floats


@dataclass(frozen=True)
class FormulaModel:
    formula: Callable[..., Floats]
    standard: Mapping[str, float]

    def run(
        self, theta: Mapping[str, float], rng: np.random.Generator, fields: bool
    ) -> dict[str, Floats]:
        with np.errstate(over="ignore", invalid="ignore"):  # such an output fails its run
            return {"output": self.formula(**{**self.standard, **theta})}
