"""The versions that a result records."""

import platform
from functools import cache
from importlib.metadata import version

_LIBRARIES = "hpcal numpy scipy numba torch gpytorch pyro-ppl sbi zuko h5py mpi4py"


@cache
def library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: version(name) for name in _LIBRARIES.split()
    }
