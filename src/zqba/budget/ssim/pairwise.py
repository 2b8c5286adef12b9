"""An estimate of SSIM between each of some thumbnails and each of many others.

Neighbouring windows overlap and a pixel's colours are alike, so one window in 24 says most of what
all would. For one window, the covariances of all pairs are a single product of two matrices.
"""

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from zqba.budget.ssim.loops import C1, C2, MID_GREY, RADIUS, TAPS
from zqba.core.jit import compiled
from zqba.core.tensors import Pixels

SIDE = 32
REACH = 3  # From a window's centre. The pixels beyond this carry a thirtieth of its weight.
_BELL = TAPS[RADIUS - REACH : RADIUS + REACH + 1]
WEIGHTS = torch.from_numpy(np.outer(_BELL, _BELL).ravel() / _BELL.sum() ** 2)
# Every eighth place, on a slanted grid that spreads them evenly. The colours take turns.
CENTRES = [
    ((row + 3 * column) // 8 % 3, RADIUS + row, RADIUS + column)
    for row, column in np.ndindex(SIDE - 2 * RADIUS, SIDE - 2 * RADIUS)
    if (row + 3 * column) % 8 == 0
]


def estimated_ssim(images: Pixels, others: Pixels) -> Tensor:
    """Compares each of N thumbnails with each of M, and returns (N, M)."""
    if not images.shape[1:] == others.shape[1:] == (3, SIDE, SIDE):
        raise ValueError(f"Cannot compare images shaped {images.shape} and {others.shape}")
    sums = torch.zeros(len(images), len(others))
    images, others = _images_last(images), _images_last(others)
    for centre in CENTRES:
        (x, ours), (y, theirs) = _window(images, *centre), _window(others, *centre)
        products = (x.T * WEIGHTS) @ y
        _add_ssim(sums.numpy(), products.numpy(), ours, theirs, (C1, C2, MID_GREY))
    return sums / len(CENTRES)


def _images_last(images: Pixels) -> Tensor:
    """A window is then a few long runs of memory. torch is quickest at transposing a matrix."""
    return images.flatten(1).T.contiguous().view(3, SIDE, SIDE, -1)


def _window(planes: Tensor, colour: int, row: int, column: int) -> tuple[Tensor, ndarray]:
    """Returns a column of values for each image, less the mid grey, and its mean and variance."""
    square = planes[colour, row - REACH : row + REACH + 1, column - REACH : column + REACH + 1]
    values = square.float().flatten(0, 1).sub_(float(MID_GREY))
    means = WEIGHTS @ values
    return values, torch.stack([means, WEIGHTS @ values.square() - means.square()]).numpy()


@compiled
def _add_ssim(
    sums: ndarray, products: ndarray, ours: ndarray, theirs: ndarray, constants: tuple[float32, ...]
) -> None:
    """Adds one window's SSIM to the sum of every pair."""
    c1, c2, mid_grey = constants
    for image in range(len(sums)):
        x_mean, x_variance = ours[0, image], ours[1, image]
        for other in range(sums.shape[1]):
            y_mean, y_variance = theirs[0, other], theirs[1, other]
            covariance = products[image, other] - x_mean * y_mean
            x, y = x_mean + mid_grey, y_mean + mid_grey
            shared = (float32(2) * x * y + c1) * (float32(2) * covariance + c2)
            sums[image, other] += shared / ((x * x + y * y + c1) * (x_variance + y_variance + c2))
