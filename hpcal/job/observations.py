"""The [observations] and [summary] tables."""

import datetime
import re
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, model_validator

from hpcal.arrays import Floats
from hpcal.job.covariances import CovarianceMatrix
from hpcal.job.section import ExistingFile, Function, Section


def _month(text: Any) -> int:
    """Months since January of the year 0."""
    if isinstance(text, datetime.date):
        return 12 * text.year + text.month - 1
    found = re.fullmatch(r"(\d{4})[-/](0?[1-9]|1[0-2])([-/]\d\d?)?", str(text))
    if not found:
        raise ValueError(f'should be a month like "1950-01", and is {text!r}')
    return 12 * int(found[1]) + int(found[2]) - 1


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


ErrorKind = Literal["noise", "discrepancy"]
Month = Annotated[int, BeforeValidator(_month)]
Sds = Annotated[list[NonNegativeFloat], BeforeValidator(_listed), Field(min_length=1)]


class ObservationSettings(Section):
    truth: dict[str, float] | None = None
    values: Annotated[list[float], Field(min_length=1)] | None = None
    file: ExistingFile | None = None
    statistics: Annotated[dict[str, float], Field(min_length=1)] | None = None
    column: str | None = None
    start: Month | None = None
    end: Month | None = None
    noise_sd: Sds | None = None
    noise_cov: CovarianceMatrix | None = None
    discrepancy_sd: Sds | None = None
    discrepancy_cov: CovarianceMatrix | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._need_one_of("truth", "values", "file", "statistics")
        for error in ("noise", "discrepancy"):
            if len(self._given(f"{error}_sd", f"{error}_cov")) > 1:
                raise ValueError(f"give {error}_sd or {error}_cov, not both")
        if self.column and not self.file:
            raise ValueError("column goes with file")
        if self.start is not None and self.end is not None and self.start > self.end:
            raise ValueError("start comes after end")
        return self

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
