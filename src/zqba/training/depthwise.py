"""A faster form, on a CPU, of a depthwise convolution whose kernel is larger than its maps.

Networks that were made for photos end in such layers when they are given thumbnails. torch has no
tuned backward pass for them, and they would take most of a training's time.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

from zqba.models.rewrites import Function

MOST_POSITIONS = 16


def convolve(original: Function, *arguments: Any, **options: Any) -> Any:
    """Rewrites `conv2d` as a sum, over the positions in a map, of the response to each.

    It is not for a user's network, since it changes the result's layout and what autograd saves.
    """
    if len(arguments) < 3 or not _is_slow(*arguments[:2]):
        return original(*arguments, **options)
    features, weight, bias, *geometry = arguments
    _, channels, height, width = features.shape
    impulses = torch.eye(height * width, dtype=features.dtype).view(-1, 1, height, width)
    responses = original(impulses.expand(-1, channels, -1, -1), weight, None, *geometry, **options)
    # With the channels last, every product runs along them.
    positions = features.flatten(2).mT[:, :, None, None].unbind(1)
    parts = map(torch.mul, positions, responses.movedim(1, -1).contiguous(), strict=True)
    summed = reduce(torch.add, parts)
    return (summed if bias is None else summed + bias).movedim(-1, 1)


def _is_slow(features: Tensor, weight: Tensor) -> bool:
    if weight.shape[:2] != (features.shape[1], 1):
        return False
    height, width = features.shape[2:]
    return height * width <= MOST_POSITIONS and max(height, width) < min(weight.shape[2:])
