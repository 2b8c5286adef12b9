"""Steering a change towards the places and frequencies where it lowers SSIM least."""

from collections.abc import Callable

import torch
from torch import Tensor

from zqba.budget.ssim import C2, blur, masking
from zqba.core.images import LARGEST_THUMBNAIL, size_of
from zqba.core.tensors import Maps, Pixels, from_lines

PATTERN_EXPONENT = 0.8
# A photo's subject sits near its centre, and targets crop its edges away. Not so a thumbnail.
CENTRE_BIAS = 0.6
PATTERN_CENTRE_BIAS = (
    1.2  # For newly learned patterns, and the controls that they are held against.
)


def shaping(
    clean: Pixels, exponent: float = PATTERN_EXPONENT, centre_bias: float = CENTRE_BIAS
) -> Maps:
    """Returns weights to multiply a pattern by: high in texture, and low in flat areas.

    A small change costs SSIM its local variance divided by `2 var(x) + C2`, in every window that
    holds it. The weight is that cost to the power of minus `exponent`.
    """
    log_weight = _ssim_cost(clean).log_().mul_(-exponent)
    if min(size := size_of(clean)) > LARGEST_THUMBNAIL:
        rows, columns = ((torch.arange(side) - (side - 1) / 2) / (min(size) / 2) for side in size)
        off_centre = rows[:, None] ** 2 + columns.square().repeat_interleave(3)
        bias = from_lines(off_centre.clamp_(max=2).mul_(centre_bias)[None].numpy())
        log_weight -= bias.to(clean.device)
    return log_weight.exp_()


def flatness(clean: Pixels) -> Maps:
    """Returns what a small change to each value costs SSIM: 1 in flat areas, less in texture."""
    return _ssim_cost(clean).mul_(C2)


def _ssim_cost(clean: Pixels) -> Maps:
    return blur(masking(clean).reciprocal_())


def filtered(patterns: Maps, gain: Callable[[Tensor], Tensor]) -> Maps:
    """Multiplies each frequency of the patterns, in cycles a pixel, by its `gain`."""
    height, width = size_of(patterns)
    down = torch.fft.fftfreq(height, device=patterns.device)
    across = torch.fft.rfftfreq(width, device=patterns.device)
    spectrum = torch.fft.rfft2(patterns) * gain(torch.hypot(down[:, None], across))
    waves: Maps = torch.fft.irfft2(spectrum, (height, width))
    return waves
