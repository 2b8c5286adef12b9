"""Spending the budget where SSIM charges least for it."""

import torch

from zqba.images import LARGEST_THUMBNAIL, size_of
from zqba.ssim import Reference, blur
from zqba.tensors import Maps

PATTERN_EXPONENT = 0.8
# A photo's subject sits near its centre, and targets crop its edges away. Not so a thumbnail.
CENTRE_BIAS = 0.6


def shaping(clean: Reference, exponent: float = PATTERN_EXPONENT) -> Maps:
    """A weight for every value, high in texture and low in flat areas, to multiply a pattern by.

    A small change costs SSIM its local variance divided by `2 var(x) + C2`, in every window that
    holds it. The weight is that cost to the power of minus `exponent`.
    """
    cost = blur(clean.masking.reciprocal())
    size = size_of(cost)
    rows, columns = ((torch.arange(side) - (side - 1) / 2) / (min(size) / 2) for side in size)
    off_centre = (rows[:, None] ** 2 + columns**2).clamp(max=2).to(cost.device)
    bias = CENTRE_BIAS if min(size) > LARGEST_THUMBNAIL else 0
    return cost.log_().mul_(-exponent).sub_(bias * off_centre).exp_()
