"""From an image as people save it to upright 8-bit RGB."""

import io
import re
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from PIL import ImageCms
from PIL.JpegImagePlugin import JpegImageFile

from zqba.budget.ssim import WINDOW
from zqba.core.errors import describe
from zqba.core.images import Size
from zqba.core.samples import Samples
from zqba.core.tensors import Raster
from zqba.data.collection import Undecoded, Unreadable
from zqba.data.decoding.bit_depth import deep_samples
from zqba.data.decoding.exif import upright, upright_raster, upright_size
from zqba.data.decoding.formats import open_file, unread_format

MAX_PIXELS = 120_000_000
# A model scales an image by its short side, which would make a thin strip enormous.
MAX_ASPECT_RATIO = 100
# The folders of an absolute path. Only within quotes is it clear that a space is part of one.
FOLDERS = re.compile(r"""(?<=['"])(?:[A-Z]:)?[\\/][^'"]*[\\/]|(?<![\w.])(?:[A-Z]:)?[\\/]\S*[\\/]""")


class Decoded(NamedTuple):
    raster: Raster
    colour_profile: bytes | None = None  # What an output needs in order to look like the input.
    samples: Samples | None = None
    peak: int = 0  # The highest sample, if this is a 16-bit file that does not declare its depth.


def decode(undecoded: Undecoded, bits: int | None) -> Decoded | Unreadable:
    """Decodes one image. `bits` is the depth of 16-bit files that do not declare theirs."""
    try:
        if isinstance(undecoded, np.ndarray) and undecoded.shape[2:] == (3,):
            _check_size(undecoded.shape[1], undecoded.shape[0])
            return Decoded(undecoded)
        with _open(undecoded) as image:
            _check_size(*image.size)
            samples, peak = deep_samples(image, undecoded, bits)
            image.load()  # Some formats have their EXIF and their profile after the pixels.
            profile = image.info.get("icc_profile") or b""
            samples = samples or _grey_or_transparent(image)
            if samples is None:
                raster = upright_raster(_to_rgb(image, profile), image)
            else:
                samples = _upright_samples(samples, image)
                raster = samples.raster()
            space = b"GRAY" if samples and samples.colour.shape[2] == 1 else b"RGB "
            return Decoded(raster, profile if profile[16:20] == space else None, samples, peak)
    except Exception as error:  # Pillow's decoders raise many types for damaged files.
        return Unreadable(skip_reason(error))


def jpeg_size(undecoded: Undecoded) -> Size | None:
    """Reads a JPEG's upright size from its header. Any other image, or a bad one, gives None."""
    with suppress(Exception), _open(undecoded) as image:
        if isinstance(image, JpegImageFile):
            _check_size(*image.size)
            return upright_size(image)
    return None


def peak_of(undecoded: Undecoded) -> int:
    """Finds an image's `Decoded.peak`. Of an 8-bit file it reads only the header."""
    with suppress(Exception), _open(undecoded) as image:  # `decode` reports a file that fails.
        _check_size(*image.size)
        return deep_samples(image, undecoded, None)[1]
    return 0


def skip_reason(error: Exception) -> str:
    """Says why an image failed. Reports are passed on, so the reason holds no absolute path."""
    if isinstance(error, Unreadable):
        return str(error)
    if isinstance(error, PIL.UnidentifiedImageError):
        return "it is not an image, or its header is damaged"
    if isinstance(error, PIL.Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS:,} pixels"
    # The decoders that are written in C report a failed allocation only in words.
    if isinstance(error, MemoryError) or re.search("out of memory|allocat", str(error), re.I):
        return "there is not enough memory to decode it"
    cause = getattr(error, "strerror", None) or FOLDERS.sub("", describe(error))
    return f"it could not be read ({cause})"


def _open(undecoded: Undecoded) -> AbstractContextManager[PIL.Image.Image]:
    if isinstance(undecoded, Unreadable):
        raise undecoded
    if isinstance(undecoded, np.ndarray):
        return nullcontext(PIL.Image.fromarray(undecoded))
    if isinstance(undecoded, PIL.Image.Image):
        return nullcontext(undecoded)
    if isinstance(undecoded, Path) and (reason := unread_format(undecoded)):
        raise Unreadable(reason)
    return open_file(undecoded)


def _grey_or_transparent(image: PIL.Image.Image) -> Samples | None:
    """Reads an 8-bit image that has more to keep than RGB holds. Any other gives None."""
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        planes = np.asarray(image.convert(f"{mode}A"))
        return Samples(planes[..., :-1], planes[..., -1:])
    return Samples(np.asarray(image.convert(mode))[..., None]) if mode == "L" else None


def _upright_samples(samples: Samples, original: PIL.Image.Image) -> Samples:
    def turned(planes: np.ndarray) -> np.ndarray:  # Pillow holds 16 bits only in one plane.
        singly = map(PIL.Image.fromarray, planes.transpose(2, 0, 1))
        return np.dstack([np.asarray(upright(plane, original)) for plane in singly])

    alpha = None if samples.alpha is None else turned(samples.alpha)
    return replace(samples, colour=turned(samples.colour), alpha=alpha)


def _to_rgb(image: PIL.Image.Image, profile: bytes) -> PIL.Image.Image:
    """Converts any other image, and CMYK through its profile."""
    if image.mode == "CMYK" and profile[16:20] == b"CMYK":
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.buildTransform(io.BytesIO(profile), srgb, "CMYK", "RGB").apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _check_size(width: int, height: int) -> None:
    size = f"it is {width}x{height}"
    if min(width, height) < WINDOW:
        raise Unreadable(f"{size}, smaller than SSIM's {WINDOW}x{WINDOW} window")
    if width * height > MAX_PIXELS:
        raise Unreadable(f"{size}, over the limit of {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise Unreadable(f"{size}, over the limit of {MAX_ASPECT_RATIO}:1 on the aspect ratio")
