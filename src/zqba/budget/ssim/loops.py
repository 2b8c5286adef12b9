"""SSIM's arithmetic, as loops that a CPU runs sixteen values at a time.

An image here is (H, 3W): each row holds its pixels' R, G and B in turn. It is worked through in
tiles that stay in the cache. A tile with its margin is one flat array, so the window is two long
loops, however small the image. Indices are unsigned, which spares Numba a check on each.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy import float32, ndarray, uintp

from zqba.core.jit import compiled

Value = Any  # A float32 in the loops, and a tensor of them for autograd.

WINDOW = 11
RADIUS = WINDOW // 2
SIGMA = 1.5
C1 = float32((0.01 * 255) ** 2)
C2 = float32((0.03 * 255) ** 2)
# Squares of values around zero lose fewer float32 digits than squares of values up to 255.
MID_GREY = float32(128)

_BELL = np.exp(-(np.arange(-RADIUS, RADIUS + 1) ** 2) / (2 * SIGMA**2))
TAPS = (_BELL / _BELL.sum()).astype(float32)
TILE_ROWS, TILE_COLUMNS = 64, 128
MARGIN = 3 * 2 * RADIUS  # The values that a tile's row has beyond its own.
LANES = 16  # Values in a vector register. It loads fastest from a multiple of its own length.


@register_jitable
def window_loss(mean: Value, shift: Value, squared_change: Value, squares: Value) -> Value:
    """One minus SSIM, from a window's means of x, y - x, (y - x)^2 and x^2 + y^2.

    x and y are less `MID_GREY`. In terms of the change, equal images lose exactly nothing.
    """
    moved = mean + shift
    x, y = mean + MID_GREY, moved + MID_GREY
    brightness, contrast = x * x + y * y + C1, squares - mean * mean - moved * moved + C2
    offset = shift * shift
    variance = squared_change - offset
    return (offset * contrast + variance * (brightness - offset)) / (brightness * contrast)


@compiled
def summed_losses(clean: ndarray, changed: ndarray) -> ndarray:
    """For each image: the sum over all windows, and over those that lie inside it."""
    height, width = clean.shape[1], clean.shape[2] // 3
    sums = np.zeros((len(clean), 2))
    planes = _tiles(7)
    x, change, squared_change, squares = planes[0], planes[1], planes[2], planes[3]
    scratch, whole, inner = planes[4], planes[5], planes[6]
    for top in range(0, height, TILE_ROWS):
        for left in range(0, width, TILE_COLUMNS):
            rows, columns = min(TILE_ROWS, height - top), min(TILE_COLUMNS, width - left)
            stride = _stride(columns)
            _mark(whole, rows, columns, top, left, height, width, 0)
            _mark(inner, rows, columns, top, left, height, width, RADIUS)
            for image in range(len(clean)):
                _read_tile(clean[image], top, left, rows, columns, x)
                _read_tile(changed[image], top, left, rows, columns, change)
                for i in range((rows + 2 * RADIUS) * stride):
                    before, after = x[i] - MID_GREY, change[i] - MID_GREY
                    x[i], change[i] = before, after - before
                    squared_change[i] = (after - before) * (after - before)
                    squares[i] = before * before + after * after
                for plane in range(4):
                    _window_means(planes[plane], rows, stride, scratch)
                whole_sum = inner_sum = float32(0)
                for i in range(rows * stride - MARGIN):
                    loss = window_loss(x[i], change[i], squared_change[i], squares[i])
                    whole_sum += loss * whole[i]
                    inner_sum += loss * inner[i]
                sums[image, 0] += whole_sum
                sums[image, 1] += inner_sum
    return sums


@compiled
def blur(images: ndarray, blurred: ndarray) -> None:
    height, width = images.shape[1], images.shape[2] // 3
    tile, scratch = _tiles(1)[0], _tiles(1)[0]
    for image in range(len(images)):
        for top in range(0, height, TILE_ROWS):
            for left in range(0, width, TILE_COLUMNS):
                rows, columns = min(TILE_ROWS, height - top), min(TILE_COLUMNS, width - left)
                stride = _stride(columns)
                _read_tile(images[image], top, left, rows, columns, tile)
                _window_means(tile, rows, stride, scratch)
                for row in range(rows):
                    line = blurred[image, top + row]
                    for i in range(3 * columns):
                        line[uintp(3 * left + i)] = tile[uintp(row * stride + i)]


@compiled
def _stride(columns: int) -> int:
    """From one row of a tile to the next."""
    return (3 * columns + MARGIN + LANES - 1) // LANES * LANES


@compiled
def _tiles(count: int) -> ndarray:
    size = (TILE_ROWS + 2 * RADIUS) * _stride(TILE_COLUMNS)
    memory = np.empty(count * size + LANES, float32)
    start = LANES - np.int64(memory.ctypes.data) // memory.itemsize % LANES
    return memory[start : start + count * size].reshape(count, size)


@compiled
def _read_tile(image: ndarray, top: int, left: int, rows: int, columns: int, tile: ndarray) -> None:
    """With the window's reach on each side, mirrored where that passes the image's edge."""
    last_row, width = len(image) - 1, image.shape[1] // 3
    first, end = max(left - RADIUS, 0), min(left + columns + RADIUS, width)
    stride = _stride(columns)
    for row in range(rows + 2 * RADIUS):
        line = image[uintp(last_row - abs(last_row - abs(top + row - RADIUS)))]
        origin = row * stride + 3 * (RADIUS - left)
        for i in range(3 * first, 3 * end):
            tile[uintp(origin + i)] = line[uintp(i)]
        for column in range(left - RADIUS, first):
            for colour in range(3):
                tile[uintp(origin + 3 * column + colour)] = line[uintp(colour - 3 * column)]
        for column in range(end, left + columns + RADIUS):
            mirrored = 2 * (width - 1) - column
            for colour in range(3):
                tile[uintp(origin + 3 * column + colour)] = line[uintp(3 * mirrored + colour)]
        for i in range(3 * columns + MARGIN, stride):
            tile[uintp(row * stride + i)] = 0


@compiled
def _window_means(tile: ndarray, rows: int, stride: int, scratch: ndarray) -> None:
    """In place. Each mean lands at its window's top left, and each row's margin gets junk."""
    _slide(tile, stride, rows * stride, scratch)
    _slide(scratch, 3, rows * stride - MARGIN, tile)


@compiled
def _slide(values: ndarray, step: int, count: int, means: ndarray) -> None:
    for i in range(count):
        mean = TAPS[RADIUS] * values[uintp(i + RADIUS * step)]
        for tap in range(RADIUS):
            near, far = uintp(i + tap * step), uintp(i + (WINDOW - 1 - tap) * step)
            mean += TAPS[tap] * (values[near] + values[far])
        means[i] = mean


@compiled
def _mark(
    mask: ndarray, rows: int, columns: int, top: int, left: int, height: int, width: int, inset: int
) -> None:
    """1 for a tile's values that lie `inset` or more within the image, and 0 for all others."""
    stride = _stride(columns)
    first, end = max(inset - left, 0), max(min(width - inset - left, columns), 0)
    mask[: rows * stride] = 0
    for row in range(max(inset - top, 0), min(height - inset - top, rows)):
        mask[row * stride + 3 * first : row * stride + 3 * end] = 1
