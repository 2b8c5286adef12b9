"""Steering where SSIM bounds the change: the learned pattern plus the gradients, both shaped."""

import math

import torch
from torch import Tensor

from zqba.budget.image_kinds import deliverable
from zqba.budget.projection import FIRST_STRENGTH, Projection, unit
from zqba.budget.shaping import filtered, shaping
from zqba.budget.ssim import SIGMA
from zqba.core.images import Batch
from zqba.core.tensors import Levels, Maps

PATTERN_STEPS = 0.8  # The learned pattern counts as much as this many steps' gradients.
GRADIENT_EXPONENT = 0.7
# Changes of colour are easier to see than changes of brightness, and do no more to a target.
COLOUR_SHARE = 0.6
SLOW_WAVE_EXPONENT = 0.2


class SsimSteering:
    """Starts from `pattern`, which stays in the sum if `keep_pattern`."""

    def __init__(
        self, batch: Batch, projection: Projection, pattern: Maps, *, keep_pattern: bool
    ) -> None:
        self._batch, self._projection = batch, projection
        self.direction = unit(deliverable(batch, pattern))
        self._pattern = self.direction * (PATTERN_STEPS if keep_pattern else 0)
        self._weights = shaping(projection.pixels, GRADIENT_EXPONENT)
        self._strength = self.direction.new_full((len(pattern), 1, 1, 1), FIRST_STRENGTH)

    def change(self) -> Levels:
        self._strength = self._projection.closer_strength(self.direction, self._strength)
        return self._projection.clipped(self._strength * self.direction)

    def follow(self, descent: Maps, step: int) -> None:
        desaturated = descent.mean(dim=1, keepdim=True).lerp(descent, COLOUR_SHARE)
        shaped = self._weights * filtered(desaturated, _frequency_gain)
        # Gradients at different views barely agree, so their sum grows as the root of their number.
        found = math.sqrt(step) * unit(deliverable(self._batch, shaped))
        self.direction = unit(found + self._pattern)


def _frequency_gain(frequency: Tensor) -> Tensor:
    """Favours low frequencies. They vary little within SSIM's window, so they cost less of it."""
    return (1.1 - torch.exp(-((2 * math.pi * SIGMA * frequency) ** 2))) ** -SLOW_WAVE_EXPONENT
