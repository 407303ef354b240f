"""A function in one of the user's files."""

import ast
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.machinery import all_suffixes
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
        _loaded.clear()
        while _modules:
            sys.modules.pop(_modules.popitem()[1].__name__, None)
        folders = [folder for folder in sys.path if folder not in path]
        theirs = {name for name in set(sys.modules) - known if _lies_in(folders, name)}
        sys.path[:] = path
        for name in [name for name in sys.modules if name.partition(".")[0] in theirs]:
            del sys.modules[name]


def _lies_in(folders: list[str], name: str) -> bool:
    """Whether that module or package is directly in one of the folders."""
    if "." in name or not (spec := getattr(sys.modules[name], "__spec__", None)):
        return False
    places = spec.submodule_search_locations or [str(spec.origin)]
    return any(str(Path(place).parent) in folders for place in places)


@dataclass(frozen=True)
class UserFunction:
    file: Path
    name: str
    source: bytes = field(repr=False)  # read once, so that an edit cannot change a live run

    def __call__(self, *arguments: Any) -> Floats:
        """The function's result as a vector."""
        function = _loaded.get(self) or self.load()
        try:
            result = function(*arguments)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise FailedRun(self._describe(error)) from None
        try:
            values = _real_numbers(result)
        except (TypeError, ValueError, OverflowError):
            kind = getattr(result, "dtype", type(result).__name__)
            raise FailedRun(f"{self.name} returned {kind}, not real numbers") from None
        if values.ndim > 1 or not values.size:
            raise FailedRun(f"{self.name} returned shape {values.shape}, not a 1-D array of values")
        return values

    def load(self) -> Callable[..., Any]:
        module = _modules.get((self.file, self.source)) or self._execute()
        functions = {name: value for name, value in vars(module).items() if callable(value)}
        if self.name not in functions:
            hint = f"; {suggestion(self.name, functions)}" if functions else ""
            raise BadInput(f"{self.file} has no function {self.name!r}{hint}")
        _loaded[self] = functions[self.name]
        return functions[self.name]

    def _execute(self) -> types.ModuleType:
        # Under its own name, processes that the model spawns can import it too.
        stem = self.file.stem
        is_free = stem.isidentifier() and stem not in {*sys.modules, *sys.stdlib_module_names}
        module = types.ModuleType(stem if is_free else f"hpcal_user_{len(_modules)}")
        module.__file__ = str(self.file)
        sys.modules[module.__name__] = _modules[self.file, self.source] = module
        if str(self.file.parent) not in sys.path:
            # As for a script: it may import its neighbours.
            sys.path.insert(0, str(self.file.parent))
        try:
            exec(compile(self.source, self.file, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del _modules[self.file, self.source], sys.modules[module.__name__]
            raise BadInput(f"cannot load {self.file}: {self._describe(error)}") from None
        return module

    def neighbours(self) -> list[Path]:
        """The modules and packages beside the file that it imports, directly or through others."""
        folder, found, sources = self.file.parent, {self.file}, [self.source]
        while sources:
            for name in _imported_names(sources.pop()):
                paths = {folder / f"{name}{suffix}" for suffix in all_suffixes()}
                paths |= set(_modules_in(folder / name))
                for path in filter(Path.is_file, paths - found):
                    found.add(path)
                    sources += [path.read_bytes()] if path.suffix == ".py" else []
        return sorted(found - {self.file})

    def _describe(self, error: BaseException) -> str:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == str(self.file)]
        place = f" ({self.file.name}, line {lines[-1]})" if lines else ""
        return f"{type(error).__name__}: {error}{place}"


_modules: dict[tuple[Path, bytes], types.ModuleType] = {}
_loaded: dict[UserFunction, Callable[..., Any]] = {}


def _real_numbers(result: Any) -> Floats:
    values = np.array(result, ndmin=1, subok=True)
    if result is None or values.dtype.kind == "c":
        raise TypeError
    values = values.astype(float, copy=False)
    return values if type(values) is np.ndarray else np.asarray(np.ma.filled(values, np.nan))


def _modules_in(package: Path) -> Iterator[Path]:
    """Those that Python could import, which leaves out editors' copies."""
    for path in package.iterdir() if package.is_dir() else ():
        if path.name.partition(".")[0].isidentifier() and path.name != "__pycache__":
            yield from [path] if path.suffix in (".py", ".so") else _modules_in(path)


def _imported_names(source: bytes) -> set[str]:
    names: list[str] = []
    with suppress(SyntaxError, ValueError):  # loading the file reports it
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return {name.partition(".")[0] for name in names} - {"hpcal"}
