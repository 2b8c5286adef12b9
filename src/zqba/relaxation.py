"""The budget's fit without its rounding and its search, for use inside an optimisation."""

import math

import torch
from torch import Tensor

from zqba.budget import Budget
from zqba.ssim import Reference
from zqba.tensors import IMAGE_AXES, Inputs, Levels, Maps

FIRST_STRENGTH = 9.0
MAX_STRENGTH = 100.0
TYPICAL_SLOPE = 1.3  # Of SSIM's loss against strength on log-log axes: 2, less what is clipped.


def unit(direction: Maps) -> Maps:
    """Each image's direction with a root mean square of 1, or zero if it is zero."""
    norm: Tensor = torch.linalg.vector_norm(direction, dim=IMAGE_AXES, keepdim=True)
    return direction / (norm / math.sqrt(direction[0].numel())).clamp(min=1e-20)


def clipped(budget: Budget, change: Levels) -> Levels:
    return change.clamp(-budget.max_linf, budget.max_linf)


def as_inputs(clean: Reference, change: Levels) -> Inputs:
    return ((clean.levels + change).clamp(0, 255) / 255).contiguous()


@torch.no_grad()
def closer_strength(budget: Budget, clean: Reference, direction: Maps, strength: Tensor) -> Tensor:
    """One step from `strength`, shaped (N, 1, 1, 1), towards the one that uses up the budget."""
    loss = _loss(clean, clipped(budget, strength * direction))
    correction = ((1 - budget.min_ssim) / loss) ** (1 / TYPICAL_SLOPE)
    return (strength * correction.clamp(0.3, 3)).clamp(max=MAX_STRENGTH)


def fitted_change(budget: Budget, clean: Reference, direction: Maps, strength: Tensor) -> Levels:
    """The change that uses up the budget, given a strength close to it.

    It takes one Newton step on the real SSIM, so its gradient knows that whatever makes a
    direction dearer also makes it weaker.
    """
    change = clipped(budget, strength * direction)
    fixed = change.detach().requires_grad_()
    loss = _loss(clean, fixed)
    (price,) = torch.autograd.grad(loss.sum(), fixed)
    loss = loss.detach()

    def share_of_loss(part: Levels) -> Tensor:
        return (price * part).sum(IMAGE_AXES, keepdim=True) / loss

    slope = share_of_loss(fixed.detach() * (fixed.abs() < budget.max_linf)).clamp(min=0.4)
    log_room = torch.log((1 - budget.min_ssim) / loss) - share_of_loss(change - fixed.detach())
    return clipped(budget, strength * (log_room / slope).clamp(-1, 1).exp() * direction)


def _loss(clean: Reference, change: Levels) -> Tensor:
    return (1 - clean.ssim(change)).float().clamp(min=1e-9).to(change.device).view(-1, 1, 1, 1)
