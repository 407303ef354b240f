"""A function in one of the user's files, or in an installed module."""

import ast
import multiprocessing
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from importlib.machinery import PathFinder, all_suffixes
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hpcal import collector
from hpcal.arrays import Floats
from hpcal.errors import BadInput, FailedRun, WrongLength, suggestion

_NOT_THEIRS = __name__, "importlib"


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

    folder: Path  # whose modules it may import
    module: str | None = None  # if it is imported, and not run as a file

    @classmethod
    def in_module(cls, module: str, name: str, folder: Path) -> UserFunction:
        """Found without importing it, in the folder or else installed. Raises ValueError."""
        top, *parts = module.split(".")
        spec = PathFinder.find_spec(top, [str(folder)])
        if not (spec and spec.origin):  # a mere folder gives way to an installed package
            spec = find_spec(top) or spec
        for part in parts:
            places = spec and spec.submodule_search_locations
            spec = PathFinder.find_spec(part, list(places)) if places else None
        if not (spec and spec.has_location and spec.origin):
            raise ValueError(f"there is no module {module}, in {folder} or installed")
        return cls(path := Path(spec.origin), name, path.read_bytes(), folder, module)

    def __call__(self, *arguments: Any) -> Floats:
        """The function's result as a vector."""
        values = self._numbers(*arguments)
        if values.ndim > 1 or not values.size:
            raise FailedRun(f"{self.name} returned shape {values.shape}, not a 1-D array of values")
        return values

    def rows(self, count: int, *arguments: Any) -> Floats:
        values = self._numbers(*arguments)
        values = values[None] if count == 1 == values.ndim else values
        if values.ndim > 2 or len(values) != count or not values.size:
            raise WrongLength(
                f"{self.name} returned shape {values.shape} for {count} run{'s' * (count > 1)}, "
                "and should return a row for each"
            )
        return values.reshape(count, -1)

    def _numbers(self, *arguments: Any) -> Floats:
        function = _loaded.get(self) or self.load()
        # A fork server would run the user's script again, and cannot import a my-model.py.
        if is_unchosen := multiprocessing.get_start_method(allow_none=True) is None:
            multiprocessing.set_start_method("fork")
        try:
            result = function(*arguments)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            failure = FailedRun(self._describe(error))
            failure.traceback = _own_traceback(error)
            raise failure from None
        finally:
            if is_unchosen:
                multiprocessing.set_start_method(None, force=True)
        try:
            return _real_numbers(result)
        except TypeError, ValueError, OverflowError:
            kind = getattr(result, "dtype", type(result).__name__)
            raise FailedRun(f"{self.name} returned {kind}, not real numbers") from None

    def load(self) -> Callable[..., Any]:
        collector.restore()
        if str(self.folder) not in sys.path:
            sys.path.insert(0, str(self.folder))  # as for a script: it may import its neighbours
        try:
            if self.module:
                module = import_module(self.module)
            else:
                module = _modules.get((self.file, self.source)) or self._execute()
        except (Exception, SystemExit) as error:
            raise BadInput(
                f"cannot load {self.module or self.file}:\n{_own_traceback(error)}"
            ) from None
        if not callable(function := getattr(module, self.name, None)):
            functions = [name for name, value in vars(module).items() if callable(value)]
            hint = f"; {suggestion(self.name, functions)}" if functions else ""
            raise BadInput(f"{self.module or self.file} has no function {self.name!r}{hint}")
        _loaded[self] = function
        return function

    def _execute(self) -> types.ModuleType:
        # Under its own name, processes that the model spawns can import it too.
        stem = self.file.stem
        is_free = stem.isidentifier() and stem not in {*sys.modules, *sys.stdlib_module_names}
        module = types.ModuleType(stem if is_free else f"hpcal_user_{len(_modules)}")
        module.__file__ = str(self.file)
        sys.modules[module.__name__] = _modules[self.file, self.source] = module
        try:
            exec(compile(self.source, self.file, "exec"), vars(module))
        except BaseException:
            del _modules[self.file, self.source], sys.modules[module.__name__]
            raise
        return module

    def neighbours(self) -> list[Path]:
        """The modules and packages beside the file that it imports, directly or through others."""
        folder, found = self.folder, {self.file}
        sources = [self.source] if self.file.is_relative_to(folder) else []
        sources += [f"import {self.module}".encode()] if self.module else []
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


def _own_traceback(error: BaseException) -> str:
    """Without hpcal's frames, which come first."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_NOT_THEIRS):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames, limit=-30)).rstrip()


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
