"""The flipped images that a report shows, picked by a hash so that their looks play no part."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import PIL.Image

SHOWN = 4
AMPLIFICATION = 8
LONGEST_SIDE = 256


@dataclass(frozen=True)
class Example:
    target: str
    attack: str
    image: str
    strip: bytes = field(repr=False)  # The PNG that `side_by_side` makes.


def chosen_for_gallery(candidates: Sequence[str]) -> list[str]:
    """Returns the ids of the few images to show, which are those with the lowest hashes."""
    return sorted({*candidates}, key=lambda image: hashlib.sha256(image.encode()).digest())[:SHOWN]


def side_by_side(clean: np.ndarray, attacked: np.ndarray) -> bytes:
    """Returns a PNG of the clean image, the attacked one and their difference, side by side."""
    before, after = _shrunk(clean), _shrunk(attacked)
    panels = np.hstack([before, after, amplified_difference(before, after)])
    PIL.Image.fromarray(panels).save(encoded := io.BytesIO(), "PNG", compress_level=1)
    return encoded.getvalue()


def amplified_difference(clean: np.ndarray, attacked: np.ndarray) -> np.ndarray:
    change = attacked.astype(np.int16) - clean
    return np.asarray(np.clip(128 + AMPLIFICATION * change, 0, 255), np.uint8)


def _shrunk(raster: np.ndarray) -> np.ndarray:
    image = PIL.Image.fromarray(raster)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return np.asarray(image)
