"""SSIM (Wang et al., 2004), arranged to judge many changes to the same clean images.

The window is an 11x11 Gaussian with sigma 1.5, variances are the population's, the range is 255
and the three channels are averaged. Everything here is differentiable in the change.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.tensors import Levels, PerImage, Pixels

WINDOW = 11
RADIUS = WINDOW // 2
SIGMA = 1.5
C1 = (0.01 * 255) ** 2
C2 = (0.03 * 255) ** 2

# Squares of values around zero lose fewer float32 digits than squares of values up to 255.
MID_GREY = 128
# Large images are worked through in strips of about this many values, which stay in the cache.
STRIP_VALUES = 2**19
# With fewer planes than this, as in one photo, a CPU's vector registers would be mostly empty.
VECTOR_LANES = 16


class _Strip(NamedTuple):
    rows: slice  # of the padded image, so it includes the window's reach
    centred: Tensor
    centred_mean: Tensor
    masking: Tensor


class Reference:
    """Clean images with their local statistics, which are computed once."""

    def __init__(self, clean: Pixels | Levels) -> None:
        self.levels: Levels = interleave(clean).float()
        count, channels, height, width = clean.shape
        padded = _reflect(self.levels - MID_GREY)
        step = max(STRIP_VALUES // (count * channels * width), 8 * WINDOW)
        self._strips = []
        for top in range(0, height, step):
            rows = slice(top, top + step + 2 * RADIUS)
            centred = padded[:, :, rows]
            mean = window_mean(centred)
            variance = (window_mean(centred.square()) - mean.square()).clamp_(min=0)
            self._strips.append(_Strip(rows, centred, mean, 2 * variance + C2))

    @property
    def masking(self) -> Tensor:
        """Per value, `2 var(x) + C2`: a small change costs its local variance divided by this."""
        return torch.cat([strip.masking for strip in self._strips], dim=2).view_as(self.levels)

    def ssim(self, change: Levels) -> PerImage:
        """SSIM between the clean images and `clean + change`, in float64.

        scikit-image leaves the border out of its mean and torchmetrics keeps it, reflected.
        This is the lower of the two, so an image that passes here passes in both.
        """
        padded = _reflect(change)
        whole_rows, inner_rows = [], []
        for strip in self._strips:
            loss = _loss_map(strip, padded[:, :, strip.rows])
            whole_rows.append(loss.mean(dim=3))
            inner_rows.append(loss[..., RADIUS:-RADIUS].mean(dim=3))
        whole = torch.cat(whole_rows, dim=2)
        inner = torch.cat(inner_rows, dim=2)[..., RADIUS:-RADIUS]
        means = (rows.cpu().double().reshape(len(change), -1).mean(1) for rows in (whole, inner))
        return 1 - torch.maximum(*means)


def interleave(images: Tensor) -> Tensor:
    """The same (N, C, H, W) tensor with all its planes side by side in memory.

    The window then runs over N x C planes at once in vector registers. Arithmetic keeps the
    layout, so a caller that judges many multiples of one change converts it once.
    """
    return _as_planes(images).view(images.shape)


def blur(images: Tensor) -> Tensor:
    """The mean under the SSIM window around every value."""
    return window_mean(_reflect(images)).view(images.shape)


def window_mean(planes: Tensor) -> Tensor:
    """The mean under every window that lies inside planes shaped (1, count, H, W)."""
    count = planes.shape[1]
    if count >= VECTOR_LANES or not planes.is_cpu:
        column = _gaussian_column(count, planes.device)
        return F.conv2d(F.conv2d(planes, column, groups=count), column.mT, groups=count)
    by_row = planes[0].permute(1, 2, 0)
    return _down_columns(_down_columns(by_row).transpose(0, 1)).permute(2, 1, 0)[None]


def window_weights() -> Tensor:
    return torch.outer(_gaussian(), _gaussian())


def _down_columns(values: Tensor) -> Tensor:
    """The window along the first axis, with every column of every plane as its own channel."""
    channels = values[0].numel()
    columns = values.reshape(1, len(values), 1, channels).permute(0, 3, 1, 2)
    means = F.conv2d(columns, _gaussian_column(channels, values.device), groups=channels)
    return means.permute(0, 2, 3, 1).reshape(-1, *values.shape[1:])


def _loss_map(strip: _Strip, change: Tensor) -> Tensor:
    """One minus the SSIM map, written in terms of the change so that nothing large cancels."""
    shift = window_mean(change)
    shift_squared = shift.square()
    variance = window_mean(change.square()) - shift_squared
    covariance = window_mean(change * strip.centred) - shift * strip.centred_mean
    mean = strip.centred_mean + MID_GREY
    luminance = shift_squared / torch.addcmul(shift_squared + C1, mean, mean + shift, value=2)
    structure = variance / torch.add(strip.masking + variance, covariance, alpha=2)
    return torch.addcmul(luminance + structure, luminance, structure, value=-1)


def _as_planes(images: Tensor) -> Tensor:
    return images.flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)


def _reflect(images: Tensor) -> Tensor:
    return F.pad(_as_planes(images), (RADIUS,) * 4, mode="reflect")


@lru_cache(maxsize=64)
@torch.inference_mode(False)  # A cached inference tensor would break every later gradient.
def _gaussian_column(planes: int, device: torch.device) -> Tensor:
    return _gaussian().to(device, torch.float32).view(1, 1, WINDOW, 1).repeat(planes, 1, 1, 1)


def _gaussian() -> Tensor:
    offsets = torch.arange(-RADIUS, RADIUS + 1, dtype=torch.float64)
    return torch.softmax(-(offsets**2) / (2 * SIGMA**2), dim=0)
