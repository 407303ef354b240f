"""A model that calls C's `exit`, as Fortran's STOP does.

Left alone, that ends a lone process with status 0, and leaves the other ranks of a job waiting.
"""

import atexit
import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

from hpcal import stop
from hpcal.errors import HpcalError

ISOLATION_HINT = "Stored runs are kept. Set model.timeout and resume: then only that run fails"


@contextmanager
def reporting_exits() -> Iterator[None]:
    libc, watched = ctypes.CDLL(None), {os.getpid()}  # a forked child may exit as it likes

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def on_exit(_: int) -> None:
        if os.getpid() in watched:
            stop.never_return(
                HpcalError(f"the model ended its process, as Fortran's STOP does. {ISOLATION_HINT}")
            )

    def take_back() -> None:
        atexit.unregister(take_back)
        watched.clear()
        libc["__cxa_finalize"](handle)

    # Unlike C's atexit, this pair can take the handler back while Python is still there to run it.
    handle = ctypes.cast(on_exit, ctypes.c_void_p)
    libc["__cxa_atexit"](on_exit, None, handle)
    atexit.register(take_back)  # Python may end while a daemon thread is in the block
    try:
        yield
    finally:
        take_back()
