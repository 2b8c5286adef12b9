"""The global random generators, which users' code draws from and zqba must leave as they were."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def random_state_kept(gpus: Sequence[torch.device] = ()) -> Iterator[None]:
    """Puts the global generators of Python, NumPy and torch back as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def seeded_from(generator: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Makes code that draws from the global generators repeatable, for the length of the block."""
    seed, gpus = int(generator.integers(2**63)), [device] if device.type == "cuda" else []
    with random_state_kept(gpus):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
