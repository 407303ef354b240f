"""The [model] table: all that the other parts ask of a model before it is built."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hpcal.errors import BadInput, suggestion
from hpcal.job.observations import ObservationSettings
from hpcal.job.section import Function, Section
from hpcal.models import Model
from hpcal.models.python import PythonModel
from hpcal.observations.records import Period
from hpcal.observations.summaries import Comparison, NamedSummary
from hpcal.store.simulations import Labels

LONGEST_TIMEOUT = 2_000_000  # seconds, or 23 days
CANNOT_LAUNCH = "hpcal cannot run a model with external = true: use `hpcal design`"


class ModelSettings(Section):
    # Every parameter, with the value that it has unless the job sets it. Empty if unknown.
    standard: ClassVar[Mapping[str, float]] = {}
    is_deterministic: ClassVar[bool] = False  # True only where that is known without a run
    own_summary: ClassVar[NamedSummary | None] = None  # for a job that has no [summary]
    # A module whose compiled code one worker makes for all: it has `export` and `adopt`.
    kernel: ClassVar[str | None] = None

    fixed: dict[str, float] = Field(default_factory=dict)
    timeout: Annotated[float, Field(gt=0, le=LONGEST_TIMEOUT)] | None = None
    fields: bool = False

    @model_validator(mode="after")
    def _check_fixed_and_fields(self) -> Self:
        self.check_names(self.fixed, "fixed")
        if self.fields:
            self.check_fields()
        return self

    @abstractmethod
    def build(self) -> Model: ...

    def check_names(self, names: Iterable[str], where: str) -> None:
        """Raises ValueError for a parameter that the model is known to lack."""

    def check_fields(self) -> None:
        """Raises ValueError if a run's fields cannot be stored."""
        raise ValueError("this model has no fields")

    @property
    def output_length(self) -> int | None:
        """None where only a run can tell."""
        return None

    @property
    def labels(self) -> Labels:
        return Labels()

    @property
    def takes_length_from_record(self) -> bool:
        return False

    @property
    def stated_period(self) -> Period | None:
        """The months that a run covers, for observations that name none."""
        return None

    def fitted_to_record(
        self, period: Period, observations: ObservationSettings, comparison: Comparison
    ) -> tuple[Self, Comparison]:
        """The model and the comparison for a monthly record."""
        return self, comparison


class PythonSettings(ModelSettings):
    python: Function

    def build(self) -> Model:
        self.python.load()  # which is no part of a run's time
        return PythonModel(self.python)


class ExternalSettings(ModelSettings):
    """The user makes the runs, and brings their results in tables."""

    external: Literal[True]
    noisy: bool = False

    def build(self) -> Model:
        raise BadInput(CANNOT_LAUNCH)


class BuiltinSettings(ModelSettings):
    is_deterministic = True

    builtin: str

    def check_names(self, names: Iterable[str], where: str) -> None:
        for name in names:
            if name not in self.standard:
                hint = suggestion(name, self.standard)
                raise ValueError(f"{where}: {self.builtin} has no parameter {name!r}; {hint}")
