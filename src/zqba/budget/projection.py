"""A differentiable approximation of the budget's fit, for use inside an optimisation.

It follows SSIM and L-infinity, and `visibility/norm.py` does as much for JOD. `Budget.fit` holds
the final pixels to every limit.
"""

import math

import torch
from torch import Tensor

from zqba.budget import Budget
from zqba.budget.search import TYPICAL_SLOPE
from zqba.budget.ssim import differentiable_ssim, ssim
from zqba.core.tensors import IMAGE_AXES, Inputs, Levels, Maps, Pixels

FIRST_STRENGTH = 9.0
MAX_STRENGTH = 100.0


def unit(direction: Maps) -> Maps:
    """Scales each image's direction to a root mean square of 1. Zero stays zero."""
    norm: Tensor = torch.linalg.vector_norm(direction, dim=IMAGE_AXES, keepdim=True)
    return direction / (norm / math.sqrt(direction[0].numel())).clamp(min=1e-20)


class Projection:
    """Scales changes to one batch. Directions and strengths, (N, 1, 1, 1), are on `device`."""

    def __init__(self, budget: Budget, clean: Pixels, device: torch.device) -> None:
        self.pixels, self.device = clean.to(device), device
        self._levels = self.pixels.float()
        self._permitted, self._clip = 1 - budget.min_ssim, budget.max_linf

    def clipped(self, change: Levels) -> Levels:
        return change.clamp(-self._clip, self._clip)

    def inputs(self, change: Levels) -> Inputs:
        return (self._levels + change).clamp(0, 255) / 255

    @torch.no_grad()
    def closer_strength(self, direction: Maps, strength: Tensor) -> Tensor:
        """Takes one step from `strength` towards the one that uses up the budget."""
        changed = self._levels + self.clipped(strength * direction)
        if changed.is_cpu:
            score = torch.from_numpy(ssim(self.pixels, changed))
        else:
            score = differentiable_ssim(self.pixels, changed)
        correction = (self._permitted / self._loss(score)) ** (1 / TYPICAL_SLOPE)
        return (strength * correction.clamp(0.3, 3)).clamp(max=MAX_STRENGTH)

    def fitted_change(self, direction: Maps, strength: Tensor) -> Levels:
        """Returns the change that uses up the budget, given a strength close to it.

        It takes one Newton step on the real SSIM, so its gradient reflects that a direction
        which costs more SSIM has to be scaled down.
        """
        change = self.clipped(strength * direction)
        fixed = change.detach().requires_grad_()
        loss = self._loss(differentiable_ssim(self.pixels, self._levels + fixed))
        (price,) = torch.autograd.grad(loss.sum(), fixed)
        loss = loss.detach()

        def share_of_loss(part: Levels) -> Tensor:
            return (price * part).sum(IMAGE_AXES, keepdim=True) / loss

        slope = share_of_loss(fixed.detach() * (fixed.abs() < self._clip)).clamp(min=0.4)
        log_room = torch.log(self._permitted / loss) - share_of_loss(change - fixed.detach())
        return self.clipped(strength * (log_room / slope).clamp(-1, 1).exp() * direction)

    def _loss(self, score: Tensor) -> Tensor:
        return (1 - score).float().clamp(min=1e-9).view(-1, 1, 1, 1)
