"""A quick, differentiable estimate of how visible a small change is, for steering an attack.

ColorVideoVDP splits the difference between two images into bands of frequency and three colour
channels, weighs each by the eye's sensitivity there and by the masking of nearby texture, and
pools the result. With those weights fixed at the clean image's, it is a norm of the change.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zqba.budget.visibility import PERFECT_JOD
from zqba.budget.visibility.metric import new_metric
from zqba.budget.visibility.separable import SeparableFilters
from zqba.core.images import Size, size_of
from zqba.core.tensors import Levels, Maps, PerImage, Pixels

# These are written into the package's code, where they cannot be read.
PYRAMID_TAPS = 0.05, 0.25, 0.4, 0.25, 0.05
CHANNEL_GAINS = 1.0, 1.45, 1.0
BANDS = 7
SECOND_BAND_SHARE = 0.3228  # Of the first band's frequency. Each later band has half the last's.
BASEBAND_FREQUENCY = 0.1
# The metric does not raise the baseband to a power. With this gain, doing so changes little.
BASEBAND_GAIN = 0.55


class VisibilityNorm:
    """Measures changes to one batch, as they would look at the size `shown` on the display."""

    def __init__(self, clean: Pixels, shown: Size, device: torch.device) -> None:
        self._metric = metric = new_metric()
        display, self._power = metric.display_photometry, float(metric.mask_p)
        # Each doubling of the size on the display moves every band of the change one band down.
        octaves = max(math.log2(min(shown) / min(size_of(clean))), 0)
        count = min(round(BANDS - octaves), int(math.log2(min(size_of(clean)))) - 1)

        levels = clean.contiguous().float()
        light, above, below = (
            display.forward((levels + step).clamp(0, 255) / 255) for step in (0, 2, -2)
        )
        slope = (above - below) / ((levels + 2).clamp(max=255) - (levels - 2).clamp(min=0))
        primaries = torch.eye(3).view(1, 3, 1, 1, 3)
        to_dkl = display.linear_2_target_colorspace(primaries, "DKLd65").view(3, 3)
        self._slope, self._to_dkl = slope.to(device), to_dkl.to(device)

        self._contrasts: list[Maps] = []
        self._weights: list[Maps] = []
        for band, (detail, luminance) in enumerate(_pyramid(_mix(to_dkl, light), count)):
            contrast = detail / luminance
            if band < count:
                weight = _band_weights(metric, band, octaves, contrast, luminance)
            else:
                gains = BASEBAND_GAIN * metric.baseband_weight[:3].view(3, 1, 1)
                weight = gains * _sensitivity(metric, BASEBAND_FREQUENCY, luminance)
            self._contrasts.append(contrast.to(device))
            self._weights.append((weight / luminance).to(device))

    def __call__(self, change: Levels) -> PerImage:
        """Returns the norm of each change. Twice the change has twice the norm."""
        bands = _pyramid(
            _mix(self._to_dkl, (self._slope * change).contiguous()), len(self._weights) - 1
        )
        energies = []
        for (detail, brightening), contrast, weight in zip(
            bands, self._contrasts, self._weights, strict=True
        ):
            seen = weight * torch.addcmul(detail, contrast, brightening, value=-1)
            energies.append(seen.square().pow(self._power).mean(dim=(2, 3)))
        pooled: Tensor = torch.linalg.vector_norm(torch.cat(energies, dim=1), dim=1)
        return pooled.clamp(min=1e-30) ** (0.5 / self._power)

    def at_jod(self, jod: float) -> float:
        """Returns the norm of a change that has this JOD."""
        metric = self._metric
        difference = ((PERFECT_JOD - jod) / metric.jod_a) ** (1 / metric.jod_exp)
        return float((difference / metric.image_int) ** (1 / self._power))


def _band_weights(
    metric: Any, band: int, octaves: float, contrast: Maps, luminance: Tensor
) -> Maps:
    """Returns what the metric multiplies a contrast by, in a band moved down by `octaves`."""
    place = band + octaves
    first = min(place, 1)
    frequency = metric.pix_per_deg / 2 * SECOND_BAND_SHARE**first / 2 ** (place - first)
    # The metric doubles every band but its first. Enlarged, ours spreads over two of them.
    gains = 2 ** (first if band else first / 2) * torch.tensor(CHANNEL_GAINS).view(3, 1, 1)
    sensitivity = gains * _sensitivity(metric, frequency, luminance)
    with SeparableFilters():
        texture = metric.phase_uncertainty((contrast * sensitivity).abs_()[:, :, None])
    masking = metric.mask_pool(texture ** metric.mask_q[:3].view(3, 1, 1, 1))[:, :, 0]
    weights: Maps = sensitivity * (1 + masking) ** (-1 / metric.mask_p)
    return weights


def _sensitivity(metric: Any, frequency: float, luminance: Tensor) -> Maps:
    """Returns the eye's contrast sensitivity in each channel. `frequency` is in cycles a degree."""
    channels = [
        metric.csf.sensitivity(frequency, 0, luminance.log10(), channel, metric.csf_sigma)
        for channel in range(3)
    ]
    return torch.cat(channels, dim=1) * 10 ** (float(metric.sensitivity_correction) / 20)


def _pyramid(images: Maps, count: int) -> list[tuple[Maps, Tensor]]:
    """Returns `count` Laplacian bands and what remains, each with the luminance behind it."""
    bands = []
    for _ in range(count):
        (down, up), (narrow, widen) = (_halving(side, images.device) for side in size_of(images))
        smaller = down @ (images @ narrow.T)
        background = (up @ smaller) @ widen.T
        bands.append((images - background, background[:, :1]))
        images = smaller
    return [*bands, (images, images[:, :1].mean(dim=(2, 3), keepdim=True))]


@lru_cache(maxsize=64)
def _halving(side: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Returns the matrices that halve a side and restore it. They beat convolutions on a CPU."""
    halve, rows = np.zeros(((side + 1) // 2, side), np.float32), np.arange((side + 1) // 2)
    for offset, tap in enumerate(PYRAMID_TAPS, start=-2):
        halve[rows, (2 * rows + offset).clip(0, side - 1)] += tap
    restore = halve.T / halve.sum(axis=0)[:, None]
    return torch.from_numpy(halve).to(device), torch.from_numpy(restore).to(device)


def _mix(matrix: Tensor, images: Maps) -> Maps:
    return (matrix @ images.flatten(2)).view(images.shape)
