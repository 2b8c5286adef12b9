"""Changes that know nothing of any model. An attack that only matches them has found nothing.

They are shaped and scaled exactly as a learned pattern is, so the comparison with it is fair.
"""

import numpy as np
import torch

from zqba.attacks.config import AttackConfig
from zqba.budget import Proposal
from zqba.budget.shaping import PATTERN_CENTRE_BIAS, shaping
from zqba.core import seeds
from zqba.core.images import PHOTO_SCALE, Batch
from zqba.core.tensors import Maps


def noise(batch: Batch, config: AttackConfig) -> Proposal:
    small = batch.at_scale(PHOTO_SCALE)
    generators = (seeds.generator(config.seed, "noise", picture.id) for picture in batch.pictures)
    draws = np.stack(
        [random.standard_normal((3, *small.size), np.float32) for random in generators]
    )
    return Proposal(_shaping(small) * torch.from_numpy(draws))


def checkerboard(batch: Batch, _config: AttackConfig) -> Proposal:
    small = batch.at_scale(PHOTO_SCALE)
    rows, columns = (1.0 - 2 * (torch.arange(side) % 2) for side in small.size)
    return Proposal(_shaping(small) * torch.outer(rows, columns))


def _shaping(batch: Batch) -> Maps:
    return shaping(batch.pixels, centre_bias=PATTERN_CENTRE_BIAS)
