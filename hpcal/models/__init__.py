"""Models turn named parameters into outputs. They know nothing of methods, MPI or the store."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from hpcal.arrays import Floats


class Model(Protocol):
    def run(
        self, theta: Mapping[str, Any], rng: np.random.Generator, fields: bool
    ) -> dict[str, Floats]:
        """The vector `output`, and the model's fields if asked for. Raises FailedRun."""
        ...
