"""Reading images of more than 8 bits a sample, with the white level that they declare."""

import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import PngImagePlugin
from PIL.ExifTags import Base as Tag

from zqba.core.samples import FULL_RANGE, Samples, rounded_levels
from zqba.data.collection import Undecoded, Unreadable
from zqba.data.decoding.formats import open_file

HIGH_BYTES = (np.arange(FULL_RANGE + 1) >> 8).astype(np.uint8)
WHITE_IS_ZERO = 0  # A value of TIFF's PhotometricInterpretation.
SEPARATE_PLANES = 2  # A value of TIFF's PlanarConfiguration.


def deep_samples(image: Any, origin: Undecoded, bits: int | None) -> tuple[Samples | None, int]:
    """Reads an image that Pillow's own conversion would clip or truncate. Any other gives None.

    `image` is newly opened from `origin`. The number that is returned with it is `Decoded.peak`.
    """
    # Loading drops tiles and headers, and an image of the caller's must read the same each time.
    file = origin if isinstance(origin, Path | bytes) else None
    is_grey = image.mode.startswith(("I", "F"))
    if not is_grey and (file is None or not _is_deep_colour(image)):
        return None, 0
    if image.mode == "I" and image.format != "PPM":  # Pillow opens a 16-bit PPM as 32-bit.
        raise Unreadable("it has signed or 32-bit integer pixels, so its white level is unknown")
    white = _declared_white(image, has_header=file is not None)
    significant_bits = _png_significant_bits(image.fp) if file and image.format == "PNG" else None
    is_inverted = _tag(image, Tag.PhotometricInterpretation, None) == WHITE_IS_ZERO
    is_undeclared = white is None and significant_bits is None
    if is_grey or file is None:
        colour, alpha = np.asarray(image)[..., None], None
    else:
        colour, alpha = _colour_and_alpha(
            image, file, needs_low_bytes=not is_undeclared or bits not in (None, 16)
        )
    if significant_bits is not None:
        white = _png_white(colour, significant_bits)
    white = white or 2 ** (bits or 16) - 1
    if not (colour.min() >= 0 and (peak := colour.max()) <= white):
        raise Unreadable(f"its values run from {colour.min()} to {colour.max()}, not 0..{white}")
    if "transparency" in image.info:
        is_clear = (colour == image.info["transparency"]).all(axis=2, keepdims=True)
        alpha = np.where(is_clear, 0, white).astype(np.uint16)
    colour = white - colour if is_inverted else colour
    if image.mode == "F":
        colour, white = np.rint(colour * FULL_RANGE), FULL_RANGE
    # Pillow keeps only the high byte of such a file, so that is what models are used to.
    by_high_byte = white == FULL_RANGE and (not is_grey or alpha is not None)
    level_of = HIGH_BYTES if by_high_byte else rounded_levels(white)
    samples = Samples(colour.astype(np.uint16), alpha, level_of)
    return samples, int(peak) if is_undeclared and not bits else 0


