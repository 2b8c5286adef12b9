"""Changes that know nothing of any model. An attack that only matches them has found nothing."""

import numpy as np
import torch

from zqba import seeds
from zqba.attacks.kit import Kit
from zqba.budget import Proposal
from zqba.images import Batch


def noise(batch: Batch, kit: Kit) -> Proposal:
    generators = (seeds.generator(kit.seed, "noise", picture.id) for picture in batch.pictures)
    draws = [random.standard_normal((3, *batch.size), np.float32) for random in generators]
    return Proposal(torch.from_numpy(np.stack(draws)).to(batch.pixels.device))


def checkerboard(batch: Batch, _kit: Kit) -> Proposal:
    rows, columns = (1.0 - 2 * (torch.arange(side) % 2) for side in batch.size)
    return Proposal(torch.outer(rows, columns).to(batch.pixels.device).expand_as(batch.pixels))
