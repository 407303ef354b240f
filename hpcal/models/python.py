"""The user's own Python function as a model."""

from collections.abc import Mapping
from dataclasses import dataclass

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
