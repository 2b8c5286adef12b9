"""Square Attack (Andriushchenko et al., 2020), for L-infinity: a random search over signs.

The first query is vertical stripes. Each later one redraws a square, and is kept if it helps.
"""

import math
from bisect import bisect_left

import numpy as np
import torch

from zqba.attacks.config import AttackConfig
from zqba.attacks.oracle import Oracle
from zqba.attacks.search import Search
from zqba.core import seeds
from zqba.core.images import Batch, Size
from zqba.core.tensors import Pixels

FIRST_SHARE = 0.05  # Of the image, that a square covers.
# The share halves after each of these steps, in a search of 10,000. Others scale to it.
HALVINGS, SCHEDULE_LENGTH = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000), 10_000
COLOURS = np.array([[1 - 2 * (code >> bit & 1) for bit in range(3)] for code in range(8)], np.int8)
GREYS = COLOURS[[0, -1]]


def square(batch: Batch, config: AttackConfig, oracle: Oracle) -> Pixels:
    height, width = batch.size
    generators = [seeds.generator(config.seed, "square", picture.id) for picture in batch.pictures]
    palettes = [GREYS if row in batch.grey_rows else COLOURS for row in range(len(generators))]
    pairs = zip(palettes, generators, strict=True)
    stripes = np.stack([random.choice(palette, width).T for palette, random in pairs])
    signs = np.repeat(stripes[:, :, None], height, axis=2)
    search = Search(batch, config.budget, oracle)
    for query in range(oracle.cap):
        rows = search.rows
        if not len(rows):
            break
        candidates = signs[rows]
        if query > 0:
            side = square_side(query - 1, oracle.cap, batch.size)
            for row, candidate in zip(rows, candidates, strict=True):
                _redraw_square(candidate, side, palettes[row], generators[row])
        better = search.attempt(torch.from_numpy(candidates)).numpy()
        signs[rows[better]] = candidates[better]
    return search.best


def square_side(step: int, steps: int, size: Size) -> int:
    share = FIRST_SHARE / 2 ** bisect_left(HALVINGS, step * SCHEDULE_LENGTH // steps)
    return min(max(round(math.sqrt(share * math.prod(size))), 1), min(size) - 1)


def _redraw_square(
    signs: np.ndarray, side: int, palette: np.ndarray, random: np.random.Generator
) -> None:
    top, left = (random.integers(length - side + 1) for length in signs.shape[1:])
    window = signs[:, top : top + side, left : left + side]
    # A colour that the square already has would waste the query.
    while (window == (colour := random.choice(palette)[:, None, None])).all():
        pass
    window[:] = colour
