"""The pictures that a run keeps of the images on which a target failed.

A picture of an attack holds only its change, amplified. Compression then hardly harms the change,
and both views share the clean picture's artefacts, so flipping between them shows the attack alone.
"""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import PIL.Image

GAIN = 8
NO_CHANGE = 128  # The grey of a pixel that did not move.
SHORT_SIDE, LONG_SIDE = 256, 512  # Most classifiers see no more of an image than this.
LOSSLESS_PIXELS = 128**2
CLEAN_QUALITY, DIFFERENCE_QUALITY = 90, 70


@dataclass(frozen=True)
class Change:
    """What an attack added to an image that it flipped: `NO_CHANGE + gain * change`, as a file."""

    target: str
    attack: str
    gain: float
    difference: bytes = field(repr=False)


@dataclass(frozen=True)
class Illustration:
    """An image that some target got wrong, with the change of each attack that flipped it."""

    image: str
    clean: bytes = field(repr=False)
    changes: Sequence[Change] = ()

    def panels(self, change: Change) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the clean image, the attacked one and their amplified difference."""
        clean, difference = decode(self.clean), decode(change.difference)
        attacked = clean + (difference.astype(np.float32) - NO_CHANGE) / change.gain
        return clean, _as_raster(attacked), difference


def gain_for(linf: int) -> float:
    """Returns the usual gain, or a lower one if that would clip a change of `linf` levels."""
    return float(min(GAIN, NO_CHANGE / max(linf, 1)))


def shrunk(raster: np.ndarray) -> np.ndarray:
    height, width = raster.shape[:2]
    image = PIL.Image.fromarray(raster)
    image.thumbnail((LONG_SIDE, SHORT_SIDE) if width > height else (SHORT_SIDE, LONG_SIDE))
    return np.asarray(image)


def encode_clean(clean: np.ndarray) -> bytes:
    return _compressed(clean, CLEAN_QUALITY)


def encode_difference(clean: np.ndarray, attacked: np.ndarray, gain: float) -> bytes:
    amplified = NO_CHANGE + gain * (attacked.astype(np.float32) - clean)
    return _compressed(_as_raster(amplified), DIFFERENCE_QUALITY)


def as_png(raster: np.ndarray) -> bytes:
    PIL.Image.fromarray(raster).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def decode(file: bytes) -> np.ndarray:
    return np.asarray(PIL.Image.open(io.BytesIO(file)))


def data_url(file: bytes) -> str:
    kind = "png" if file.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(file).decode()}"


def _compressed(raster: np.ndarray, quality: int) -> bytes:
    if raster.shape[0] * raster.shape[1] <= LOSSLESS_PIXELS:
        return as_png(raster)
    # Colour keeps its full resolution, since attacks hide much of their change in it. Pillow's
    # `optimize` fails on an image as noisy as a change, whose file outgrows its buffer.
    image = PIL.Image.fromarray(raster)
    image.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=0)
    return file.getvalue()


def _as_raster(values: np.ndarray) -> np.ndarray:
    return np.asarray(values.round().clip(0, 255), np.uint8)
