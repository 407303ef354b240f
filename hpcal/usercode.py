"""A function in one of the user's files."""

import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import BadInput, FailedRun, suggestion


@contextmanager
def forgetting_user_modules() -> Iterator[None]:
    """A later job may have other modules of the same names beside its files."""
    path, known = list(sys.path), set(sys.modules)
    try:
        yield
    finally:
        folders = [folder for folder in sys.path if folder not in path]
        sys.path[:] = path
        for name in set(sys.modules) - known:
            package, file = name.partition(".")[0], getattr(sys.modules[name], "__file__", None)
            homes = tuple(str(Path(folder, package)) for folder in folders)
            if package not in known and str(file).startswith(homes):
                del sys.modules[name]


@dataclass(frozen=True)
class UserFunction:
    file: Path
    name: str

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return UserFunction, (self.file, self.name)  # each process loads the file for itself

    def __call__(self, *arguments: Any) -> Floats:
        """The function's result as a vector."""
        function = self._function
        try:
            result = function(*arguments)
        except (Exception, SystemExit) as error:
            raise FailedRun(self._describe(error)) from None
        try:
            if result is None or np.iscomplexobj(result):
                raise TypeError
            values: Floats = np.atleast_1d(
                np.ma.filled(np.ma.array(result, float, copy=True), np.nan)
            )
        except (TypeError, ValueError):
            kind = getattr(result, "dtype", type(result).__name__)
            raise FailedRun(f"{self.name} returned {kind}, not real numbers") from None
        if values.ndim > 1 or not values.size:
            raise FailedRun(f"{self.name} returned shape {values.shape}, not a 1-D array of values")
        return np.asarray(values)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        module = types.ModuleType(f"hpcal_user_{self.file.stem}")
        module.__file__ = str(self.file)
        sys.modules[module.__name__] = module
        if str(self.file.parent) not in sys.path:
            # As for a script: it may import its neighbours.
            sys.path.insert(0, str(self.file.parent))
        try:
            exec(compile(self.file.read_bytes(), self.file, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise BadInput(f"cannot load {self.file}: {self._describe(error)}") from None
        functions = {name: value for name, value in vars(module).items() if callable(value)}
        if self.name not in functions:
            hint = f"; {suggestion(self.name, functions)}" if functions else ""
            raise BadInput(f"{self.file} has no function {self.name!r}{hint}")
        return functions[self.name]

    def _describe(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(self.file)]
        place = f" ({self.file.name}, line {lines[-1]})" if lines else ""
        return f"{type(error).__name__}: {error}{place}"
