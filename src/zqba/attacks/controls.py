"""Changes that know nothing of any model. An attack that only matches them has found nothing."""

import numpy as np
import torch

from zqba import seeds
from zqba.attacks.kit import Kit
from zqba.budget import Proposal
from zqba.images import Batch
from zqba.shaping import shaping


def noise(batch: Batch, kit: Kit) -> Proposal:
    generators = (seeds.generator(kit.seed, "noise", picture.id) for picture in batch.pictures)
    draws = [random.standard_normal((3, *batch.size), np.float32) for random in generators]
    return _shaped(batch, torch.from_numpy(np.stack(draws)))


def checkerboard(batch: Batch, _kit: Kit) -> Proposal:
    rows, columns = (1.0 - 2 * (torch.arange(side) % 2) for side in batch.size)
    return _shaped(batch, torch.outer(rows, columns))


def _shaped(batch: Batch, pattern: torch.Tensor) -> Proposal:
    """Shaped as a learned pattern is, so that what that gains over a control is what it learned."""
    return Proposal(shaping(batch.reference) * pattern.to(batch.pixels.device))
