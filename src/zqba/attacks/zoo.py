"""ZOO (Chen et al., 2017): Adam on gradients from finite differences, a few values at a time.

A step costs two queries for each value, and one more to see where it led. The budget takes the
place of the published penalty on the size of the change.
"""

import numpy as np
import torch

from zqba.attacks.config import AttackConfig
from zqba.attacks.oracle import Oracle
from zqba.attacks.search import Search
from zqba.core import seeds
from zqba.core.images import Batch
from zqba.core.tensors import Pixels, Rows

VALUES_PER_STEP = 128
MEAN_DECAY, SQUARE_DECAY = 0.9, 0.999
PROBE_VALUES = 2**24  # How much of the probing images is in memory at once.


def zoo(batch: Batch, config: AttackConfig, oracle: Oracle) -> Pixels:
    generators = [seeds.generator(config.seed, "zoo", picture.id) for picture in batch.pictures]
    search = Search(batch, config.budget, oracle)
    direction, mean, square, visits = np.zeros((4, *batch.pixels.flatten(1).shape), np.float32)
    for left in range(oracle.cap, 2, -(2 * VALUES_PER_STEP + 1)):
        if not len(search.rows):
            break
        count = min(VALUES_PER_STEP, (left - 1) // 2)
        for row in search.rows:
            tied = 3 if row in batch.grey_rows else 1  # The fit spreads one plane over all three.
            free = direction.shape[1] // tied
            values = generators[row].choice(free, min(count, free), replace=False)
            slope, at = slopes(oracle, row, search.best[row], values, tied), (row, values)
            visits[at] += 1
            mean[at] += (1 - MEAN_DECAY) * (slope - mean[at])
            square[at] += (1 - SQUARE_DECAY) * (slope**2 - square[at])
            scale = np.sqrt(square[at] / (1 - SQUARE_DECAY ** visits[at])) + 1e-12
            direction[at] -= mean[at] / (1 - MEAN_DECAY ** visits[at]) / scale
        directions = torch.from_numpy(direction[search.rows]).view(-1, 3, *batch.size)
        search.attempt(directions)
    return search.best


def slopes(
    oracle: Oracle, row: int, image: torch.Tensor, values: Rows, tied: int = 1
) -> np.ndarray:
    """Estimates the margin's gradient at some values, by moving each one level up and down.

    A value moves in `tied` channels at once, which is all three in a grey image.
    """
    flat, found = image.reshape(tied, -1), []
    for few in torch.from_numpy(values).split(max(PROBE_VALUES // (2 * flat.numel()), 1)):
        ends = torch.stack([flat[0, few].clamp(max=254) + 1, flat[0, few].clamp(min=1) - 1])
        probes = flat.repeat(2 * len(few), 1, 1)
        probes[torch.arange(len(probes)), :, few.repeat(2)] = ends.view(-1, 1)
        margins = oracle.margins(np.full(len(probes), row), probes.view(-1, *image.shape))
        above, below = margins.view(2, -1)
        found.append((above - below) / (ends[0] - ends[1]))
    return torch.cat(found).numpy()
