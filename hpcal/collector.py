"""The garbage collector, which took a third of a short command.

Imports make up to a million objects that stay, and each collection would walk them all.
"""

import atexit
import gc

_RARELY = 100_000, 20, 100
_usual = gc.get_threshold()


def relax() -> None:
    """For a process that is hpcal's own."""
    gc.set_threshold(*_RARELY)
    atexit.register(gc.freeze)


def restore() -> None:
    """Before a user's code, which may leave large arrays or open files to the collector."""
    if gc.get_threshold()[0] == _RARELY[0]:  # early releases of Python 3.14 drop the third
        gc.freeze()
        gc.set_threshold(*_usual)
        atexit.unregister(gc.freeze)
