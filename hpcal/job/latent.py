"""An entry of the [latent] table."""

from typing import Literal, Self

from pydantic import model_validator

from hpcal.job.section import Function, Section, Units
from hpcal.observations.latent import STATISTICS, Latent

MOST_LATENTS = 100


class LatentSettings(Section):
    output: int | None = None
    first: int | None = None
    last: int | None = None
    statistic: Literal[tuple(STATISTICS)] | None = None  # type: ignore[valid-type]
    python: Function | None = None
    units: Units = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._need_one_of("output", "statistic", "python")
        if self.output is not None and self._given("first", "last"):
            raise ValueError("output is one value, and first and last go with statistic or python")
        if self.first is None and (self.statistic or self.last is not None):
            raise ValueError(
                "give first, the place at which the values begin that are not observed"
            )
        return self

    def named(self, name: str) -> Latent:
        span = None
        if self.output is not None:
            span = self.output, self.output
        elif self.first is not None:
            span = self.first, -1 if self.last is None else self.last
        return Latent(name, self.python or STATISTICS[self.statistic or "mean"], span)
