"""Keeping a pattern faint while it is learned.

SSIM barely notices broad bands of colour, so a pattern that is held only to SSIM turns into them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from zqba.budget import Budget
from zqba.budget.visibility import PERFECT_JOD
from zqba.budget.visibility.metric import score
from zqba.budget.visibility.norm import VisibilityNorm
from zqba.core.images import size_of
from zqba.core.tensors import Inputs, Pixels

JOD_PER_SSIM = 18  # So the aim is a mean JOD of 9.1 at an SSIM of 0.95.
SAMPLED_SHARE = 1 / 8  # Of each batch. The metric costs as much as a small surrogate does.
FIRST_WEIGHT, MOST_WEIGHT = 0.2, 1.0
MEMORY = 40  # In steps, of the running mean of the shortfall.
PROPORTIONAL_GAIN, INTEGRAL_GAIN = 0.3, 0.005


@dataclass
class VisibilityPenalty:
    """A penalty whose weight rises while the mean JOD is below `aim`, and falls while it is above.

    Images are judged pixel for pixel, at the size that the pattern is learned at.
    """

    aim: float
    shortfall: float = 0.0
    settled_weight: float = FIRST_WEIGHT

    @classmethod
    def within(cls, budget: Budget) -> Self:
        return cls(PERFECT_JOD - JOD_PER_SSIM * (1 - budget.min_ssim))

    @property
    def weight(self) -> float:
        """The length of the penalty's gradient, where that of the surrogate's loss is 1."""
        return _bounded(self.settled_weight + PROPORTIONAL_GAIN * self.shortfall)

    def __call__(self, clean: Pixels, attacked: Inputs) -> Tensor:
        """Returns the visibility of a sample, to lower, and adjusts the weight by its real JOD."""
        count = max(int(SAMPLED_SHARE * len(clean)), 1)
        clean, levels = clean[:count], 255 * attacked[:count]
        pairs = zip(clean.split(1), levels.detach().round().byte().cpu().split(1), strict=True)
        shortfall = self.aim - float(np.mean([score(*pair) for pair in pairs]))
        self.shortfall += (shortfall - self.shortfall) / MEMORY
        self.settled_weight = _bounded(self.settled_weight + INTEGRAL_GAIN * shortfall)
        norm = VisibilityNorm(clean, size_of(clean), levels.device)
        return norm(levels - clean.to(levels.device)).sum()


def _bounded(weight: float) -> float:
    return min(max(weight, 0), MOST_WEIGHT)
