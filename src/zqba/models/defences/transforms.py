"""What each defence does: to 8-bit images, and in a form that an attack can see through."""

import io
import math
from collections.abc import Callable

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
    return np.asarray(EXACT[defence.kind](PIL.Image.fromarray(raster), defence.setting))


def defend_differentiably(defence: Defence, inputs: Inputs, file_size: Size) -> Inputs:
    """The real values, with the gradient of the smooth part (Athalye et al., 2018).

    `inputs` may be shrunken copies of images whose real size is `file_size`.
    """
    scale = min(size_of(inputs)) / min(file_size)
    if defence.kind == "blur":
        defence = Defence("blur", defence.setting * scale)
        smooth = _blurred(inputs, defence.setting)
    elif defence.kind == "resize":
        defence = Defence("resize", min(defence.setting / scale, 1))
        smooth = resize(resize(inputs, _shrunk(size_of(inputs), defence.setting)), size_of(inputs))
    elif scale > 0.5:
        smooth = inputs
    else:
        return inputs  # Shrinking averages away the errors of rounding.
    rasters = unstack(inputs.detach().mul(255).round().byte())
    exact = stack(defend(defence, raster) for raster in rasters).to(inputs.device) / 255
    return smooth + (exact - smooth).detach()


def _jpeg(image: Image, quality: float) -> Image:
    image.save(encoded := io.BytesIO(), "JPEG", quality=int(quality))
    return PIL.Image.open(encoded)


def _resize(image: Image, factor: float) -> Image:
    bicubic = PIL.Image.Resampling.BICUBIC
    return image.resize(_shrunk(image.size, factor), bicubic).resize(image.size, bicubic)


def _blur(image: Image, sigma: float) -> Image:
    return image.filter(PIL.ImageFilter.GaussianBlur(sigma))


def _bits(image: Image, bits: float) -> Image:
    step = 255 / (2**bits - 1)
    return PIL.Image.fromarray(np.rint(np.rint(np.asarray(image) / step) * step).astype(np.uint8))


EXACT: dict[str, Callable[[Image, float], Image]] = {
    "jpeg": _jpeg,
    "resize": _resize,
    "blur": _blur,
    "bits": _bits,
}


def _shrunk(size: Size, factor: float) -> Size:
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def _blurred(inputs: Inputs, sigma: float) -> Inputs:
    reach = math.ceil(3 * sigma)
    offsets = torch.arange(-reach, reach + 1, device=inputs.device)
    column = (
        torch.softmax(-(offsets**2) / (2 * sigma**2), dim=0).view(1, 1, -1, 1).repeat(3, 1, 1, 1)
    )
    padded = F.pad(inputs, (reach,) * 4, mode="replicate")
    return F.conv2d(F.conv2d(padded, column, groups=3), column.mT, groups=3)
