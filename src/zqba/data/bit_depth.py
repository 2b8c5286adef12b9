"""Bringing images of more than 8 bits a sample down to 8, by the white level that they declare."""

import io
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from PIL import PngImagePlugin
from PIL.ExifTags import Base as Tag

from zqba.core.errors import InputError

FULL_RANGE = 2**16 - 1
WHITE_IS_ZERO = 0  # A value of TIFF's PhotometricInterpretation.
SEPARATE_PLANES = 2  # A value of TIFF's PlanarConfiguration.

Reopen = Callable[[], AbstractContextManager[PIL.Image.Image]]


class EightBits(NamedTuple):
    image: PIL.Image.Image
    # The highest sample, if the file has 16 bits and nothing says how many of them are used.
    peak: int | None = None


def is_deep(image: PIL.Image.Image) -> bool:
    """Whether an image that is not yet loaded has more than 8 bits a sample."""
    return image.mode.startswith(("I", "F")) or _is_deep_colour(image)


def to_eight_bits(image: PIL.Image.Image, reopen: Reopen | None, bits: int | None) -> EightBits:
    """Scales an image by its white level, where Pillow's own conversion would clip or truncate.

    Args:
        image: An image that is not yet loaded.
        reopen: Opens its file again. It is None for an image that the caller opened.
        bits: The depth of the data in a 16-bit file that does not declare it.
    """
    is_grey = image.mode.startswith(("I", "F"))
    if not is_grey and (reopen is None or not _is_deep_colour(image)):
        return EightBits(image)
    if image.mode == "I" and image.format != "PPM":  # Pillow opens a 16-bit PPM as 32-bit.
        raise InputError("it has signed or 32-bit integer pixels, so its white level is unknown")
    white, significant_bits = _declared_white(image), None
    # Loading drops these headers, and an image of the caller's must read the same each time.
    if reopen is not None:
        significant_bits = _png_significant_bits(image)
        if image.format == "PPM" and not _has_full_maxval(image):
            white = white or FULL_RANGE  # Pillow scales to it from the file's maxval.
    is_inverted = _tags(image).get(Tag.PhotometricInterpretation) == WHITE_IS_ZERO
    is_undeclared = white is None and significant_bits is None
    if is_grey:
        samples, alpha = np.asarray(image), None
    else:
        assert reopen is not None
        # The high byte, which is all that Pillow keeps of PNG and TIFF, is then the answer.
        if is_undeclared and bits in (None, 16) and image.format != "PPM":
            return EightBits(image, None if bits else _colour_peak(image, reopen))
        samples, alpha = _colour_samples(reopen)
    if significant_bits is not None:
        white = _png_white(samples, significant_bits)
    white = white or 2 ** (bits or 16) - 1
    if not (samples.min() >= 0 and samples.max() <= white):
        raise InputError(f"its values run from {samples.min()} to {samples.max()}, not 0..{white}")
    levels = _levels(white - samples if is_inverted else samples, white)
    if "transparency" in image.info:
        is_clear = samples == image.info["transparency"]
        levels[is_clear if is_grey else is_clear.all(axis=-1)] = 255
    if alpha is not None:
        levels = np.dstack([levels, _levels(alpha, white if alpha.max() <= white else FULL_RANGE)])
    peak = int(samples.max()) if is_undeclared and bits is None else None
    return EightBits(PIL.Image.fromarray(levels), peak)


def _levels(samples: np.ndarray, white: int) -> np.ndarray:
    levels: np.ndarray = np.rint(samples * (255 / white))
    return levels.astype(np.uint8)


def _tags(image: PIL.Image.Image) -> Any:
    return getattr(image, "tag_v2", {})


def _declared_white(image: PIL.Image.Image) -> int | None:
    """The value of white in the samples that Pillow gives, if the file settles it."""
    if image.mode == "F":
        return 1
    if image.format == "HEIF":
        return FULL_RANGE  # The decoder scales to it from the file's own depth.
    depth = int(np.max(_tags(image).get(Tag.BitsPerSample, 16)))
    if depth < 16:
        return (1 << depth) - 1
    # Cameras put their sensor's limit here. Any other value is only a statistic of the image.
    highest = int(np.max(_tags(image).get(Tag.MaxSampleValue, 0)))
    return highest if highest in (2**depth - 1 for depth in range(9, 16)) else None


