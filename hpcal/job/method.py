"""The [method] table."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hpcal.job.plans import MOST_SIMULATIONS, design_plan, kalman_plan, rounds_plan
from hpcal.job.section import RunPath, Section
from hpcal.methods import Plan

FEWEST_DRAWS, MOST_DRAWS = 100, 10_000_000
KALMAN = "ces", "eki", "eks", "uki"
NEURAL = "npe", "snpe", "nle", "nre"
OWNERS = {
    **dict.fromkeys(["classic", "train_on"], ("ces",)),
    **dict.fromkeys(["design", "rule", "batch"], ("boed",)),
    "kernel": ("ces", "boed"),
    **dict.fromkeys(["localisation", "inflation"], ("eki",)),
    **dict.fromkeys(["ensemble", "iterations"], KALMAN + NEURAL),
    "start": ("ces", *NEURAL),
    "rounds": ("snpe", "nle", "nre", "boed"),
    "estimator": ("npe", "snpe", "nle"),
    "proposal": ("snpe",),
    "device": NEURAL,
    "keep": ("abc",),
}


class MethodSettings(Section):
    name: Literal["ces", "eki", "eks", "uki", "npe", "snpe", "nle", "nre", "abc", "boed"]
    ensemble: Annotated[int, Field(ge=2, le=1_000_000)] | None = None
    iterations: Annotated[int, Field(ge=1, le=10_000)] | None = None
    rounds: Annotated[int, Field(ge=1, le=100)] | None = None
    simulations: Annotated[int, Field(ge=2, le=MOST_SIMULATIONS)] | None = None
    draws: int = Field(4000, ge=FEWEST_DRAWS, le=MOST_DRAWS)
    threads: int = Field(1, ge=1, le=1024)
    start: Literal["eki", "eks", "uki", "prior"] | None = None
    kernel: Literal["matern12", "matern32", "matern52", "rbf", "rational_quadratic"] | None = None
    classic: bool | None = None
    train_on: Annotated[int, Field(ge=1)] | None = None
    localisation: bool | None = None
    inflation: bool | None = None
    estimator: Literal["nsf", "maf", "mdn"] | None = None
    proposal: Literal["truncated", "atomic"] | None = None
    device: Literal["auto", "cpu", "cuda"] | None = None
    keep: Annotated[int, Field(ge=10)] | None = None
    design: Literal["adaptive", "static", "lhs", "random", "even"] | None = None
    rule: Literal["log_variance", "pce"] | None = None
    batch: Annotated[int, Field(ge=1)] | None = None
    reuse: RunPath | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, owners in OWNERS.items():
            if getattr(self, key) is not None and self.name not in owners:
                raise ValueError(
                    f"{key} is a setting of {', '.join(owners)}, and this method is {self.name}"
                )
        starts = ("prior", "eki") if self.name in NEURAL else ("eki", "eks", "uki")
        if self.start not in (None, *starts):
            raise ValueError(f"{self.name} starts with {' or '.join(starts)}, not {self.start}")
        if self.name in NEURAL and self.start != "eki":
            for key in self._given("ensemble", "iterations"):
                raise ValueError(
                    f'{key} needs start = "eki". The size of {self.name} is set by simulations'
                )
        if self.train_on and not self.classic:
            raise ValueError("train_on needs classic = true")
        if self.classic and self.start not in (None, "eki"):
            raise ValueError(f"classic = true starts with eki, and start is {self.start}")
        if self.batch and self.rounds:
            raise ValueError("give batch or rounds, not both")
        if self.rule and self.design not in (None, "adaptive", "static"):
            raise ValueError(f"rule chooses runs, and design = {self.design} only spreads them")
        return self

    @property
    def module(self) -> str:
        """The one that meets `methods.Method`."""
        if self.name in NEURAL:
            return "hpcal.methods.neural.rounds"
        return f"hpcal.methods.{'classic' if self.classic else self.name}"

    def plan(self, parameters: int, learns_summary: bool = False, latents: int = 0) -> Plan:
        """Fill in the sizes that were left out, within the budget."""
        if learns_summary and self.name not in ("npe", "snpe", "nre"):
            raise ValueError(f"a learned summary needs npe, snpe or nre, and not {self.name}")
        if self.name == "boed":
            return design_plan(self, parameters, latents)
        if latents:
            raise ValueError(f"[latent] needs boed, and this method is {self.name}")
        if self.name in KALMAN:
            return kalman_plan(self, parameters)
        return rounds_plan(self, parameters, learns_summary)
