"""A faster way to run ColorVideoVDP's filters, with the same results to rounding error.

The package filters one channel at a time, and torch's convolutions are slow at that on a CPU.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class SeparableFilters(TorchFunctionMode):
    """In this thread, runs each separable filter of one channel as sums of shifted copies."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        _types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        run = _convolve if function is torch.conv2d else function
        return run(*args, **kwargs or {})


def _convolve(
    images: Tensor, kernel: Tensor, stride: Any = (1, 1), padding: Any = (0, 0), groups: int = 1
) -> Tensor:
    down, across = kernel[0, 0].sum(dim=1), kernel[0, 0].sum(dim=0) / kernel.sum()
    if kernel.shape[:2] != (1, 1) or not torch.allclose(torch.outer(down, across), kernel[0, 0]):
        return F.conv2d(images, kernel, stride=stride, padding=padding, groups=groups)
    if any(padding):
        images = F.pad(images, (padding[1], padding[1], padding[0], padding[0]))
    filtered = _filter_rows(images, down.tolist(), stride[0])
    return _filter_rows(filtered.mT, across.tolist(), stride[1]).mT.contiguous()


def _filter_rows(images: Tensor, taps: list[float], stride: int) -> Tensor:
    rows = images.shape[2] - len(taps) + 1
    total = images[:, :, :rows:stride] * taps[0]
    for first, tap in enumerate(taps[1:], start=1):
        total.add_(images[:, :, first : first + rows : stride], alpha=tap)
    return total
