"""Random changes to training images that leave their class as it is."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from zqba.core.images import resize
from zqba.core.tensors import Inputs, Pixels

SHIFT = 1 / 16  # The most, as a share of a side.


def augment(
    pixels: Pixels,
    mirrored: NDArray[np.bool_],
    side: int,
    erased_share: float,
    random: np.random.Generator,
) -> Inputs:
    """Shifts, mirrors, shrinks to `side`, and greys out a square of `erased_share` of that side."""
    count, _, full, _ = pixels.shape
    reach = round(SHIFT * full)
    rows, columns = random.integers(2 * reach + 1, size=(2, count, 1)) + np.arange(full)
    columns[mirrored] = columns[mirrored, ::-1]
    padded = F.pad(pixels, (reach,) * 4, mode="reflect").permute(0, 2, 3, 1)
    index = np.arange(count)[:, None, None], rows[:, :, None], columns[:, None]
    shifted = padded[tuple(map(torch.from_numpy, index))].permute(0, 3, 1, 2)
    inputs = resize(shifted / 255, (side, side))
    if not erased_share:
        return inputs
    near = abs(random.uniform(0, side, (2, count, 1)) - np.arange(side)) < erased_share * side / 2
    erased = torch.from_numpy(near[0, :, None, :, None] & near[1, :, None, None])
    return inputs.masked_fill(erased.to(inputs.device), 0.5)