def _has_full_maxval(image: PIL.Image.Image) -> bool:
    """Whether a PPM file has the maxval that libraries write for any 16-bit array."""
    tiles = getattr(image, "tile", ())
    return any(tile.args == "I;16B" or tile.args[1:] == (FULL_RANGE,) for tile in tiles)


def _png_significant_bits(image: PIL.Image.Image) -> int | None:
    """Reads the sBIT chunk, which Pillow passes over. Pillow seeks to the pixels by itself."""
    file = getattr(image, "fp", None)
    if image.format != "PNG" or file is None:
        return None
    file.seek(8)  # Past the signature.
    chunks = PngImagePlugin.ChunkStream(file)
    while (chunk := chunks.read())[0] != b"IDAT":
        name, _, length = chunk
        if name == b"sBIT":
            per_channel = file.read(length)
            bits = max(per_channel[: 3 if length > 2 else 1], default=0)
            return bits if 0 < bits < 16 else None
        file.seek(length + 4, io.SEEK_CUR)  # Past the data and its checksum.
    return None


def _png_white(samples: np.ndarray, significant_bits: int) -> int:
    """PNG wants samples scaled to the full range, but some writers store them as they came.

    Scaling leaves the low bits of a dark sample empty, but for rounding, which tells the two apart.
    """
    white, low_bits = (1 << significant_bits) - 1, (1 << 16 - significant_bits) - 1
    is_unscaled = samples.max() <= white and (samples & low_bits).max() > 1
    return white if is_unscaled else FULL_RANGE


def _raw_mode(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else tile.args[0])


def _is_deep_colour(image: PIL.Image.Image) -> bool:
    if image.mode not in ("RGB", "RGBA") or not (tiles := getattr(image, "tile", ())):
        return False
    if image.format == "PPM":
        return tiles[0].codec_name == "ppm" and _has_full_maxval(image)
    return image.format in ("PNG", "TIFF") and ";16" in _raw_mode(tiles[0])


def _colour_peak(image: PIL.Image.Image, reopen: Reopen) -> int:
    """The highest sample, to within the low byte unless that is all there is."""
    high_byte = int(np.asarray(image)[..., :3].max())
    return high_byte << 8 if high_byte else int(_colour_samples(reopen)[0].max())


def _colour_samples(reopen: Reopen) -> tuple[np.ndarray, np.ndarray | None]:
    """All 16 bits of the colours and of any alpha.

    Pillow has no 16-bit colour mode, and keeps the high byte of each sample. Told that the bytes
    are in the opposite order, it keeps the low one.
    """
    samples = _one_byte(reopen, low=False).astype(np.uint16) << 8 | _one_byte(reopen, low=True)
    return samples[..., :3], samples[..., 3] if samples.shape[2] == 4 else None


def _one_byte(reopen: Reopen, low: bool) -> np.ndarray:
    image: Any
    with reopen() as image:
        first = image.tile[0]
        in_planes = _tags(image).get(Tag.PlanarConfiguration) == SEPARATE_PLANES
        if (in_planes and first.codec_name == "libtiff") or _raw_mode(first).startswith("RGBa"):
            raise InputError("zqba reads only 8 of the 16 bits of such a TIFF. Convert it to PNG")
        if _raw_mode(first) == "LA;16B":  # It has no opposite, but its four bytes fit RGBA.
            image.tile = [first._replace(args="RGBA")]
            return np.asarray(image)[..., [1, 1, 1, 3] if low else [0, 0, 0, 2]]
        if image.format == "PPM":
            image.tile = [first._replace(codec_name="raw", args="RGB;16B")]
        if low:
            image.tile = list(map(_in_opposite_order, image.tile))
        return np.asarray(image)


def _in_opposite_order(tile: Any) -> Any:
    raw_mode = _raw_mode(tile)
    is_big_endian = raw_mode.endswith("B") or (raw_mode.endswith("N") and sys.byteorder == "big")
    opposite = raw_mode[:-1] + ("L" if is_big_endian else "B")
    return tile._replace(
        args=opposite if isinstance(tile.args, str) else (opposite, *tile.args[1:])
    )
