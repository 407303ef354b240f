"""A kernel's machine code: on disk where that is possible, and passed between workers."""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps


class KernelCache(NullCache):
    """For a function that spans its folder and this one, and does not use Numba's allocator."""

    def __init__(self, function: Any) -> None:
        self.code: dict[Any, Any] = {}
        self.folders = Path(function.__code__.co_filename).parent, Path(__file__).parent
        self.disk = None
        with suppress(RuntimeError):  # Numba has found no folder that it can write in
            self.disk = FunctionCache(function)._cache_file

    def export(self) -> bytes:
        return dumps(self.code)

    def adopt(self, exported: bytes) -> None:
        self.code |= pickle.loads(exported)

    def load_overload(self, signature: Any, context: Any) -> Any:
        key = self._key(signature, context.codegen())
        if key not in self.code and self.disk and (stored := self.disk.load(key)):
            self.code[key] = stored
        # Numba would first load its whole compiler, which costs each worker 40 MB and 0.15 s.
        return CompileResult._rebuild(context, *self.code[key]) if key in self.code else None

    def save_overload(self, signature: Any, result: Any) -> None:
        key = self._key(signature, result.codegen)
        self.code[key] = result._reduce()
        if self.disk:
            with suppress(OSError):  # such as a full disk: the next job compiles again
                self.disk.save(key, self.code[key])

    def _key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        # Numba watches the function's own file alone, and would miss a change in the others.
        paths = (path for folder in self.folders for path in sorted(folder.glob("*.py")))
        sources = b"".join(path.read_bytes() for path in paths)
        return signature, codegen.magic_tuple(), hashlib.sha256(sources).hexdigest()
