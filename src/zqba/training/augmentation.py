"""Random changes to training images that leave their class as it is."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from zqba.core.images import Size, resize
from zqba.core.tensors import Inputs, Pixels

SHIFT = 1 / 16  # The most, as a share of a side.


def augment(
    pixels: Pixels,
    mirrored: NDArray[np.bool_],
    size: Size,
    erased_share: float,
    random: np.random.Generator,
) -> Inputs:
    """Shifts, mirrors, shrinks to `size`, and greys out `erased_share` of each side."""
    count, _, height, width = pixels.shape
    reach = round(SHIFT * min(height, width))
    top, left = random.integers(2 * reach + 1, size=(2, count, 1))
    rows, columns = top + np.arange(height), left + np.arange(width)
    columns[mirrored] = columns[mirrored, ::-1]
    padded = F.pad(pixels, (reach,) * 4, mode="reflect").permute(0, 2, 3, 1)
    index = np.arange(count)[:, None, None], rows[:, :, None], columns[:, None]
    shifted = padded[tuple(map(torch.from_numpy, index))].permute(0, 3, 1, 2)
    inputs = resize(shifted / 255, size)
    if not erased_share:
        return inputs
    down, across = (
        abs(random.uniform(0, side, (count, 1)) - np.arange(side)) < erased_share * side / 2
        for side in size
    )
    erased = torch.from_numpy(down[:, None, :, None] & across[:, None, None])
    return inputs.masked_fill(erased.to(inputs.device), 0.5)
