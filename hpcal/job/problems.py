"""The [model] tables of the small test problems."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from hpcal.arrays import Floats
from hpcal.job.model import BuiltinSettings
from hpcal.models import Model, curves, lorenz63
from hpcal.models.formula import FormulaModel
from hpcal.observations.summaries import NamedSummary
from hpcal.store.simulations import Labels


class _CurveSettings(BuiltinSettings):
    points: ClassVar[Floats]
    equation: ClassVar[str]

    @property
    def output_length(self) -> int:
        return len(self.points)

    @property
    def labels(self) -> Labels:
        output = {"long_name": self.equation, "coordinates": "x"}
        return Labels({"x": ("value", self.points)}, {"output": output})


class PolynomialSettings(_CurveSettings):
    standard: ClassVar[Mapping[str, float]] = {"a": 0.9, "b": -0.5, "c": -0.1, "d": 0.3}
    points = curves.POLYNOMIAL_POINTS
    equation = "a x^3 + b x^2 + c x + d"

    def build(self) -> Model:
        return FormulaModel(curves.polynomial, self.standard)


class SineSettings(_CurveSettings):
    standard: ClassVar[Mapping[str, float]] = {"a": 0.75, "b": 1.2, "c": 0.0}
    points = curves.SINE_POINTS
    equation = "a sin(b x + c)"

    def build(self) -> Model:
        return FormulaModel(curves.sine, self.standard)


class Lorenz63Settings(BuiltinSettings):
    standard: ClassVar[Mapping[str, float]] = {"beta": 2.667, "rho": 28.0, "sigma": 10.0}
    own_summary = NamedSummary(
        lorenz63.window_moments, tuple(f"window[{n}]" for n in range(lorenz63.WINDOWS))
    )

    def build(self) -> Model:
        return FormulaModel(lorenz63.trajectory, self.standard)

    @property
    def output_length(self) -> int:
        return lorenz63.STEPS * len(lorenz63.COMPONENTS)

    @property
    def labels(self) -> Labels:
        times = lorenz63.TIME_STEP * np.arange(1.0, lorenz63.STEPS + 1)
        return Labels(
            {
                "time": ("value", times.repeat(len(lorenz63.COMPONENTS))),
                "component": ("value", np.tile(lorenz63.COMPONENTS, lorenz63.STEPS)),
            },
            {"output": {"long_name": "Lorenz-63 state", "coordinates": "time component"}},
        )
