"""The size at which `refined` works on a photo.

Photos of one size are steered together. Real ones have hundreds of sizes, and on a GPU each size
needs as many operations as a whole batch. So there a shrunken photo is padded to one of a few
shapes. Stretching it would blur the direction, which would have to be stretched back.
"""

import math

import numpy as np

from zqba.attacks.config import AttackConfig
from zqba.core.images import Picture, Size, resize_raster, scaled_size, size_of
from zqba.core.tensors import Maps, Raster

# Neighbouring aspect ratios differ by this factor, so 4:3 and 16:9 need no padding, and no photo
# needs more than the surrogates' random views zoom by.
ASPECT_STEP = (4 / 3) ** (1 / 4)


def stand_in_size(picture: Picture, config: AttackConfig) -> Size:
    """Returns the size of a copy that can take the photo's place, or else the photo's own."""
    is_opaque = picture.samples is None or picture.samples.opacity is None
    is_suited = is_opaque and min(picture.size) >= config.scale
    if config.device.type == "cpu" or not is_suited or _needs_own_size(config):
        return picture.size
    return common_size(picture.size, config.scale)


def common_size(size: Size, short_side: int) -> Size:
    """Returns the least of a few shapes that holds an image which is shrunk to this short side."""
    needed = max(scaled_size(size, short_side))
    steps = math.ceil(math.log(needed / short_side, ASPECT_STEP) - 1e-9)
    long_side = max(int(short_side * ASPECT_STEP**steps), needed)
    return (short_side, long_side) if size[0] < size[1] else (long_side, short_side)


def stand_in(photo: Raster, size: Size) -> Raster:
    """Returns the photo shrunk to the short side of `size`, and mirrored outwards to fill it."""
    if size == (own := photo.shape[:2]):
        return photo
    shrunk = resize_raster(photo, scaled_size(own, min(size)))
    return np.pad(shrunk, (*_margins(own, size), (0, 0)), "reflect")


def without_padding(direction: Maps, photo_size: Size) -> Maps:
    """Cuts a direction down to the part that lies over the photo."""
    height, width = size_of(direction)
    (top, bottom), (left, right) = _margins(photo_size, (height, width))
    return direction[..., top : height - bottom, left : width - right]


def _margins(photo_size: Size, size: Size) -> list[tuple[int, int]]:
    spare = np.subtract(size, scaled_size(photo_size, min(size))).tolist()
    return [(room // 2, room - room // 2) for room in spare]


def _needs_own_size(config: AttackConfig) -> bool:
    """Defences and JOD act on a file's own pixels, as does a model that does not resize them."""
    framings = [surrogate.model.preprocessing for surrogate in config.surrogates]
    is_framed_alike = all(
        each.resize and (each.crop or isinstance(each.resize, tuple)) for each in framings
    )
    return bool(config.defences) or config.budget.min_jod is not None or not is_framed_alike
