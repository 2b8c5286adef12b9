"""Randomness that depends on names alone, so batching and order change no choice."""

import hashlib
import json

import numpy as np


def generator(seed: int, *names: str) -> np.random.Generator:
    """Returns a random generator for one purpose, such as one attack on one image."""
    digest = hashlib.sha256(json.dumps([int(seed), *names]).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
