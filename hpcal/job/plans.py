"""The [method] table."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hpcal.job.section import Section
from hpcal.methods import KalmanPlan

MOST_SIMULATIONS = 10_000_000
USUAL_ENSEMBLE = 100
MEMBERS_PER_PARAMETER = 10
USUAL_ITERATIONS = 10
ITERATIONS_TO_CONVERGE = 30  # a cap, for the methods that stop by themselves
SWEEPS = 8  # through all the parameters, by an ensemble that cannot span them
OWNERS = dict.fromkeys(["start", "kernel", "classic", "train_on"], "ces") | dict.fromkeys(
    ["localisation", "inflation"], "eki"
)


class MethodSettings(Section):
    name: Literal["ces", "eki", "eks", "uki"]
    ensemble: Annotated[int, Field(ge=2, le=1_000_000)] | None = None
    iterations: Annotated[int, Field(ge=1, le=10_000)] | None = None
    simulations: Annotated[int, Field(ge=2, le=MOST_SIMULATIONS)] | None = None
    draws: int = Field(4000, ge=100, le=10_000_000)
    threads: int = Field(1, ge=1, le=1024)
    start: Literal["eki", "eks", "uki"] | None = None
    kernel: Literal["matern12", "matern32", "matern52", "rbf", "rational_quadratic"] | None = None
    classic: bool | None = None
    train_on: Annotated[int, Field(ge=1)] | None = None
    localisation: bool | None = None
    inflation: bool | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, owner in OWNERS.items():
            if getattr(self, key) is not None and self.name != owner:
                raise ValueError(f"{key} is a setting of {owner}, and this method is {self.name}")
        if self.train_on and not self.classic:
            raise ValueError("train_on needs classic = true")
        if self.classic and self.start not in (None, "eki"):
            raise ValueError(f"classic = true starts with eki, and start is {self.start}")
        return self

    @property
    def module(self) -> str:
        """The one that meets `methods.Method`."""
        return f"hpcal.methods.{'classic' if self.classic else self.name}"

    def plan(self, parameters: int) -> KalmanPlan:
        """Fill in the sizes that were left out, within the budget."""
        ensemble, iterations = self._sizes(parameters)
        runs, budget = ensemble * iterations, self.simulations or MOST_SIMULATIONS
        if runs > budget:
            raise ValueError(
                f"method: {ensemble} members x {iterations} iterations is over the budget of "
                f"{budget} simulations"
            )
        if ensemble < (smallest := self._smallest_ensemble(parameters)):
            name = self.name + (f" with start = {self.start}" if self.start else "")
            raise ValueError(f"method: {name} needs an ensemble of at least {smallest} here")
        if self.name == "ces" and runs < (fewest := 4 * (parameters + 1)):
            raise ValueError(f"method: ces needs at least {fewest} simulations for its emulator")
        options = self.model_dump(include=set(OWNERS) - {"classic"}, exclude_none=True)
        if self.name == "eki" and ensemble <= parameters:
            options = {"localisation": True, "inflation": True} | options
        return KalmanPlan(ensemble, iterations, self.draws, **options)

    def _smallest_ensemble(self, parameters: int) -> int:
        if "uki" in (self.name, self.start):
            return 2 * parameters + 1
        return parameters + 1 if self.classic else 2

    def _sizes(self, parameters: int) -> tuple[int, int]:
        ensemble, iterations = self.ensemble, self.iterations
        if budget := self.simulations:
            usual = max(
                budget // USUAL_ITERATIONS, parameters + 3, self._smallest_ensemble(parameters)
            )
            if self.name == "eki" and budget < 3 * usual:  # localisation and inflation do better
                usual = max(budget // USUAL_ITERATIONS, min(budget, 4))
            ensemble = ensemble or (budget // iterations if iterations else usual)
            return ensemble, iterations or max(1, budget // ensemble)
        if self.name == "uki":
            ensemble = ensemble or max(USUAL_ENSEMBLE // 2, 4 * parameters + 2)
        ensemble = ensemble or max(USUAL_ENSEMBLE, MEMBERS_PER_PARAMETER * parameters)
        if self.name == "ces":
            return ensemble, iterations or USUAL_ITERATIONS
        cap = max(ITERATIONS_TO_CONVERGE, SWEEPS * parameters // ensemble)
        return ensemble, iterations or min(cap, MOST_SIMULATIONS // ensemble)
