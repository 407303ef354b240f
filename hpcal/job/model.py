"""The [model] table: all that the other parts ask of a model before it is built."""

import math
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hpcal.errors import BadInput, suggestion
from hpcal.job.observations import ObservationSettings
from hpcal.job.section import Function, Section
from hpcal.models import Model
from hpcal.models.program.model import Program
from hpcal.models.python import BatchedModel, PythonModel
from hpcal.observations.period import Period
from hpcal.observations.summaries import Comparison, NamedSummary
from hpcal.store.simulations import Labels

LONGEST_TIMEOUT = 2_000_000  # seconds, or 23 days
USUAL_BLOCKS = 8  # in a batch, so that several workers have one
USUAL_BLOCK, LARGEST_BLOCK = 1000, 100_000
CANNOT_LAUNCH = "hpcal cannot run a model with external = true: use `hpcal design`"


class ModelSettings(Section):
    # Every parameter, with the value that it has unless the job sets it. Empty if unknown.
    standard: ClassVar[Mapping[str, float]] = {}
    known_units: ClassVar[Mapping[str, str]] = {}  # of parameters, and of the `output`
    is_deterministic: ClassVar[bool] = False  # True only where that is known without a run
    is_program: ClassVar[bool] = False  # which runs in a folder, and may be cut short
    gives_anomalies: ClassVar[bool] = False  # of sea temperature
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
    def build(self) -> Model | Program: ...

    def check_names(self, names: Iterable[str], where: str) -> None:
        """Raises ValueError for a parameter that the model is known to lack."""

    def check_parameters(self, names: Collection[str]) -> None:
        """Raises ValueError if the model cannot be run with just these."""

    @property
    def is_batched(self) -> bool:
        return False

    def block_size(self, runs: int) -> int:
        """How many of a batch's runs go into one call. That decides their random numbers."""
        return 1

    def check_fields(self) -> None:
        """Raises ValueError if a run's fields cannot be stored."""
        raise ValueError("fields: this model has no fields")

    def check_length_is_known(self) -> None:
        """Called where the observations do not tell how long an output is. Raises BadInput."""

    @property
    def output_length(self) -> int | None:
        """None where only a run can tell."""
        return None

    @property
    def labels(self) -> Labels:
        return Labels()

    def for_length(self, length: int) -> Self:
        """Set to give that many values, if its length can be set."""
        return self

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
    batched: Annotated[int, Field(ge=0, le=LARGEST_BLOCK)] | bool = False

    def build(self) -> Model:
        self.python.load()  # which is no part of a run's time
        return BatchedModel(self.python) if self.batched else PythonModel(self.python)

    @property
    def is_batched(self) -> bool:
        return bool(self.batched)

    def block_size(self, runs: int) -> int:
        if self.batched is True:
            return min(math.ceil(runs / USUAL_BLOCKS), USUAL_BLOCK)
        return self.batched or 1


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
