"""Images in memory: 8-bit, with a stable id and perhaps a label."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.core.jit import compiled
from zqba.core.resampling import goes_across_first, with_height, with_side, with_width
from zqba.core.samples import Samples
from zqba.core.tensors import (
    IMAGE_AXES,
    Floats,
    Lines,
    Pixels,
    Raster,
    Rows,
    as_lines,
    as_rasters,
    from_lines,
)

Size = tuple[int, int]  # height, width

PHOTO_SCALE = 256  # The short side to which most classifiers shrink a photo before they crop it.
LARGEST_THUMBNAIL = 48  # Up to this short side, images are like CIFAR's and are seen whole.


@dataclass(frozen=True)
class Label:
    """A class as the data gives it: by name, by number or both."""

    name: str | None = None
    index: int | None = None

    def __str__(self) -> str:
        return self.name or str(self.index)

    def same_class(self, other: Label) -> bool:
        """Compares by name where both have one, since numbers differ between sets of classes."""
        if self.name is not None and other.name is not None:
            return plain_name(self.name) == plain_name(other.name)
        return self.index is not None and self.index == other.index


@lru_cache(maxsize=2**16)
def plain_name(name: str) -> str:
    """Returns a class name without the case, dashes and underscores that folder names vary in."""
    spaced = unicodedata.normalize("NFC", name).replace("_", " ").replace("-", " ")
    return " ".join(spaced.casefold().split())


class Entry(NamedTuple):
    """An image that has been listed, and not yet read."""

    id: str  # A relative path, unique in its set.
    label: Label | None
    position: int  # In the source, so it survives taking a subset.


@dataclass(frozen=True, eq=False)
class Picture:
    """One decoded image."""

    id: str
    label: Label | None
    raster: Raster
    colour_profile: bytes | None = None
    samples: Samples | None = None  # Unless the raster is all that its file holds.

    @property
    def size(self) -> Size:
        return self.raster.shape[0], self.raster.shape[1]

    @cached_property
    def digest(self) -> str:
        """A hash of the pixels, which is the same for any copy of the image."""
        return hashlib.sha256(np.ascontiguousarray(self.raster).data).hexdigest()[:16]

    @property
    def contents(self) -> str:
        """A hash of all that an attacked copy depends on, which includes the kind of file."""
        if self.samples is None:
            return self.digest
        planes = np.ascontiguousarray(self.samples.planes)
        return self.digest + hashlib.sha256(planes.data).hexdigest()[:16]

    def with_raster(self, raster: Raster) -> Picture:
        return Picture(self.id, self.label, raster, self.colour_profile)


@dataclass(frozen=True, eq=False)
class Batch:
    """Pictures of one size, as a tensor."""

    pictures: Sequence[Picture]
    pixels: Pixels
    _shrunk: dict[Size, Batch] = field(default_factory=dict, init=False)

    @property
    def size(self) -> Size:
        return size_of(self.pixels)

    @cached_property
    def grey_rows(self) -> Rows:
        """The images whose three channels are equal, whichever way their files store them."""
        values = as_rasters(self.pixels).reshape(len(self.pixels), -1, 3)
        few = values[:, :: max(values.shape[1] // 16, 1)]  # These rule out nearly any other.
        candidates = np.flatnonzero((few == few[..., :1]).all(axis=(1, 2)))
        equal = [(values[row, :, 1:] == values[row, :, :1]).all() for row in candidates]
        return np.compress(equal, candidates)

    def take(self, rows: Rows) -> Batch:
        return Batch([self.pictures[row] for row in rows], take_rows(self.pixels, rows))

    def at_scale(self, short_side: int) -> Batch:
        """Returns the batch shrunk to this short side, or the batch itself if it is no larger."""
        size = scaled_size(self.size, short_side)
        if min(self.size) <= short_side:
            return self
        if size not in self._shrunk:
            self._shrunk[size] = Batch(self.pictures, resize_pixels(self.pixels, size))
        return self._shrunk[size]


def size_of(images: Tensor) -> Size:
    return images.shape[-2], images.shape[-1]


def scaled_size(size: Size, short_side: int) -> Size:
    """Scales a size to this short side, rounding down as torchvision and timm do."""
    return size[0] * short_side // min(size), size[1] * short_side // min(size)


def stack(rasters: Iterable[Raster]) -> Pixels:
    """Returns the rasters as one tensor. A lone one may be large, so it is not copied."""
    if len(few := list(rasters)) == 1:
        stacked = np.require(few[0], requirements=["C", "W"]).reshape(1, *few[0].shape)
    else:
        stacked = np.array(few, order="C")
    return torch.from_numpy(stacked).permute(0, 3, 1, 2)


def unstack(pixels: Pixels) -> list[Raster]:
    return list(as_rasters(pixels))


def take_rows(pixels: Pixels, rows: Rows) -> Pixels:
    """Returns `pixels[rows]`, with no copy if that is all. NumPy copies far faster than torch."""
    if np.array_equal(rows, np.arange(len(pixels))):
        return pixels
    return from_lines(as_lines(pixels)[rows]) if pixels.is_cpu else pixels[torch.from_numpy(rows)]


def distance(first: Pixels, second: Pixels) -> Pixels:
    """Returns the absolute difference of each value, without leaving uint8."""
    return first.maximum(second).sub_(first.minimum(second))


def linf(first: Pixels, second: Pixels) -> np.ndarray:
    """Returns the most that any value differs in each image."""
    if not first.is_cpu:
        return distance(first, second).amax(IMAGE_AXES).cpu().numpy()
    return _differences(first, second)[0].astype(np.uint8)


def psnr(first: Pixels, second: Pixels) -> Floats:
    """Returns each image's peak signal-to-noise ratio in dB, which is infinite if unchanged."""
    squared_error = _differences(first, second)[1] / first.shape[1:].numel()
    with np.errstate(divide="ignore"):
        return np.asarray(10 * np.log10(255**2 / squared_error))


