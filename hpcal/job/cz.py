"""The [model] table of the Cane-Zebiak model."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from hpcal.errors import BadInput
from hpcal.job.model import BuiltinSettings
from hpcal.job.observations import ObservationSettings
from hpcal.job.section import ExistingPath
from hpcal.models import Model
from hpcal.models.cz import grid, mean_state
from hpcal.models.cz.labels import cz_labels
from hpcal.models.cz.parameters import POSITIVE, SEASONS, STANDARD, UNITS
from hpcal.observations.enso import EnsoStatistics
from hpcal.observations.period import Period
from hpcal.observations.summaries import Comparison, MonthlyMeans, WindowMeans
from hpcal.store.files import checksum
from hpcal.store.simulations import Labels

MOST_YEARS = 100_000
MOST_FIELD_STEPS = 72_000  # of one run, which then takes 2.8 GB


class CzSettings(BuiltinSettings):
    standard = STANDARD
    known_units = UNITS
    gives_anomalies = True
    kernel = "hpcal.models.cz.kernel"

    years: Annotated[float, Field(ge=1 / grid.STEPS_PER_YEAR, le=MOST_YEARS)] | None = None
    spin_up: int = Field(20, ge=1, le=MOST_YEARS)
    season: Literal[SEASONS] = "cycle"  # type: ignore[valid-type]
    precision: Literal["float64", "float32"] = "float64"
    climatology: ExistingPath = mean_state.SHIPPED

    @field_validator("season", mode="before")
    @classmethod
    def _in_any_case(cls, season: Any) -> Any:
        return season.lower() if isinstance(season, str) else season

    @field_serializer("climatology")
    def _by_contents(self, path: Path) -> str:
        return checksum(*mean_state.source_files(path))

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in POSITIVE:
            if self.fixed.get(name, 1) <= 0:
                raise ValueError(f"fixed: {name} must be positive")
        mean_state.read(self.climatology)
        return self

    def build(self) -> Model:
        from hpcal.models.cz.model import CzModel  # only a process that simulates loads Numba

        return CzModel(self.climatology, self.season, self.precision, self.steps)

    def check_fields(self) -> None:
        if self.steps > MOST_FIELD_STEPS:
            raise ValueError(f"fields are for cz runs of up to {MOST_FIELD_STEPS} steps")

    @property
    def steps(self) -> int:
        return round((self.years or 20) * grid.STEPS_PER_YEAR)

    @property
    def output_length(self) -> int:
        return self.steps

    @property
    def labels(self) -> Labels:
        return cz_labels(self.steps, self.fields)

    def lasting(self, years: float, fewest_steps: int) -> Self:
        if not (fewest := fewest_steps / grid.STEPS_PER_YEAR) <= years <= MOST_YEARS:
            raise BadInput(
                f"years must be from the calibration's {fewest:.4g} to {MOST_YEARS}, "
                f"and is {years:g}"
            )
        return self.model_copy(update={"years": years})

    def for_length(self, length: int) -> Self:
        return self.model_copy(update={"years": length / grid.STEPS_PER_YEAR})

    @property
    def takes_length_from_record(self) -> bool:
        return self.years is None

    @property
    def stated_period(self) -> Period | None:
        months = (self.steps - 1) // grid.STEPS_PER_MONTH - 12 * self.spin_up
        return Period(0, months) if self.years and months > 0 else None

    def fitted_to_record(
        self, period: Period, observations: ObservationSettings, comparison: Comparison
    ) -> tuple[Self, Comparison]:
        if isinstance(comparison.summary, EnsoStatistics) and self.season != "cycle":
            raise BadInput('enso_statistics compares seasons, so it needs model.season = "cycle"')
        if observations.file:
            _check_real_record(str(next(iter(observations.columns), "")), comparison)
        # Month m holds the steps 3m - 1 to 3m + 1, and the output begins with step 1.
        first = grid.STEPS_PER_MONTH * (12 * self.spin_up + period.start % 12) - 2
        years = (first + grid.STEPS_PER_MONTH * period.months) / grid.STEPS_PER_YEAR
        if self.years and self.years < years:
            raise BadInput(
                f"model.years is {self.years:g}, but the spin-up and the record take {years:.1f}; "
                "leave it out"
            )
        to_months = MonthlyMeans(first, grid.STEPS_PER_MONTH, period.months)
        return self.model_copy(update={"years": years}), replace(comparison, to_months=to_months)


def _check_real_record(column: str, comparison: Comparison) -> None:
    if not column.isdigit() and re.sub(r"\D", "", column) in ("12", "3", "4"):
        raise BadInput(f"the cz model gives Niño-3.4, so it cannot be compared with {column}")
    if isinstance(comparison.summary, WindowMeans):
        raise BadInput(
            "the cz model's events do not fall in the record's years, so compare statistics: "
            'add [summary] with kind = "enso_statistics"'
        )
