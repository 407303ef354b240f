"""The [model] table."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, Tag, field_serializer, field_validator, model_validator

from hpcal.errors import suggestion
from hpcal.job.section import ExistingPath, Function, Section
from hpcal.models import Model
from hpcal.models.cz import grid, mean_state
from hpcal.models.cz.parameters import POSITIVE, SEASONS, STANDARD
from hpcal.models.python import PythonModel
from hpcal.store.files import checksum

MOST_YEARS = 100_000
MOST_FIELD_STEPS = 72_000  # of one run, which then takes 2.8 GB
LONGEST_TIMEOUT = 2_000_000  # seconds, or 23 days


class _AnyModel(Section):
    # A module whose compiled code one worker makes for all: it has `export` and `adopt`.
    kernel: ClassVar[str | None] = None

    fixed: dict[str, float] = Field(default_factory=dict)
    timeout: Annotated[float, Field(gt=0, le=LONGEST_TIMEOUT)] | None = None
    fields: bool = False

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        self.check_fields(self.fields)
        return self

    def check_fields(self, wanted: bool) -> None:
        if wanted and not (isinstance(self, CzSettings) and self.steps <= MOST_FIELD_STEPS):
            raise ValueError(f"fields are for cz runs of up to {MOST_FIELD_STEPS} steps")


class CzSettings(_AnyModel):
    kernel = "hpcal.models.cz.kernel"

    builtin: Literal["cz"]
    years: Annotated[float, Field(ge=1 / grid.STEPS_PER_YEAR, le=MOST_YEARS)] | None = None
    spin_up: int = Field(20, ge=1, le=MOST_YEARS)
    season: Literal[SEASONS] = "cycle"  # type: ignore[valid-type]
    precision: Literal["float64", "float32"] = "float64"
    climatology: ExistingPath = mean_state.SHIPPED

    @model_validator(mode="before")
    @classmethod
    def _names_a_model(cls, table: Any) -> Any:
        if isinstance(table, dict) and "builtin" not in table:
            keys = [*cls.model_fields, "python"]
            typos = [f" (unknown key {k!r}; {suggestion(k, keys)})" for k in table if k not in keys]
            raise ValueError('give builtin = "cz" or python = "file.py:function"' + "".join(typos))
        return table

    @field_validator("season", mode="before")
    @classmethod
    def _in_any_case(cls, season: Any) -> Any:
        return season.lower() if isinstance(season, str) else season

    @field_serializer("climatology")
    def _by_contents(self, path: Path) -> str:
        return checksum(*mean_state.source_files(path))

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.check_names(self.fixed, "fixed")
        for name in POSITIVE:
            if self.fixed.get(name, 1) <= 0:
                raise ValueError(f"fixed: {name} must be positive")
        mean_state.read(self.climatology)
        return self

    def check_names(self, names: Iterable[str], where: str) -> None:
        for name in names:
            if name not in STANDARD:
                raise ValueError(
                    f"{where}: cz has no parameter {name!r}; {suggestion(name, STANDARD)}"
                )

    @property
    def steps(self) -> int:
        return round((self.years or 20) * grid.STEPS_PER_YEAR)

    def build(self) -> Model:
        from hpcal.models.cz.model import CzModel  # only a process that simulates loads Numba

        return CzModel(self.climatology, self.season, self.precision, self.steps)


class PythonSettings(_AnyModel):
    python: Function

    def check_names(self, names: Iterable[str], where: str) -> None:
        """The user's function takes any."""

    def build(self) -> Model:
        self.python.load()  # which is no part of a run's time
        return PythonModel(self.python)


def _kind(table: Any) -> str:
    is_python = "python" in table if isinstance(table, dict) else isinstance(table, PythonSettings)
    return "<python>" if is_python else "<builtin>"


ModelSettings = Annotated[
    Annotated[CzSettings, Tag("<builtin>")] | Annotated[PythonSettings, Tag("<python>")],
    Discriminator(_kind),
]
