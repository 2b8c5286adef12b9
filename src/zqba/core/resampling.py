"""Pillow's bicubic resize, to the last bit, as loops that a CPU runs many values at a time.

The fit shrinks a photo again for each strength that it tries, and with Pillow that was most of its
time. The quicker resizes of torch and OpenCV round differently, so a limit that held after them
could be broken in what a target sees.

An image here is (H, 3W): each row holds its pixels' R, G and B in turn.
"""

from functools import lru_cache

import numpy as np
import torch
from numpy import int32, ndarray, uintp
from torch import Tensor

from zqba.core.jit import compiled

FRACTION_BITS = 22  # Pillow weighs 8-bit values in fixed point.
TALLEST_ASPECT = 2  # Of the images that every version of Pillow shrinks in the same way.
STRIP = 32  # Rows that are turned on their side at once, and then stay in the cache.


def goes_across_first(size: tuple[int, int], new_size: tuple[int, int]) -> bool:
    """Whether every version of Pillow resizes the width first. For a tall image, newer ones do not.

    The order matters, because each pass rounds to 8 bits.
    """
    return size[0] - new_size[0] <= TALLEST_ASPECT * (size[1] - new_size[1])


def with_width(image: ndarray, width: int) -> ndarray:
    """Resizes a uint8 or float32 image across."""
    if image.shape[1] == 3 * width:
        return image
    return _mix_columns(image, *_filter(image.shape[1] // 3, width, image.dtype))


def with_height(image: ndarray, height: int, rows: ndarray | slice = slice(None)) -> ndarray:
    """Resizes a uint8 or float32 image downwards, and works out only these `rows` of the result."""
    if len(image) == height:
        return image[rows]
    starts, weights = _filter(len(image), height, image.dtype)
    return _mix_rows(image, starts[rows], weights[rows])


def with_side(pixels: Tensor, side: int) -> Tensor:
    """Resizes the last axis of 8-bit images with the same arithmetic, on any device."""
    if pixels.shape[-1] == side:
        return pixels
    starts, weights = (
        torch.from_numpy(each).to(pixels.device)
        for each in _filter(pixels.shape[-1], side, np.dtype(np.uint8))
    )
    windows = pixels.unfold(-1, weights.shape[1], 1)[..., starts, :]
    sums = (windows * weights).sum(-1, dtype=torch.int32).add_(2 ** (FRACTION_BITS - 1))
    return (sums >> FRACTION_BITS).clamp_(0, 255).byte()


@lru_cache(maxsize=64)
def _filter(side: int, new_side: int, dtype: np.dtype) -> tuple[ndarray, ndarray]:
    """Returns for each new row the first of the old rows that it mixes, and all their weights."""
    scale = side / new_side
    stretch = max(scale, 1)  # In shrinking, a wider filter prevents aliasing.
    centres, count = (np.arange(new_side) + 0.5) * scale, min(int(np.ceil(4 * stretch)), side)
    starts = (centres - 2 * stretch + 0.5).astype(int).clip(0, side - count)
    x = np.abs(starts[:, None] + np.arange(count) - centres[:, None] + 0.5) / stretch
    # The cubic of Keys (1981), with a = -0.5.
    weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
    weights[x >= 2] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    if dtype != np.uint8:
        return starts, weights.astype(dtype)
    return starts, (weights * 2**FRACTION_BITS + np.copysign(0.5, weights)).astype(int32)


@compiled
def _mix_rows(image: ndarray, starts: ndarray, weights: ndarray) -> ndarray:
    mixed = np.empty((len(starts), image.shape[1]), image.dtype)
    sums = np.empty(image.shape[1], weights.dtype)
    for row, start in enumerate(starts):
        sums[:] = 0
        for tap in range(weights.shape[1]):
            weight, line = weights[row, tap], image[start + tap]
            for i in range(len(sums)):
                sums[i] += weight * line[i]
        for i in range(len(sums)):
            level = int32(int32(sums[i]) + 2 ** (FRACTION_BITS - 1)) >> FRACTION_BITS
            mixed[row, i] = min(max(level, 0), 255) if image.itemsize == 1 else sums[i]
    return mixed


@compiled
def _mix_columns(image: ndarray, starts: ndarray, weights: ndarray) -> ndarray:
    """Turns the columns into rows, since only along a row do vector instructions help."""
    mixed = np.empty((len(image), 3 * len(starts)), image.dtype)
    for top in range(0, len(image), STRIP):
        strip = image[top : top + STRIP]
        turned = np.empty((image.shape[1] // 3, 3 * len(strip)), image.dtype)
        _transpose(strip, turned)
        _transpose(_mix_rows(turned, starts, weights), mixed[top : top + STRIP])
    return mixed


@compiled
def _transpose(image: ndarray, turned: ndarray) -> None:
    for y in range(len(image)):
        line = image[y]
        for x in range(len(turned)):
            pixel = line[uintp(3 * x)], line[uintp(3 * x + 1)], line[uintp(3 * x + 2)]
            for colour in range(3):
                turned[x, uintp(3 * y + colour)] = pixel[colour]
