"""The kernel's machine code on disk."""

import hashlib
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache


class KernelCache(FunctionCache):
    """Numba's cache, for a function that spans this folder and does not use Numba's allocator."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        # Numba watches the function's own file alone, and would miss a change in the others.
        sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        return *super()._index_key(signature, codegen), hashlib.sha256(sources).hexdigest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load its whole compiler, which costs each worker 40 MB and 0.15 s.
        return self._load_overload(signature, context)
