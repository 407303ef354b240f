"""The user's own Python function as a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.usercode import UserFunction


@dataclass(frozen=True)
class PythonModel:
    function: UserFunction

    def run(
        self, theta: Mapping[str, float], rng: np.random.Generator, fields: bool
    ) -> dict[str, Floats]:
        return {"output": self.function(dict(theta), rng)}


@dataclass
class BatchedModel:
    """Each parameter is an array, and the output has a row for each of its entries."""

    function: UserFunction
    has_rows: bool = False  # which a square result does not show

    def run(
        self, theta: Mapping[str, Any], rng: np.random.Generator, fields: bool
    ) -> dict[str, Floats]:
        first = {name: values[:1].copy() for name, values in theta.items()}
        count = len(next(iter(theta.values()), [0]))
        output = self.function.rows(count, dict(theta), rng)
        if output.shape[1] == count > 1 and not self.has_rows:
            self.function.rows(1, first, rng)
        self.has_rows |= count > 1
        return {"output": output}
