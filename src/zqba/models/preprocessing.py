"""What a model does to an image before its first layer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image
from torch import Tensor

from zqba.errors import InputError
from zqba.images import Size, scaled_size
from zqba.tensors import Inputs, Raster


@dataclass(frozen=True)
class Preprocessing:
    """Resize, centre crop and normalisation, in that order. By default, none of them.

    Attributes:
        resize: The length of the short side, or (height, width) to ignore the aspect ratio.
        crop: The side of a square, or (height, width).
        interpolation: The name of a Pillow filter.
        mean: Subtracted from RGB in 0..1.
        std: What the difference is divided by.
    """

    resize: int | Size | None = None
    crop: int | Size | None = None
    interpolation: str = "bilinear"
    mean: Sequence[float] = (0.0, 0.0, 0.0)
    std: Sequence[float] = (1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        # Values arrive as NumPy numbers, tensors and torchvision's enums, and are recorded as JSON.
        for name in ("resize", "crop", "mean", "std"):
            plain = np.asarray(getattr(self, name)).squeeze().tolist()
            object.__setattr__(self, name, tuple(plain) if isinstance(plain, list) else plain)
        filter_name = str(getattr(self.interpolation, "name", self.interpolation)).lower()
        object.__setattr__(self, "interpolation", filter_name)

        if filter_name.upper() not in PIL.Image.Resampling.__members__:
            known = ", ".join(PIL.Image.Resampling.__members__).lower()
            raise InputError(f"Unknown interpolation {filter_name!r}. Use one of {known}.")
        if not np.shape(self.mean) == np.shape(self.std) == (3,) or min(self.std) <= 0:
            raise InputError("mean and std need a value for each of R, G and B, with std above 0.")

    def resized_size(self, size: Size) -> Size:
        if isinstance(self.resize, int):
            return scaled_size(size, self.resize)
        return self.resize or size

    def framed_size(self, size: Size) -> Size:
        """The size at which an image of `size` reaches the network."""
        if isinstance(self.crop, int):
            return self.crop, self.crop
        return self.crop or self.resized_size(size)

    def frame(self, raster: Raster) -> Raster:
        """Resizes and crops in 8 bits with Pillow, to the pixel as timm and torchvision do."""
        size = raster.shape[0], raster.shape[1]
        (height, width), (crop_height, crop_width) = self.resized_size(size), self.framed_size(size)
        if size == (height, width) == (crop_height, crop_width):
            return raster
        resample = PIL.Image.Resampling[self.interpolation.upper()]
        image = PIL.Image.fromarray(raster).resize((width, height), resample)
        top, left = round((height - crop_height) / 2), round((width - crop_width) / 2)
        return np.asarray(image.crop((left, top, left + crop_width, top + crop_height)))

    def normalise(self, inputs: Inputs) -> Tensor:
        mean, std = inputs.new_tensor([self.mean, self.std]).view(2, 3, 1, 1).unbind()
        return (inputs - mean) / std
