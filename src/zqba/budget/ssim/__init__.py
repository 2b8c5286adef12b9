"""SSIM (Wang et al., 2004) between batches of images.

The window is an 11x11 Gaussian with sigma 1.5, variances are the population's, the range is 255
and the three channels are averaged. An image's score does not depend on the rest of its batch.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.budget.ssim import loops
from zqba.budget.ssim.loops import RADIUS, SIGMA, WINDOW, window_loss
from zqba.core.tensors import IMAGE_AXES, Floats, Levels, Maps, PerImage, Pixels, as_lines

__all__ = ["SIGMA", "WINDOW", "blur", "differentiable_ssim", "inner_ssim", "masking", "ssim"]

C2, MID_GREY = float(loops.C2), float(loops.MID_GREY)


def ssim(clean: Pixels, changed: Pixels | Levels) -> Floats:
    """Returns each image's SSIM: the lower of two variants, so that a pass holds in either.

    scikit-image leaves the border out of its mean, and torchmetrics keeps it, reflected.
    """
    if clean.shape != changed.shape:
        raise ValueError(f"Cannot compare images shaped {clean.shape} and {changed.shape}")
    if not changed.is_cpu:  # In float32, a very small loss would vanish beside the 1.
        return (1 - _mean_loss(clean, changed).cpu().double()).numpy()
    return np.asarray(_both_variants(clean, changed).min(axis=1))


def inner_ssim(first: Pixels, second: Pixels) -> Floats:
    """Returns scikit-image's variant alone, for two batches of one shape on the CPU."""
    return _both_variants(first, second)[:, 1]


def _both_variants(clean: Pixels, changed: Pixels | Levels) -> np.ndarray:
    windows = _windows(clean, 0), _windows(clean, RADIUS)
    return np.asarray(1 - loops.summed_losses(_lines(clean), _lines(changed)) / windows)


def differentiable_ssim(clean: Pixels, changed: Levels) -> PerImage:
    """Computes `ssim` with torch, on any device. On a CPU, that is several times slower."""
    return 1 - _mean_loss(clean, changed)


def _mean_loss(clean: Pixels, changed: Levels) -> PerImage:
    x, y = clean - MID_GREY, changed - MID_GREY
    means = _Blur.apply if changed.is_cpu else blur
    loss = window_loss(*map(means, (x, y - x, (y - x).square(), x.square() + y.square())))
    inner = loss[..., RADIUS:-RADIUS, RADIUS:-RADIUS]
    return torch.maximum(loss.mean(IMAGE_AXES), inner.mean(IMAGE_AXES))


def masking(clean: Pixels) -> Maps:
    """Returns `2 var(x) + C2`. A small change lowers SSIM by its local variance divided by this."""
    centred = clean.float().sub_(MID_GREY)
    mean = blur(centred)
    return blur(centred.square_()).addcmul_(mean, mean, value=-1).clamp_(min=0).mul_(2).add_(C2)


def blur(images: Maps) -> Maps:
    """Returns the mean under SSIM's window around every value."""
    if not images.is_cpu:
        return _convolved(images)
    blurred = torch.empty(images.shape, dtype=torch.float32, memory_format=torch.channels_last)
    loops.blur(_lines(images), _lines(blurred))
    return blurred


def _convolved(images: Maps) -> Maps:
    taps, padded = _taps(images.device), F.pad(images, (RADIUS,) * 4, mode="reflect")
    return F.conv2d(F.conv2d(padded, taps, groups=3), taps.mT, groups=3)


@cache
def _taps(device: torch.device) -> Tensor:
    return torch.from_numpy(loops.TAPS).repeat(3, 1, 1, 1).to(device)


class _Blur(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, images: Maps) -> Maps:
        return blur(images)

    @staticmethod
    def backward(_context: Any, *gradients: Maps) -> Maps:
        """A mirrored blur is its own transpose, but for the edges, which have no mirror image."""
        share = torch.ones(gradients[0].shape[2:])
        share[[0, -1]] /= 2
        share[:, [0, -1]] /= 2
        return blur(gradients[0] / share).mul_(share)


def _lines(images: Tensor) -> np.ndarray:
    """Converts images for the compiled loops, and checks the shapes that those rely on."""
    if images.shape[1] != 3 or min(images.shape[2:]) < WINDOW:
        raise ValueError(f"SSIM needs RGB images as large as its window, not {images.shape}")
    return as_lines(images)


def _windows(images: Tensor, inset: int) -> int:
    return 3 * (images.shape[2] - 2 * inset) * (images.shape[3] - 2 * inset)