def _differences(first: Pixels, second: Pixels) -> tuple[np.ndarray, np.ndarray]:
    if first.shape != second.shape:
        raise ValueError(f"Cannot compare images shaped {first.shape} and {second.shape}")
    return _largest_and_squared(as_lines(first), as_lines(second))


@compiled
def _largest_and_squared(first: Lines, second: Lines) -> tuple[np.ndarray, np.ndarray]:
    """Each image's largest difference and sum of squared ones, with no array of them all."""
    largest, squared = np.zeros(len(first), np.int64), np.zeros(len(first), np.int64)
    for image in range(len(first)):
        ours, theirs = first[image].ravel(), second[image].ravel()
        most = total = np.int64(0)
        for i in range(len(ours)):
            difference = abs(np.int64(ours[i]) - np.int64(theirs[i]))
            most, total = max(most, difference), total + difference * difference
        largest[image], squared[image] = most, total
    return largest, squared


def resize(images: Tensor, size: Size) -> Tensor:
    """Bicubic resampling of float images, with Pillow's antialiasing filter."""
    if size_of(images) == size:
        return images
    return F.interpolate(images, size, mode="bicubic", antialias=True)


def resize_pixels(pixels: Pixels, size: Size) -> Pixels:
    """Resizes as a target's preprocessing would: bicubic, in 8 bits, exactly as Pillow does."""
    if size_of(pixels) == size:
        return pixels
    if not goes_across_first(size_of(pixels), size):
        return stack(resize_raster(raster, size) for raster in unstack(pixels)).to(pixels.device)
    if not pixels.is_cpu:
        return with_side(with_side(pixels, size[1]).mT, size[0]).mT
    narrowed = (with_width(image, size[1]) for image in as_lines(pixels))
    return from_lines(np.stack([with_height(image, size[0]) for image in narrowed]))


def resize_raster(raster: Raster, size: Size, interpolation: str = "bicubic") -> Raster:
    if raster.shape[:2] == size:
        return raster
    resample = PIL.Image.Resampling[interpolation.upper()]
    return np.asarray(PIL.Image.fromarray(raster).resize(size[::-1], resample))
