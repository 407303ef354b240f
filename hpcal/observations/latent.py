"""Latent quantities: what a model gives beside the values that are observed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hpcal.arrays import Floats, Mask
from hpcal.errors import FailedRun

STATISTICS: dict[str, Callable[[Floats], Floats]] = {
    "mean": np.mean,
    "variance": np.var,
    "sd": np.std,
    "min": np.min,
    "max": np.max,
    "sum": np.sum,
}


@dataclass(frozen=True)
class Latent:
    name: str
    function: Callable[[Floats], Floats]
    # The first and last of its values, which are not observed. Negative ones count from the end.
    # Without any, the function sees the whole output and hides none of it.
    span: tuple[int, int] | None

    @property
    def lowest(self) -> float:
        return 0 if self.function in (np.var, np.std) else -np.inf

    def places(self, length: int) -> slice:
        """In an output of that length. Raises ValueError."""
        if self.span is None:
            return slice(0)
        first, last = (place + length * (place < 0) for place in self.span)
        if not 0 <= first <= last < length:
            asked = " to ".join(map(str, dict.fromkeys(self.span)))
            raise ValueError(
                f"latent.{self.name} takes output {asked}, and the model's are 0 to {length - 1}"
            )
        return slice(first, last + 1)

    def __call__(self, output: Floats) -> float:
        values = output[self.places(len(output))] if self.span else output
        result = np.ravel(self.function(values.copy()))
        if len(result) != 1 or not np.isfinite(result[0]):
            raise FailedRun(
                f"latent.{self.name} should be one finite number, and is {result!s:.60}"
            )
        return float(result[0])


def observed_places(latents: Sequence[Latent], length: int) -> Mask:
    """Raises ValueError."""
    is_observed = np.ones(length, bool)
    for latent in latents:
        is_observed[latent.places(length)] = False
    if not is_observed.any():
        raise ValueError("[latent] takes all of the model's output, and leaves none to observe")
    return is_observed