def _colour_and_alpha(
    image: Any, file: Path | bytes, needs_low_bytes: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    first = image.tile[0]
    in_planes = _tag(image, Tag.PlanarConfiguration, None) == SEPARATE_PLANES
    if (in_planes and first.codec_name == "libtiff") or _raw_mode(first).startswith("RGBa"):
        high = low = np.asarray(image)
        if needs_low_bytes or not high[..., :3].any():
            raise Unreadable("zqba reads only 8 of the 16 bits of such a TIFF. Convert it to PNG")
    else:
        high, low = _colour_bytes(file, low=False), _colour_bytes(file, low=True)
    whole = high.astype(np.uint16) << 8 | low
    return (whole[..., :-1], whole[..., -1:]) if image.mode == "RGBA" else (whole, None)


def _tag(image: Any, tag: Tag, default: int | None) -> Any:
    return getattr(image, "tag_v2", {}).get(tag, default)


def _declared_white(image: Any, has_header: bool) -> int | None:
    """Finds the value of white in the samples that Pillow gives, if the file settles it."""
    if image.mode == "F":
        return 1
    has_own_maxval = image.format == "PPM" and has_header and not _has_full_maxval(image)
    if has_own_maxval or image.format == "HEIF":
        return FULL_RANGE  # The decoder scales to it from the file's own depth.
    if (depth := int(np.max(_tag(image, Tag.BitsPerSample, 16)))) < 16:
        return (1 << depth) - 1
    # Cameras put their sensor's limit here. Any other value is only a statistic of the image.
    highest = int(np.max(_tag(image, Tag.MaxSampleValue, 0)))
    return highest if highest in (2**depth - 1 for depth in range(9, 16)) else None


def _has_full_maxval(image: Any) -> bool:
    """Whether a PPM file has the maxval that libraries write for any 16-bit array."""
    return any(tile.args == "I;16B" or tile.args[1:] == (FULL_RANGE,) for tile in image.tile)


def _png_significant_bits(file: io.BufferedReader) -> int | None:
    """Reads the sBIT chunk, which Pillow passes over. Pillow seeks to the pixels by itself."""
    file.seek(8)  # Past the signature.
    chunks = PngImagePlugin.ChunkStream(file)
    while (chunk := chunks.read())[0] != b"IDAT":
        name, _, length = chunk
        if name == b"sBIT":
            bits = max(file.read(length)[: 3 if length > 2 else 1], default=0)  # Without alpha's.
            return bits if 0 < bits < 16 else None
        file.seek(length + 4, io.SEEK_CUR)  # Past the data and its checksum.
    return None


def _png_white(samples: np.ndarray, significant_bits: int) -> int:
    """Finds white in a PNG, whose samples should be scaled to the full range but may not be.

    Scaling leaves the low bits of a dark sample empty, but for rounding, which tells the two apart.
    """
    white, low_bits = (1 << significant_bits) - 1, (1 << 16 - significant_bits) - 1
    is_unscaled = samples.max() <= white and (samples & low_bits).max() > min(low_bits - 1, 1)
    return white if is_unscaled else FULL_RANGE


def _raw_mode(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else tile.args[0])


def _is_deep_colour(image: Any) -> bool:
    if image.mode not in ("RGB", "RGBA") or not image.tile:
        return False
    if image.format == "PPM":
        return image.tile[0].codec_name == "ppm" and _has_full_maxval(image)
    return image.format in ("PNG", "TIFF") and ";16" in _raw_mode(image.tile[0])


def _colour_bytes(file: Path | bytes, low: bool) -> np.ndarray:
    """Reads the high or the low byte of each sample of a 16-bit colour image.

    Pillow has no 16-bit colour mode, and keeps the high byte of each sample. Told that the bytes
    are in the opposite order, it keeps the low one.
    """
    image: Any
    with open_file(file) as image:
        first = image.tile[0]
        if _raw_mode(first) == "LA;16B":  # It has no opposite, but its four bytes fit RGBA.
            image.tile = [_with_raw_mode(first, "RGBA")]
            return np.asarray(image)[..., [1, 3] if low else [0, 2]]
        if image.format == "PPM":
            image.tile = [first._replace(codec_name="raw", args="RGB;16B")]
        if low:
            image.tile = list(map(_in_opposite_order, image.tile))
        return np.asarray(image)


def _in_opposite_order(tile: Any) -> Any:
    raw_mode = _raw_mode(tile)
    is_big_endian = raw_mode.endswith("B") or (raw_mode.endswith("N") and sys.byteorder == "big")
    return _with_raw_mode(tile, raw_mode[:-1] + ("L" if is_big_endian else "B"))


def _with_raw_mode(tile: Any, mode: str) -> Any:
    """Keeps the decoder's other arguments, such as whether a PNG is interlaced."""
    return tile._replace(args=mode if isinstance(tile.args, str) else (mode, *tile.args[1:]))
