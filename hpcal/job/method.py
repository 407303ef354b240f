"""The [method] table."""

from typing import Annotated, Literal

from pydantic import Field

from hpcal.job.section import Section
from hpcal.methods import KalmanPlan

MOST_SIMULATIONS = 10_000_000
USUAL_ENSEMBLE = 100
USUAL_ITERATIONS = 10
MEMBERS_PER_PARAMETER = 10


class MethodSettings(Section):
    name: Literal["ces", "eki"]
    ensemble: Annotated[int, Field(ge=2, le=1_000_000)] | None = None
    iterations: Annotated[int, Field(ge=1, le=10_000)] | None = None
    simulations: Annotated[int, Field(ge=2, le=MOST_SIMULATIONS)] | None = None
    draws: int = Field(4000, ge=100, le=10_000_000)
    threads: int = Field(1, ge=1, le=1024)
    start: Literal["eki"] | None = None
    kernel: Literal["matern12", "matern32", "matern52", "rbf", "rational_quadratic"] | None = None
    classic: bool | None = None
    train_on: Annotated[int, Field(ge=1)] | None = None

    def plan(self, parameters: int) -> KalmanPlan:
        """Fill in the sizes that were left out, within the budget."""
        smallest = parameters + 1 if self.name == "ces" else 2
        ensemble, iterations = self.ensemble, self.iterations
        if self.simulations:
            usual = max(self.simulations // USUAL_ITERATIONS, parameters + 3)
            ensemble = ensemble or (self.simulations // iterations if iterations else usual)
            iterations = iterations or max(1, self.simulations // ensemble)
        else:
            ensemble = ensemble or max(USUAL_ENSEMBLE, MEMBERS_PER_PARAMETER * parameters)
            iterations = iterations or USUAL_ITERATIONS
        runs, budget = ensemble * iterations, self.simulations or MOST_SIMULATIONS
        if runs > budget:
            raise ValueError(
                f"method: {ensemble} members x {iterations} iterations is over the budget of "
                f"{budget} simulations"
            )
        if ensemble < smallest:
            raise ValueError(f"method: {self.name} needs an ensemble of at least {smallest} here")
        if self.name == "ces" and runs < (fewest := 4 * (parameters + 1)):
            raise ValueError(f"method: ces needs at least {fewest} simulations for its emulator")
        options = self.model_dump(
            include={"start", "kernel", "classic", "train_on"}, exclude_none=True
        )
        return KalmanPlan(ensemble, iterations, self.draws, **options)
