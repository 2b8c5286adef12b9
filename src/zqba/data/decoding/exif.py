"""A photo's orientation, read so that damaged EXIF never costs the photo."""

import io
from pathlib import Path

import PIL.Image
from PIL import ExifTags
from PIL.Image import Transpose

TURN_BY_ORIENTATION = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
EXIF_NAME, UNKNOWN_NAME = b"Exif", b"skip"


def upright(image: PIL.Image.Image, original: PIL.Image.Image) -> PIL.Image.Image:
    """Turns an image as the EXIF of its original says.

    `ImageOps.exif_transpose` also writes the EXIF back, which fails if any other tag is damaged.
    """
    try:
        turn = TURN_BY_ORIENTATION.get(original.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers too show a photo as it is stored if its EXIF cannot be parsed.
        return image
    return image if turn is None else image.transpose(turn)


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
