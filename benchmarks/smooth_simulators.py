"""Random smooth simulators on the unit cube. Each output has an sd of 1 there."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hpcal.arrays import Floats


@dataclass(frozen=True)
class Simulator:
    """Output j is sin(ω aⱼ·(x - ½) + bⱼ) + tanh(ω cⱼ·(x - ½)). The last one is latent."""

    seed: int
    parameters: int
    outputs: int
    frequency: float
    scatter: float = 0.0  # the sd of the noise that each run draws

    @cached_property
    def _coefficients(self) -> tuple[Floats, Floats, Floats, Floats]:
        rng = np.random.default_rng([self.seed, self.parameters])
        ways = rng.standard_normal((2, self.outputs + 1, self.parameters))
        a, c = self.frequency * ways / np.linalg.norm(ways, axis=2, keepdims=True)
        b = rng.uniform(0, 2 * np.pi, self.outputs + 1)
        return a, b, c, _waves(rng.random((4000, self.parameters)), a, b, c).std(axis=0)

    def mean(self, x: Floats) -> Floats:
        *coefficients, sds = self._coefficients
        return _waves(x, *coefficients) / sds

    def __call__(self, theta: dict[str, float], rng: np.random.Generator) -> Floats:
        mean = self.mean(np.array([*theta.values()]))
        return mean + self.scatter * rng.standard_normal(len(mean))

    def job(self, folder: Path, values: Floats, noise_sd: float, **method: Any) -> dict[str, Any]:
        (folder / "model.py").write_text(
            f"import sys\nsys.path.append({os.fspath(Path(__file__).parent)!r})\n"
            f"from smooth_simulators import Simulator\nrun = {self!r}\n"
        )
        uniform = {"prior": "uniform", "lower": 0, "upper": 1}
        return {
            "seed": self.seed,
            "model": {"python": f"{folder}/model.py:run"},
            "parameters": {f"x{index}": uniform for index in range(self.parameters)},
            "observations": {"values": values} | ({"noise_sd": noise_sd} if noise_sd else {}),
            "latent": {"z": {"output": -1}},
            "method": {"name": "boed"} | method,
        }


def _waves(x: Floats, a: Floats, b: Floats, c: Floats) -> Floats:
    return np.sin((x - 0.5) @ a.T + b) + np.tanh((x - 0.5) @ c.T)
