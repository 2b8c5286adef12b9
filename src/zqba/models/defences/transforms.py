"""What each defence does: to 8-bit images, and in a form that an attack can see through."""

import io
import math
from dataclasses import replace
from typing import Self

import numpy as np
import PIL.Image
import PIL.ImageFilter
import torch
from torch.nn import functional as F

from zqba.core.images import Size, resize, size_of, stack, unstack
from zqba.core.tensors import Inputs, Raster
from zqba.models.defences import Defence

Image = PIL.Image.Image


def defend(defence: Defence, raster: Raster) -> Raster:
    return np.asarray(defence.apply(PIL.Image.fromarray(raster)))


def defend_differentiably(defence: Defence, inputs: Inputs, file_size: Size) -> Inputs:
    """Returns the real values, with the gradient of the smooth part (Athalye et al., 2018).

    `inputs` may be shrunken copies of images whose real size is `file_size`.
    """
    if (scaled := defence.at_scale(min(size_of(inputs)) / min(file_size))) is None:
        return inputs
    rasters = unstack(inputs.detach().mul(255).round().byte())
    exact = stack(defend(scaled, raster) for raster in rasters).to(inputs.device) / 255
    smooth = scaled.smooth(inputs)
    return smooth + (exact - smooth).detach()


class Jpeg(Defence):
    def apply(self, image: Image) -> Image:
        image.save(encoded := io.BytesIO(), "JPEG", quality=int(self.setting))
        return PIL.Image.open(encoded)


class Bits(Defence):
    def apply(self, image: Image) -> Image:
        step = 255 / (2**self.setting - 1)
        rounded = np.rint(np.rint(np.asarray(image) / step) * step)
        return PIL.Image.fromarray(rounded.astype(np.uint8))


class Resize(Defence):
    def apply(self, image: Image) -> Image:
        bicubic = PIL.Image.Resampling.BICUBIC
        return image.resize(self._shrunk(image.size), bicubic).resize(image.size, bicubic)

    def smooth(self, inputs: Inputs) -> Inputs:
        return resize(resize(inputs, self._shrunk(size_of(inputs))), size_of(inputs))

    def at_scale(self, scale: float) -> Self:
        return replace(self, setting=min(self.setting / scale, 1))

    def _shrunk(self, size: Size) -> Size:
        return max(round(size[0] * self.setting), 1), max(round(size[1] * self.setting), 1)


class Blur(Defence):
    def apply(self, image: Image) -> Image:
        return image.filter(PIL.ImageFilter.GaussianBlur(self.setting))

    def smooth(self, inputs: Inputs) -> Inputs:
        reach = math.ceil(3 * self.setting)
        offsets = torch.arange(-reach, reach + 1, device=inputs.device)
        weights = torch.softmax(-(offsets**2) / (2 * self.setting**2), dim=0)
        column = weights.view(1, 1, -1, 1).repeat(3, 1, 1, 1)
        padded = F.pad(inputs, (reach,) * 4, mode="replicate")
        return F.conv2d(F.conv2d(padded, column, groups=3), column.mT, groups=3)

    def at_scale(self, scale: float) -> Self:
        return replace(self, setting=self.setting * scale)
