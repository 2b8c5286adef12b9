"""An image as its file holds it, where that is not 8-bit RGB: grey, deeper, or with alpha.

Attacks and models work on the 8-bit RGB view of such an image. These samples take the change back
to the file, so that it keeps its kind, and reading it again gives exactly the attacked view.
"""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from zqba.core.tensors import Raster

FULL_RANGE = 2**16 - 1
STRIP = 256  # Rows to work on at once, since the arithmetic takes many times the image's memory.
LEVELS = np.arange(256)
# By opacity and level, how a pixel looks on a white background.
ON_WHITE = np.rint(255 - np.outer(LEVELS, 255 - LEVELS) / 255).astype(np.uint8)


@cache
def rounded_levels(white: int) -> np.ndarray:
    """Returns the nearest 8-bit level to each sample from 0 to `white`."""
    return np.asarray(np.rint(np.arange(white + 1) * (255 / white)), np.uint8)


@dataclass(frozen=True, eq=False)
class Samples:
    """The planes of one image, upright.

    Attributes:
        colour: (H, W, 1) or (H, W, 3), as uint8 or uint16.
        alpha: (H, W, 1), of the same type, if the image has transparency.
        level_of: The 8-bit level of each sample, from black to white.
    """

    colour: np.ndarray
    alpha: np.ndarray | None = None
    level_of: np.ndarray = field(default_factory=lambda: rounded_levels(255))

    @property
    def white(self) -> int:
        return len(self.level_of) - 1

    @property
    def is_deep(self) -> bool:
        return self.colour.itemsize > 1

    @property
    def planes(self) -> np.ndarray:
        return self.colour if self.alpha is None else np.dstack([self.colour, self.alpha])

    @cached_property
    def opacity(self) -> np.ndarray | None:
        """The alpha in 8 bits, or None if the whole image is opaque."""
        if self.alpha is None:
            return None
        # A file may use the full range for it, whatever its white is.
        level_of = self.level_of if self.alpha.max() <= self.white else rounded_levels(FULL_RANGE)
        return None if level_of[self.alpha.min()] == 255 else np.asarray(level_of[self.alpha])

    def raster(self) -> Raster:
        """Returns the view: 8-bit RGB, on a white background."""
        levels = self.level_of[self.colour] if self.is_deep else self.colour
        seen = levels if self.opacity is None else ON_WHITE[self.opacity, levels]
        return seen if seen.shape[2] == 3 else np.dstack([seen] * 3)

    def changed_to(self, raster: Raster) -> Self:
        """Returns the samples whose view is `raster`, and which keep the detail below one level."""
        strips = [slice(top, top + STRIP) for top in range(0, len(raster), STRIP)]
        is_grey = self.colour.shape[2] == 1 and all(
            (raster[rows] == raster[rows, :, :1]).all() for rows in strips
        )
        wanted = raster[..., :1] if is_grey else raster
        colour = np.empty(wanted.shape, self.colour.dtype)
        for rows in strips:
            colour[rows] = self._colour_for(wanted[rows], rows)
        return replace(self, colour=colour)

    def _colour_for(self, wanted: np.ndarray, rows: slice) -> np.ndarray:
        if self.opacity is None and not self.is_deep:
            return wanted
        colour = self.colour[rows]
        levels = self.level_of[colour]
        if self.opacity is not None:
            (lowest, highest), opacity = _off_white(), self.opacity[rows]
            wanted = np.maximum(wanted, ON_WHITE[opacity, 0])
            wanted = levels.clip(lowest[opacity, wanted], highest[opacity, wanted])
        lowest, highest = _inverse(self.level_of)
        change = (wanted.astype(np.float32) - levels) * (self.white / 255)
        return np.asarray((colour + change.astype(np.int32)).clip(lowest[wanted], highest[wanted]))


@cache
def _off_white() -> np.ndarray:
    """Undoes `ON_WHITE`, as `_inverse` does for each opacity."""
    return np.stack([_inverse(row) for row in ON_WHITE], axis=1)


def _inverse(level_of: np.ndarray) -> np.ndarray:
    """Returns the lowest and the highest value that a rising table takes to each level."""
    ends = level_of.searchsorted(LEVELS), level_of.searchsorted(LEVELS, "right") - 1
    return np.stack(ends).astype(np.int32)
