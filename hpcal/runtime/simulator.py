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
from hpcal.observations.summaries import Comparison
from hpcal.runtime.child import ChildModel
from hpcal.usercode import forgetting_user_modules

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_models: dict[str, Model] = {}
_undo = ExitStack()


@dataclass(frozen=True)
class Simulator:
    """Travels with each task. A worker builds its model once, and knows it again by the token."""

    settings: ModelSettings
    seed: int
    names: list[str] = field(default_factory=list)
    comparison: Comparison | None = None
    kernel: bytes = b""  # compiled by another worker
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def build(self) -> Model:
        """In this process."""
        if self.kernel and self.settings.kernel:
            import_module(self.settings.kernel).adopt(self.kernel)
        model = self.settings.build()
        # Each core has a worker already. A user's own setting is kept.
        if not any(name in os.environ for name in _THREAD_SETTINGS):
            _undo.enter_context(threadpool_limits(1))
        return model

    def get_ready(self) -> None:
        """All that is no part of a run's time."""
        if self.token not in _models:
            timeout = self.settings.timeout
            _models[self.token] = ChildModel(self.build, timeout) if timeout else self.build()
        if isinstance(model := _models[self.token], ChildModel):
            model.start()

    def run(self, theta: Mapping[str, float], rng: np.random.Generator) -> dict[str, Floats]:
        settings = self.settings
        arrays = _models[self.token].run({**settings.fixed, **theta}, rng, settings.fields)
        if not np.isfinite(arrays["output"]).all():
            raise FailedRun("the output holds NaN or infinity")
        if self.comparison:
            arrays |= self.comparison.arrays(arrays["output"])
        return arrays


@contextmanager
def forgetting_models() -> Iterator[None]:
    with forgetting_user_modules(), _undo:
        try:
            yield
        finally:
            while _models:
                if isinstance(model := _models.popitem()[1], ChildModel):
                    model.close()
