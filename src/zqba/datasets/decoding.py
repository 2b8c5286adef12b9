"""From an image as people save it to upright 8-bit RGB."""

import io
from pathlib import Path

import numpy as np
import PIL.Image
import pillow_heif
from PIL import ImageCms, ImageOps

from zqba.datasets.collection import Undecoded
from zqba.errors import InputError, Skipped, describe
from zqba.images import Entry, Picture
from zqba.ssim import WINDOW
from zqba.tensors import Raster

pillow_heif.register_heif_opener()

MAX_PIXELS = 120_000_000
# Naming the formats keeps Pillow from handing a disguised file to an outside program.
SUFFIXES_BY_FORMAT = {
    "PNG": (".png", ".apng"),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "HEIF": (".heic", ".heif", ".hif"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "TIFF": (".tif", ".tiff"),
    "GIF": (".gif",),
    "BMP": (".bmp",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG2000": (".jp2",),
}
SUFFIXES = tuple(suffix for group in SUFFIXES_BY_FORMAT.values() for suffix in group)


def decode(entry: Entry, undecoded: Undecoded) -> Picture | Skipped:
    try:
        raster, colour_profile = _read(undecoded)
    except InputError as error:
        return Skipped(entry.id, str(error))
    except PIL.UnidentifiedImageError:
        return Skipped(entry.id, "it is not an image, or its header is damaged")
    except Exception as error:  # Pillow's decoders raise many types for damaged files.
        return Skipped(entry.id, f"it could not be read ({describe(error)})")
    return Picture(entry.id, entry.label, raster, colour_profile)


def _read(undecoded: Undecoded) -> tuple[Raster, bytes | None]:
    if isinstance(undecoded, np.ndarray):
        if undecoded.shape[2:] == (3,):
            _check_size(undecoded.shape[1], undecoded.shape[0])
            return undecoded, None
        return _to_rgb(PIL.Image.fromarray(undecoded))
    if isinstance(undecoded, PIL.Image.Image):
        return _to_rgb(undecoded)
    file = undecoded if isinstance(undecoded, Path) else io.BytesIO(undecoded)
    with PIL.Image.open(file, formats=tuple(SUFFIXES_BY_FORMAT)) as image:
        image.seek(0)  # A HEIF file opens at its primary frame, which need not be the first.
        return _to_rgb(image)


def _to_rgb(image: PIL.Image.Image) -> tuple[Raster, bytes | None]:
    """The pixels, and the profile that an output needs in order to look like the input."""
    _check_size(*image.size)
    if image.mode == "I" and image.format != "PPM":  # Pillow opens a 16-bit PPM as 32-bit.
        raise InputError("it has 32-bit integer pixels, so its white level is unknown")
    image = ImageOps.exif_transpose(image)
    profile = image.info.get("icc_profile") or b""
    profile_space = profile[16:20]
    if image.mode == "CMYK" and profile_space == b"CMYK":
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, "CMYK", "RGB")
        image = transform.apply(image)
    elif image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        white = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(white, image.convert("RGBA"))
    raster = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return raster, profile if profile_space == b"RGB " else None


def _to_eight_bits(grey: PIL.Image.Image) -> PIL.Image.Image:
    """Scales by the type's full range, where Pillow's own conversion would clip."""
    values = np.asarray(grey)
    white = 1 if grey.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise InputError(f"its values run from {values.min()} to {values.max()}, not 0..{white}")
    levels = np.rint(values * (255 / white)).astype(np.uint8)
    if "transparency" in grey.info:
        levels[values == grey.info["transparency"]] = 255
    return PIL.Image.fromarray(levels)


def _check_size(width: int, height: int) -> None:
    if min(width, height) < WINDOW:
        raise InputError(f"it is {width}x{height}, smaller than SSIM's {WINDOW}x{WINDOW} window")
    if width * height > MAX_PIXELS:
        raise InputError(f"it is {width}x{height}, over the limit of {MAX_PIXELS:,} pixels")
