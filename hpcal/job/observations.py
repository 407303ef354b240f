"""The [observations] and [summary] tables."""

from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, model_validator

from hpcal.arrays import Floats
from hpcal.job.covariances import CovarianceMatrix
from hpcal.job.section import Columns, ExistingFile, Function, OneOrMore, Section, Units
from hpcal.observations.period import moment

ErrorKind = Literal["noise", "discrepancy"]
Sds = Annotated[OneOrMore[NonNegativeFloat], Field(min_length=1)]
FILE_KEYS = "column", "variable", "missing", "date_format"  # which say how to read it


class ObservationSettings(Section):
    truth: dict[str, float] | None = None
    values: Annotated[list[float], Field(min_length=1)] | None = None
    file: ExistingFile | None = None
    statistics: Annotated[dict[str, float], Field(min_length=1)] | None = None
    column: Columns | None = None
    variable: Columns | None = None
    missing: OneOrMore[float] | None = None
    date_format: str | None = None
    start: Annotated[str, BeforeValidator(partial(moment, is_end=False))] | None = None
    end: Annotated[str, BeforeValidator(partial(moment, is_end=True))] | None = None
    anomalies: bool | None = None
    running_mean: Literal[1, 3, 5] | None = None
    noise_sd: Sds | None = None
    noise_cov: CovarianceMatrix | None = None
    discrepancy_sd: Sds | None = None
    discrepancy_cov: CovarianceMatrix | None = None
    units: Units = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._need_one_of("truth", "values", "file", "statistics")
        for error in ("noise", "discrepancy"):
            if len(self._given(f"{error}_sd", f"{error}_cov")) > 1:
                raise ValueError(f"give {error}_sd or {error}_cov, not both")
        for key in () if self.file else self._given(*FILE_KEYS):
            raise ValueError(f"{key} goes with file")
        if self.column and self.variable:
            raise ValueError("give column or variable, not both")
        if self.start and self.end and self.start[: len(self.end)] > self.end:
            raise ValueError("start comes after end")
        return self

    @property
    def columns(self) -> list[str | int]:
        return self.column or self.variable or []

    def stated(self, error: ErrorKind) -> tuple[list[float] | None, Floats | None]:
        """Its sds and its covariance matrix, of which at most one is given."""
        return getattr(self, f"{error}_sd"), getattr(self, f"{error}_cov")

    def has(self, error: ErrorKind) -> bool:
        return any(np.any(form) for form in self.stated(error) if form is not None)


class SummarySettings(Section):
    kind: Literal["window_means", "enso_statistics", "learned"] | None = None
    python: Function | None = None
    window: PositiveInt | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._need_one_of("kind", "python")
        if (self.kind == "window_means") != (self.window is not None):
            raise ValueError('window and kind = "window_means" go together')
        return self
