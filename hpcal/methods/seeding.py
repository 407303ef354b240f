"""Torch's random numbers, tied to a method's own."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(rng: np.random.Generator, device: str = "cpu") -> Iterator[None]:
    """sbi and Pyro draw from torch's global generator, which is the user's."""
    with torch.random.fork_rng([torch.cuda.current_device()] if device == "cuda" else []):
        generators = [torch.default_generator]
        if device == "cuda":
            generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
        seed = int(rng.integers(2**62))
        for generator in generators:
            generator.manual_seed(seed)
        yield
