"""Rank 0's threads. Rounding depends on their number, so the job sets it and not the machine."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController


class Threads:
    """Of the libraries that are loaded by now."""

    def __init__(self, count: int) -> None:
        self.count, self.libraries = count, ThreadpoolController()

    @contextmanager
    def limited(self) -> Iterator[None]:
        torch = sys.modules.get("torch")
        before = torch and torch.get_num_threads()
        with self.libraries.limit(limits=self.count):
            if torch:
                torch.set_num_threads(self.count)  # its MKL is out of the controller's sight
            try:
                yield
            finally:
                if torch:
                    torch.set_num_threads(before)
