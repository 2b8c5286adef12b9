"""What a model does to an image before its first layer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, cast, get_args

import numpy as np
import PIL.Image
from torch import Tensor

from zqba.core.errors import InputError
from zqba.core.images import Size, resize_raster, scaled_size
from zqba.core.tensors import Inputs, Raster

Channels = Literal["rgb", "bgr", "grey"]


@dataclass(frozen=True)
class Preprocessing:
    """A model's resize, centre crop and normalisation, in that order. By default, none of them.

    Attributes:
        resize: The length of the short side, or (height, width) to ignore the aspect ratio.
        crop: The side of a square, or (height, width).
        interpolation: The name of the Pillow filter that resizes, such as "bicubic".
        mean: Subtracted from pixels in 0..1: one value, or three in the model's channel order.
        std: What the difference is divided by: one value or three.
        crop_rounds_down: Where a crop cannot be centred exactly, transformers rounds its corner
            down, and torchvision to the nearest even pixel.

    Raises:
        InputError: If a size, the filter, the mean or the std is not valid.

    Example:
        >>> zqba.Preprocessing(resize=256, crop=224, mean=0.5, std=0.5).mean
        (0.5, 0.5, 0.5)
    """

    resize: int | Size | None = None
    crop: int | Size | None = None
    interpolation: str = "bilinear"
    mean: Sequence[float] = (0.0, 0.0, 0.0)
    std: Sequence[float] = (1.0, 1.0, 1.0)
    crop_rounds_down: bool = False

    def __post_init__(self) -> None:
        # Values arrive as NumPy numbers, tensors and torchvision's enums, and are recorded as JSON.
        for name in ("resize", "crop", "mean", "std"):
            plain = np.asarray(getattr(self, name)).squeeze().tolist()
            if name in ("mean", "std") and isinstance(plain, int | float):
                plain = [plain] * 3
            object.__setattr__(self, name, tuple(plain) if isinstance(plain, list) else plain)
        object.__setattr__(self, "crop_rounds_down", bool(self.crop_rounds_down))
        filter_name = str(getattr(self.interpolation, "name", self.interpolation)).lower()
        object.__setattr__(self, "interpolation", filter_name)

        for size in (size for size in (self.resize, self.crop) if size is not None):
            sides = np.asarray(size)
            if sides.shape not in ((), (2,)) or sides.dtype.kind != "i" or sides.min() < 1:
                raise InputError(
                    f"A size is a whole number above 0 or (height, width), not {size}."
                )
        if filter_name.upper() not in PIL.Image.Resampling.__members__:
            known = ", ".join(PIL.Image.Resampling.__members__).lower()
            raise InputError(f"Unknown interpolation {filter_name!r}. Use one of {known}.")
        if not np.shape(self.mean) == np.shape(self.std) == (3,) or not (
            np.isfinite([*self.mean, *self.std]).all() and min(self.std) > 0
        ):
            raise InputError("mean and std need one value or three, with std above 0.")

    def resized_size(self, size: Size) -> Size:
        """Returns the (height, width) of an image of `size` after the resize.

        Example:
            >>> zqba.Preprocessing(resize=256, crop=224).resized_size((512, 1024))
            (256, 512)
        """
        if isinstance(self.resize, int):
            return scaled_size(size, self.resize)
        return self.resize or size

    def framed_size(self, size: Size) -> Size:
        """Returns the (height, width) of an image of `size` after the resize and the crop.

        Example:
            >>> zqba.Preprocessing(resize=256, crop=224).framed_size((512, 1024))
            (224, 224)
        """
        if isinstance(self.crop, int):
            return self.crop, self.crop
        return self.crop or self.resized_size(size)

    def frame(self, raster: Raster) -> Raster:
        """Returns an 8-bit `raster` resized and cropped, to the pixel as timm and torchvision do.

        Example:
            >>> import numpy as np
            >>> zqba.Preprocessing(crop=8).frame(np.zeros((20, 30, 3), np.uint8)).shape
            (8, 8, 3)
        """
        height, width = self.resized_size(raster.shape[:2])
        raster = resize_raster(raster, (height, width), self.interpolation)
        crop_height, crop_width = self.framed_size((height, width))
        whole: Callable[[float], int] = math.floor if self.crop_rounds_down else round
        top, left = whole((height - crop_height) / 2), whole((width - crop_width) / 2)
        if crop_height <= height and crop_width <= width:
            return raster[top : top + crop_height, left : left + crop_width]
        box = left, top, left + crop_width, top + crop_height
        return np.asarray(PIL.Image.fromarray(raster).crop(box))  # Pillow pads with black.

    def normalise(self, inputs: Inputs) -> Tensor:
        """Returns float `inputs`, shaped (N, 3, H, W), less the mean and divided by the std.

        Example:
            >>> import torch
            >>> zqba.Preprocessing(mean=0.5, std=0.25).normalise(torch.ones(1, 3, 1, 1)).flatten()
            tensor([2., 2., 2.])
        """
        mean, std = inputs.new_tensor([self.mean, self.std]).view(2, 3, 1, 1).unbind()
        return (inputs - mean) / std


IMAGENET = Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def channels_named(name: object) -> Channels:
    plain = str(name).lower().replace("gray", "grey")
    if plain not in get_args(Channels):
        raise InputError(f"channels is rgb, bgr or grey, not {name!r}.")
    return cast(Channels, plain)


def grey_statistics(preprocessing: Preprocessing) -> tuple[float, float]:
    """Returns a grey model's one mean and std. ImageNet's become the usual 0.449 and 0.226."""
    for values, usual in ((preprocessing.mean, IMAGENET.mean), (preprocessing.std, IMAGENET.std)):
        if len(set(values)) > 1 and not np.allclose(values, usual):
            raise InputError(
                "A model with one input channel has one mean and one std, and this one was given "
                "three that differ. State the one value that it was trained with for each."
            )
    return float(np.mean(preprocessing.mean)), float(np.mean(preprocessing.std))
