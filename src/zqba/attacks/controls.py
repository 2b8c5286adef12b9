"""Changes that know nothing of any model. An attack that only matches them has found nothing.

They are shaped and scaled as a learned pattern is, so what that gains over them is what it learned.
"""

import numpy as np
import torch

from zqba import seeds
from zqba.attacks.kit import Kit
from zqba.budget import Proposal
from zqba.images import PHOTO_SCALE, Batch
from zqba.shaping import shaping


def noise(batch: Batch, kit: Kit) -> Proposal:
    small = batch.at_scale(PHOTO_SCALE)
    generators = (seeds.generator(kit.seed, "noise", picture.id) for picture in batch.pictures)
    draws = np.stack(
        [random.standard_normal((3, *small.size), np.float32) for random in generators]
    )
    return Proposal(shaping(small.pixels) * torch.from_numpy(draws))


def checkerboard(batch: Batch, _kit: Kit) -> Proposal:
    small = batch.at_scale(PHOTO_SCALE)
    rows, columns = (1.0 - 2 * (torch.arange(side) % 2) for side in small.size)
    return Proposal(shaping(small.pixels) * torch.outer(rows, columns))
