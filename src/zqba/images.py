"""Images in memory: 8-bit, with a stable id and perhaps a label."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.ssim import Reference
from zqba.tensors import Pixels, Raster

T = TypeVar("T")
Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Label:
    """A class as the data gives it: by name, by number or both."""

    name: str | None = None
    index: int | None = None

    def __str__(self) -> str:
        return self.name or str(self.index)

    def same_class(self, other: "Label") -> bool:
        """Names decide where both have one, since numbers differ between sets of classes."""
        if self.name is not None and other.name is not None:
            return plain_name(self.name) == plain_name(other.name)
        return self.index is not None and self.index == other.index


def plain_name(name: str) -> str:
    """A class name without the differences that folder names introduce."""
    return " ".join(name.replace("_", " ").replace("-", " ").casefold().split())


@dataclass(frozen=True, eq=False)
class Picture:
    """One decoded image."""

    id: str
    label: Label | None
    raster: Raster
    colour_profile: bytes | None = None

    @cached_property
    def digest(self) -> str:
        """Identifies the pixels, whatever path or row they were reached by."""
        return hashlib.sha256(np.ascontiguousarray(self.raster).data).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Batch:
    """Pictures of one size, as a tensor."""

    pictures: Sequence[Picture]
    pixels: Pixels

    @property
    def size(self) -> Size:
        return size_of(self.pixels)

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.pixels)


def size_of(images: Tensor) -> Size:
    return images.shape[-2], images.shape[-1]


def stack(rasters: Iterable[Raster], device: torch.device) -> Pixels:
    return torch.from_numpy(np.stack(list(rasters))).to(device).permute(0, 3, 1, 2)


def unstack(pixels: Pixels) -> list[Raster]:
    return list(pixels.permute(0, 2, 3, 1).contiguous().cpu().numpy())


def resize(images: Tensor, size: Size) -> Tensor:
    """Bicubic resampling of float images, with Pillow's antialiasing filter."""
    if size_of(images) == size:
        return images
    return F.interpolate(images, size, mode="bicubic", antialias=True)


def map_by_size(
    rasters: Sequence[Raster],
    capacity: Callable[[Size], int],
    function: Callable[[list[int]], Iterable[T]],
) -> list[T]:
    """Calls `function` on the positions of rasters that can be stacked, `capacity` at a time.

    It returns one result for each position, and they come back in the rasters' order.
    """
    positions_by_size = defaultdict(list)
    for position, raster in enumerate(rasters):
        positions_by_size[raster.shape[0], raster.shape[1]].append(position)
    results: dict[int, T] = {}
    for size, positions in positions_by_size.items():
        step = max(capacity(size), 1)
        for start in range(0, len(positions), step):
            group = positions[start : start + step]
            results.update(zip(group, function(group), strict=True))
    return [results[position] for position in range(len(rasters))]
