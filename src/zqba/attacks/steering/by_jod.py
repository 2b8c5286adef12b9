"""Steering under a floor on JOD: the change that follows the gradients furthest for its cost.

Against the metric alone, a change would fill its blind spots with fine ripples and coloured
fringes, which anyone sees who leans closer. So the cost also counts the change's plain size.
"""

import torch

from zqba.budget.image_kinds import deliverable
from zqba.budget.projection import FIRST_STRENGTH, Projection, unit
from zqba.budget.shaping import flatness, shaping
from zqba.budget.visibility.norm import VisibilityNorm
from zqba.core.images import Batch, Size
from zqba.core.tensors import IMAGE_AXES, Levels, Maps

# The norm leaves out that a change partly masks itself, so it reads this much too high.
OVERESTIMATE = 1.1
# With these, a photo at 9.8 JOD has about the PSNR and SSIM of a JPEG that scores the same.
SIZE_WEIGHT, FLATNESS_EXPONENT = 55.0, 0.4
STEP, STEP_EXPONENT, MOMENTUM = 0.3, 0.35, 0.8


class JodSteering:
    """Each step moves the change uphill on its gain along the gradients divided by its cost.

    It starts from no change. The learned pattern was made for a far more visible budget.
    """

    def __init__(self, batch: Batch, projection: Projection, floor: float, shown: Size) -> None:
        self._batch, self._projection, device = batch, projection, projection.device
        self._norm = VisibilityNorm(batch.pixels, shown, device)
        self._allowed = OVERESTIMATE * self._norm.at_jod(floor)
        self._prices = flatness(projection.pixels).pow_(FLATNESS_EXPONENT).contiguous()
        self._weights = shaping(projection.pixels, STEP_EXPONENT).contiguous()
        self.direction = self._velocity = self._cost_slope = torch.zeros_like(self._weights)
        self._ssim_strength = self._weights.new_full((len(batch.pixels), 1, 1, 1), FIRST_STRENGTH)
        self._strength = self._ssim_strength

    def change(self) -> Levels:
        return self._projection.clipped(self._strength * self.direction)

    def follow(self, descent: Maps, _step: int, /) -> None:
        gain = (descent * self.direction).sum(IMAGE_AXES, keepdim=True)
        # The cost is steep at the most visible spots, and those must not take the whole step.
        uphill = unit(descent - gain * self._cost_slope).tanh_()
        uphill = unit(deliverable(self._batch, self._weights * uphill))
        self._velocity = uphill.lerp(self._velocity, MOMENTUM)
        moved = unit(self.direction + STEP * self._velocity)
        self.direction = unit(self._projection.clipped(self._strength * moved))
        self._price_direction()

    @torch.enable_grad()
    def _price_direction(self) -> None:
        """Finds how strong the direction may be, and the gradient of the logarithm of its cost."""
        leaf = self.direction.detach().requires_grad_()
        visibility = self._norm(leaf).view(-1, 1, 1, 1)
        self._ssim_strength = self._projection.closer_strength(self.direction, self._ssim_strength)
        jod_strength = self._allowed / visibility.detach()
        self._strength = torch.minimum(jod_strength, self._ssim_strength)

        size = (self._prices * leaf.square()).mean(IMAGE_AXES, keepdim=True)
        cost = visibility.square() + SIZE_WEIGHT * size
        (self._cost_slope,) = torch.autograd.grad(cost.clamp(min=1e-20).log().sum() / 2, leaf)
