"""Which files are images that zqba reads, which are images in other formats, and which neither."""

import codecs
import io
import os
import re
from pathlib import Path

import pi_heif
import PIL.Image

from zqba.data.decoding.exif import open_past_exif

pi_heif.register_heif_opener()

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

OTHER_IMAGE_SUFFIX = re.compile(
    r"""\.(
        3fr|arw|cr2|cr3|crw|dcr|dng|erf|iiq|kdc|mef|mos|mrw|nef|nrw|orf|pef|raf|raw|rw2|rwl|sr2
        |srf|srw|x3f                                                               # Cameras.
        |czi|dcm|dicom|dm3|dm4|fit|fits|fts|ima|lif|lsm|mha|mhd|mrc|mrxs|nd2|ndpi|nii|nii\.gz
        |nrrd|scn|svs|vsi                                                          # Instruments.
        |ai|emf|eps|kra|ora|psb|psd|svg|svgz|wmf|xcf                               # Editors.
        |avifs|bpg|cin|cur|dds|dib|dpx|exr|flif|hdp|hdr|heics|icns|ico|j2c|j2k|jls|jng|jpc|jpf
        |jpx|jxl|jxr|ktx|ktx2|pam|pcd|pct|pcx|pfm|pict|qoi|ras|rgb|sgi|tga|wbmp|wdp|xbm|xpm
    )$""",
    re.IGNORECASE | re.VERBOSE,
)
# These need not be opened to be ruled out. A backup is an image, but would count it twice.
SIDE_SUFFIXES = (
    *(".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".xmp", ".yaml", ".yml", ".md", ".html"),
    *(".py", ".npy", ".npz", ".mat", ".parquet", ".7z", ".bak", ".orig", "_original", "~"),
)
# What follows the dot in "1.2.840.113619" or "St. Bernard" is part of the name.
ANY_SUFFIX = re.compile(r"\.[a-z][a-z0-9_]{0,11}$", re.IGNORECASE)
CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19]")


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def open_file(file: Path | bytes) -> PIL.Image.Image:
    """Reads a file's header. A HEIF file opens at its primary image, and others at their first."""
    try:
        stream = file if isinstance(file, Path) else io.BytesIO(file)
        # Naming the formats keeps Pillow from handing a disguised file to an outside program.
        return PIL.Image.open(stream, formats=tuple(SUFFIXES_BY_FORMAT))
    except Exception:
        if (image := open_past_exif(file)) is None:
            raise
        return image


def format_of(path: str | Path) -> str | None:
    """Names the format that a file's header shows, if zqba reads it."""
    try:
        with open_file(Path(path)) as image:
            return image.format
    except Exception:  # Pillow raises many types for a header that only starts like an image's.
        return None


def unread_format(path: str | Path) -> str | None:
    """Gives the reason to skip a file whose suffix is that of a format that zqba does not read."""
    suffix = OTHER_IMAGE_SUFFIX.search(os.fspath(path))
    # Raw photos and slides are TIFF files inside, of which Pillow would read only the preview.
    if suffix and format_of(path) in (None, "TIFF"):
        return f"zqba does not read {suffix[0].lower()} files. Convert it to PNG"
    return None


def may_be_image(path: Path) -> bool:
    """Whether a file that zqba cannot identify has no suffix and is not text."""
    if ANY_SUFFIX.search(path.name):
        return False
    with path.open("rb") as file:
        start = file.read(512)
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return CONTROL_BYTE.search(start) is not None and not is_utf16
