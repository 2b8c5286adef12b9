"""The flipped images that a report shows, drawn by lot so that none is chosen for its looks."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import PIL.Image

from zqba.core.tensors import Raster

SHOWN = 4
AMPLIFICATION = 8
LONGEST_SIDE = 256


@dataclass(frozen=True)
class Example:
    target: str
    attack: str
    image: str
    strip: bytes = field(repr=False)  # A PNG: clean, attacked and their difference, side by side.


def drawn(candidates: Sequence[str]) -> list[str]:
    """The few image ids that come first by their hash."""
    return sorted({*candidates}, key=lambda image: hashlib.sha256(image.encode()).digest())[:SHOWN]


def strip(clean: Raster, attacked: Raster) -> bytes:
    before, after = _shrunk(clean), _shrunk(attacked)
    panels = np.hstack([before, after, amplified_difference(before, after)])
    PIL.Image.fromarray(panels).save(encoded := io.BytesIO(), "PNG", compress_level=1)
    return encoded.getvalue()


def amplified_difference(clean: Raster, attacked: Raster) -> Raster:
    change = attacked.astype(np.int16) - clean
    return np.asarray(np.clip(128 + AMPLIFICATION * change, 0, 255), np.uint8)


def _shrunk(raster: Raster) -> Raster:
    image = PIL.Image.fromarray(raster)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return np.asarray(image)
