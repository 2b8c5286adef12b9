"""A faster 1x1 convolution for small feature maps.

A CPU convolves image by image, so with a 2x2 map its matrix products are four rows high. In
channels-last memory, a batch is also one long row of pixels, which makes a single large product.
"""

from typing import Any

import torch
from torch import Tensor


class PointwiseConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, features: Tensor, weight: Tensor, bias: Tensor | None, transposed: Tensor
    ) -> Tensor:
        context.transposed = transposed
        return _as_one_row(features, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return _as_one_row(gradients[0], context.transposed, None), None, None, None


def _as_one_row(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    count, channels, height, width = features.shape
    row = features.permute(0, 2, 3, 1).contiguous().view(1, 1, -1, channels).permute(0, 3, 1, 2)
    output = torch.conv2d(row, weight, bias).contiguous(memory_format=torch.channels_last)
    # Unlike a view, a resized tensor can go on to an in-place activation.
    return output.resize_(count, len(weight), height, width, memory_format=torch.channels_last)
