"""The model as a worker runs it: built once, on one thread, with its output checked."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

from hpcal.arrays import Floats
from hpcal.errors import FailedRun
from hpcal.job.model import ModelSettings
from hpcal.models import Model
from hpcal.models.program.model import Program
from hpcal.models.program.process import THREAD_SETTINGS, Slot
from hpcal.observations.summaries import Comparison
from hpcal.runtime.child import ChildModel
from hpcal.store.workspace import Workspace
from hpcal.usercode import forgetting_user_modules

_models: dict[str, Model | Program] = {}
_undo = ExitStack()


@dataclass(frozen=True)
class Simulator:
    """Travels with each task. A worker builds its model once, and knows it again by the token."""

    settings: ModelSettings
    seed: int
    workspace: Workspace  # for a program, as is the slot
    names: list[str] = field(default_factory=list)
    comparison: Comparison | None = None
    kernel: bytes = b""  # compiled by another worker
    slot: Slot = field(default_factory=Slot)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def build(self) -> Model | Program:
        """In this process."""
        if self.kernel and self.settings.kernel:
            import_module(self.settings.kernel).adopt(self.kernel)
        model = self.settings.build()
        if isinstance(model, Program) and self.names:
            model.prepare([*{*self.names, *self.settings.fixed}])
        # Each core has a worker already. A user's own setting is kept.
        if not any(name in os.environ for name in THREAD_SETTINGS):
            _undo.enter_context(threadpool_limits(1))
        return model

    def get_ready(self) -> None:
        """All that is no part of a run's time."""
        if self.token not in _models:
            _close_models()  # of the calibrations before this one
            timeout = not self.settings.is_program and self.settings.timeout
            _models[self.token] = ChildModel(self.build, timeout) if timeout else self.build()
        if isinstance(model := _models[self.token], ChildModel):
            model.start()

    def run(
        self, theta: Mapping[str, float], rng: np.random.Generator, label: str
    ) -> dict[str, Floats]:
        settings, model = self.settings, _models[self.token]
        if settings.is_batched:
            rows = self.run_block({name: np.array([x]) for name, x in theta.items()}, 1, rng)
            return self.accepted({"output": rows[0]})
        theta = {**settings.fixed, **theta}
        if isinstance(model, Program):
            return model.run(theta, rng, self.workspace, label, self.slot, self.accepted)
        return self.accepted(model.run(theta, rng, settings.fields))

    def run_block(self, theta: Mapping[str, Floats], size: int, rng: np.random.Generator) -> Floats:
        """A batched model's outputs, a row for each run, as yet unchecked."""
        model = _models[self.token]
        assert not isinstance(model, Program)
        fixed = {name: np.full(size, value) for name, value in self.settings.fixed.items()}
        return model.run({**fixed, **theta}, rng, False)["output"]

    def accepted(self, arrays: dict[str, Floats]) -> dict[str, Floats]:
        """With what is stored beside the output. Raises FailedRun."""
        output, comparison = arrays["output"], self.comparison
        if not (is_sound := np.isfinite(output)).all() and (
            np.isinf(output).any() or not (comparison and comparison.are_gaps(~is_sound))
        ):
            raise FailedRun(
                f"{np.sum(~is_sound)} of the output's {len(output)} values are missing, NaN or "
                "infinite"
            )
        return arrays | comparison.arrays(output) if comparison else arrays


@contextmanager
def forgetting_models() -> Iterator[None]:
    with forgetting_user_modules(), _undo:
        try:
            yield
        finally:
            _close_models()


def _close_models() -> None:
    while _models:
        if isinstance(model := _models.popitem()[1], ChildModel | Program):
            model.close()
