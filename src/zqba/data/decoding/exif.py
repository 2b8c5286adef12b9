"""A photo's orientation, read so that damaged EXIF never costs the photo."""

import io
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ExifTags
from PIL.Image import Transpose

from zqba.core.images import Size
from zqba.core.samples import STRIP
from zqba.core.tensors import Raster

TURN_BY_ORIENTATION = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
# The turns that make rows of the stored columns, and those that put the last row or column on top.
SIDEWAYS = {TURN_BY_ORIENTATION[orientation] for orientation in (5, 6, 7, 8)}
FROM_THE_FAR_END = {TURN_BY_ORIENTATION[orientation] for orientation in (3, 4, 7, 8)}
EXIF_NAME, UNKNOWN_NAME = b"Exif", b"skip"


def upright(image: PIL.Image.Image, original: PIL.Image.Image) -> PIL.Image.Image:
    """Turns an image as the EXIF of its original says.

    `ImageOps.exif_transpose` also writes the EXIF back, which fails if any other tag is damaged.
    """
    return image if (turn := _turn(original)) is None else image.transpose(turn)


def upright_raster(rgb: PIL.Image.Image, original: PIL.Image.Image) -> Raster:
    """As `upright`, into an array. It works in strips, to hold no third copy of a large photo."""
    turn = _turn(original)
    height, width = rgb.size if turn in SIDEWAYS else rgb.size[::-1]
    raster = np.empty((height, width, 3), np.uint8)
    for top in range(0, height, STRIP):
        bottom = min(top + STRIP, height)
        start, end = (height - bottom, height - top) if turn in FROM_THE_FAR_END else (top, bottom)
        strip = rgb.crop((start, 0, end, width) if turn in SIDEWAYS else (0, start, width, end))
        raster[top:bottom] = np.asarray(strip if turn is None else strip.transpose(turn))
    return raster


def upright_size(image: PIL.Image.Image) -> Size:
    return image.size if _turn(image) in SIDEWAYS else (image.height, image.width)


def _turn(image: PIL.Image.Image) -> Transpose | None:
    try:
        return TURN_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers too show a photo as it is stored if its EXIF cannot be parsed.
        return None


def open_past_exif(file: Path | bytes) -> PIL.Image.Image | None:
    """Opens a JPEG or AVIF file that Pillow refused, in case its EXIF was the cause.

    Pillow parses the EXIF of these formats as it opens them, but passes over a block whose name it
    does not know. The result is None for any other file.
    """
    with file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as stream:
        start = stream.read(2**16)
        is_jpeg_or_avif = start.startswith(b"\xff\xd8") or start[4:12] == b"ftypavif"
        if not is_jpeg_or_avif or EXIF_NAME not in start:
            return None
        renamed = start.replace(EXIF_NAME, UNKNOWN_NAME, 1) + stream.read()
    image = PIL.Image.open(io.BytesIO(renamed), formats=["JPEG", "AVIF"])
    # A JPEG's orientation tag may be whole. AVIF stores its orientation apart from the EXIF.
    for _, segment in getattr(image, "applist", ()):
        if segment.startswith(UNKNOWN_NAME):
            image.info["exif"] = EXIF_NAME + segment.removeprefix(UNKNOWN_NAME)
    return image
