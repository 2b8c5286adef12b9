"""SSIM between each of some thumbnails and each of many others.

Of a window's five moments, only the covariance depends on both images, so a pair costs one blur.
The others are taken in blocks, with the same pixel of each side by side. Every inner loop runs
over a block's images, so it fills whole vector registers and wastes nothing on the border.

Every pair is computed. A cheaper bound would rule out few, because unrelated images correlate so
little that their SSIMs differ by less than the fine detail that such a bound has to leave out.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy import float32, ndarray, uintp
from torch import Tensor

from zqba.budget.ssim import blur
from zqba.budget.ssim.loops import C1, C2, MID_GREY, RADIUS, TAPS
from zqba.core.jit import compiled
from zqba.core.tensors import Pixels

SIDE, WINDOWS = 32, 22  # A thumbnail's pixels along a side, and the windows that fit there.
BLOCK = 64  # Numba leaves a shorter loop unvectorised, and a longer block outgrows the cache.
COLUMN = (SIDE + 1) * BLOCK  # The spare row keeps columns from competing for the same cache lines.
HALF = float32(0.5)


class Constants(NamedTuple):
    """An argument of the loops, since Numba would not notice a change to another file's."""

    taps: tuple[float32, ...] = tuple(TAPS)
    c1: float32 = C1
    c2: float32 = C2
    mid_grey: float32 = MID_GREY


def pairwise_ssim(images: Pixels, others: Pixels) -> Tensor:
    """Compares each of N thumbnails with each of M, without the border, as in scikit-image."""
    if not images.shape[1:] == others.shape[1:] == (3, SIDE, SIDE):
        raise ValueError(f"Cannot compare images shaped {images.shape} and {others.shape}")
    centred = images.float() - float(MID_GREY)
    means = blur(centred)
    moments = torch.stack([means, blur(centred.square()) - means.square()], dim=2)
    inner = moments[..., RADIUS:-RADIUS, RADIUS:-RADIUS]
    ours, our_moments, theirs = (each.contiguous().numpy() for each in (centred, inner, others))
    sums = _summed_ssim(ours, our_moments, theirs, Constants())
    return torch.from_numpy(sums[:, : len(others)]) / (3 * WINDOWS**2)


@compiled
def _summed_ssim(
    images: ndarray, moments: ndarray, others: ndarray, constants: Constants
) -> ndarray:
    """Over all colours and windows. `images` and their means are less the mid grey."""
    sums = np.zeros((len(images), len(others) + BLOCK), float32)
    block = np.zeros((SIDE, SIDE, BLOCK), float32)
    theirs = np.empty((2, WINDOWS, WINDOWS, BLOCK), float32)
    across = np.empty(WINDOWS * COLUMN, float32)
    for first in range(0, len(others), BLOCK):
        for colour in range(3):
            _read_block(others[first : first + BLOCK], colour, block, constants)
            _find_moments(block, across, theirs, constants)
            for image in range(len(images)):
                _blur_across(images[image, colour], block, across, constants)
                totals = sums[image, first : first + BLOCK]
                _add_ssim(moments[image, colour], theirs, across, totals, constants)
    return sums * float32(4)


@compiled
def _read_block(images: ndarray, colour: int, block: ndarray, constants: Constants) -> None:
    for row in range(SIDE):
        for i in range(len(images)):
            for column in range(SIDE):
                block[row, column, i] = float32(images[i, colour, row, column]) - constants.mid_grey


@compiled
def _find_moments(block: ndarray, across: ndarray, moments: ndarray, constants: Constants) -> None:
    """Fills `moments` with the windows' means and their variances, column by column."""
    for moment, values in enumerate((block, block * block)):
        _blur_across(np.ones((SIDE, SIDE), float32), values, across, constants)
        for column, row in np.ndindex(WINDOWS, WINDOWS):
            for i in range(BLOCK):
                first = column * COLUMN + row * BLOCK + i
                moments[moment, column, row, i] = _mean(across, first, constants)
    moments[1] -= moments[0] * moments[0]


@compiled
def _blur_across(plane: ndarray, block: ndarray, across: ndarray, constants: Constants) -> None:
    """Blurs each row of `plane` times the block, and stores the result column by column."""
    line = np.empty(SIDE * BLOCK, float32)
    for row in range(SIDE):
        for column in range(SIDE):
            value = plane[row, column]
            for i in range(BLOCK):
                line[column * BLOCK + i] = value * block[row, column, i]
        for column in range(WINDOWS):
            for i in range(BLOCK):
                mean = _mean(line, column * BLOCK + i, constants)
                across[column * COLUMN + row * BLOCK + i] = mean


@compiled
def _add_ssim(
    ours: ndarray, theirs: ndarray, across: ndarray, totals: ndarray, constants: Constants
) -> None:
    """Finishes the blur of the products, and adds up a quarter of each window's SSIM."""
    _, c1, c2, mid_grey = constants
    for column in range(WINDOWS):
        for row in range(WINDOWS):
            x_mean, x_variance = ours[0, row, column], ours[1, row, column]
            for i in range(BLOCK):
                y_mean, y_variance = theirs[0, column, row, i], theirs[1, column, row, i]
                product = _mean(across, column * COLUMN + row * BLOCK + i, constants)
                covariance = product - x_mean * y_mean
                x, y = x_mean + mid_grey, y_mean + mid_grey
                shared = (x * y + c1 * HALF) * (covariance + c2 * HALF)
                totals[i] += shared / ((x * x + y * y + c1) * (x_variance + y_variance + c2))


@compiled
def _mean(values: ndarray, first: int, constants: Constants) -> float32:
    """Weighs one image's values from `first` on by the window's taps."""
    taps, radius = constants.taps, len(constants.taps) // 2
    mean: float32 = taps[radius] * values[uintp(first + radius * BLOCK)]
    for tap in range(radius):
        near, far = uintp(first + tap * BLOCK), uintp(first + (2 * radius - tap) * BLOCK)
        mean += taps[tap] * (values[near] + values[far])
    return mean
