"""Weighing a pattern's slow waves against its fast ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from zqba.images import size_of
from zqba.tensors import Maps


def filtered(patterns: Maps, gain: Callable[[Tensor], Tensor]) -> Maps:
    """`gain` maps frequencies, in cycles a pixel, to what their waves are multiplied by."""
    height, width = size_of(patterns)
    frequency = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))
    spectrum = torch.fft.rfft2(patterns) * gain(frequency).to(patterns.device)
    waves: Maps = torch.fft.irfft2(spectrum, (height, width))
    return waves
