"""Faster forms, on a CPU, of two kinds of convolution whose weights need no gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def gradient_weight(weight: Tensor, stride: int, dtype: torch.dtype) -> Tensor:
    """Returns the weight of the stride-1 convolution that gives a stem's gradient."""
    height, width = weight.shape[2:]
    padded = F.pad(weight, (0, -width % stride, 0, -height % stride))
    by_position = F.pixel_unshuffle(padded, stride).transpose(0, 1).flip(2, 3)
    return by_position.to(dtype, memory_format=torch.channels_last)


class StemConvolution(torch.autograd.Function):
    """A network's first, strided convolution, with a faster backward pass.

    Its gradient has three channels, which leaves a CPU's vector registers nearly empty, and it
    takes a quarter of a ResNet-18's whole pass. The same sums, as a stride-1 convolution with a
    channel for each colour and position within the stride, take a third as long.
    """

    @staticmethod
    def forward(
        context: Any,
        images: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: int,
        padding: tuple[int, int],
        backward_weight: Tensor,
    ) -> Tensor:
        context.geometry = images.shape[2:], stride, padding, backward_weight
        return F.conv2d(images, weight, bias, stride, padding)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (height, width), stride, (top, left), weight = context.geometry
        reach = weight.shape[2] - 1, weight.shape[3] - 1
        by_position = F.conv2d(gradients[0].to(weight.dtype), weight, padding=reach)
        padded = F.pixel_shuffle(by_position, stride)
        # Cuts the padding off, and fills in last rows and columns that the stride never reached.
        margins = -left, left + width - padded.shape[3], -top, top + height - padded.shape[2]
        return F.pad(padded, margins), None, None, None, None, None


class PointwiseConvolution(torch.autograd.Function):
    """A 1x1 convolution on small maps, which runs faster with all their pixels in one row."""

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
