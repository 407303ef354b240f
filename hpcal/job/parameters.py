"""An entry of the [parameters] table: one prior."""

import math
from typing import Literal, Self

from pydantic import PositiveFloat, model_validator

from hpcal.job.section import Section, Units
from hpcal.priors import Marginal, Normal, Uniform

_NEEDS: dict[str, list[list[str]]] = {
    "normal": [["mean", "sd"]],
    "lognormal": [["mean", "sd"], ["mu", "sigma"]],
    "uniform": [[]],
    "loguniform": [[]],
}


class PriorSettings(Section):
    prior: Literal["normal", "uniform", "lognormal", "loguniform"]
    mean: float | None = None
    sd: PositiveFloat | None = None
    mu: float | None = None
    sigma: PositiveFloat | None = None
    lower: float | None = None
    upper: float | None = None
    units: Units = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        flat, given = self.prior.endswith("uniform"), self._given("mean", "sd", "mu", "sigma")
        if flat and (given or len(self._given("lower", "upper")) < 2):
            raise ValueError(f"a {self.prior} prior takes lower and upper, and nothing else")
        if given not in _NEEDS[self.prior]:
            needs = ", or ".join(" and ".join(keys) for keys in _NEEDS[self.prior])
            raise ValueError(f"a {self.prior} prior takes {needs}")
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ValueError("lower must be less than upper")
        if self.prior.startswith("log"):
            for key in self._given("mean", "lower", "upper"):
                if getattr(self, key) <= 0 and (flat or key != "lower"):
                    hint = "; mu and sigma describe its logarithm" if key == "mean" else ""
                    raise ValueError(f"{key} of a {self.prior} prior must be positive{hint}")
        return self

    def marginal(self) -> Marginal:
        logarithmic = self.prior.startswith("log")
        lower = -math.inf if self.lower is None else self.lower
        upper = math.inf if self.upper is None else self.upper
        if logarithmic:
            lower, upper = math.log(lower) if lower > 0 else -math.inf, math.log(upper)
        if self.mu is not None and self.sigma is not None:
            return Marginal(Normal(self.mu, self.sigma, lower, upper), logarithmic)
        if self.mean is None or self.sd is None:
            return Marginal(Uniform(lower, upper), logarithmic)
        if not logarithmic:
            return Marginal(Normal(self.mean, self.sd, lower, upper))
        variance = math.log1p((self.sd / self.mean) ** 2)
        mu = math.log(self.mean) - variance / 2
        return Marginal(Normal(mu, math.sqrt(variance), lower, upper), logarithmic)
