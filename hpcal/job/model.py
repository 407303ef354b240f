"""The [model] table."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_serializer, field_validator, model_validator

from hpcal.errors import suggestion
from hpcal.job.section import ExistingPath, Function, Section
from hpcal.models import Model
from hpcal.models.cz import grid, mean_state
from hpcal.models.cz.parameters import POSITIVE, SEASONS, STANDARD
from hpcal.models.python import PythonModel
from hpcal.store.files import checksum

MOST_YEARS = 100_000


class CzSettings(Section):
    builtin: Literal["cz"]
    years: Annotated[float, Field(ge=1 / grid.STEPS_PER_YEAR, le=MOST_YEARS)] | None = None
    spin_up: int = Field(20, ge=1, le=MOST_YEARS)
    season: Literal[SEASONS] = "cycle"  # type: ignore[valid-type]
    precision: Literal["float64", "float32"] = "float64"
    climatology: ExistingPath = mean_state.SHIPPED
    fixed: dict[str, float] = Field(default_factory=dict)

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


class PythonSettings(Section):
    python: Function
    fixed: dict[str, float] = Field(default_factory=dict)

    def check_names(self, names: Iterable[str], where: str) -> None:
        """The user's function takes any."""

    def build(self) -> Model:
        return PythonModel(self.python)


def _kind(table: Any) -> str:
    is_python = "python" in table if isinstance(table, dict) else isinstance(table, PythonSettings)
    return "<python>" if is_python else "<builtin>"


ModelSettings = Annotated[
    Annotated[CzSettings, Tag("<builtin>")] | Annotated[PythonSettings, Tag("<python>")],
    Discriminator(_kind),
]
