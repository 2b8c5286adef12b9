"""Writing an attacked image as a PNG of the same kind as the clean one.

Pillow's writer takes several times as long, since it tries every filter on every row and then
compresses with zlib. It also writes 16 bits only for plain grey.
"""

import io
import struct
from collections.abc import Iterator

import numpy as np
from isal import isal_zlib
from PIL.PngImagePlugin import putchunk

from zqba.core.images import Picture
from zqba.core.samples import FULL_RANGE
from zqba.core.tensors import Raster

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # PNG's numbers for so many planes.
FROM_PIXEL_BEFORE = 1  # PNG's number for the filter "Sub".
STRIP = 64  # Rows to compress at once, so that a large image is never copied whole.


def encode_png(clean: Picture, attacked: Raster) -> bytes:
    """Returns a file that decodes to `attacked`, with the depth, channels and alpha of `clean`."""
    if clean.samples is None:
        return _png(attacked, 255, clean.colour_profile)
    samples = clean.samples.changed_to(attacked)
    # An attack outside the budget may tint a grey image, whose profile then no longer fits.
    keeps_channels = samples.colour.shape == clean.samples.colour.shape
    return _png(samples.planes, samples.white, clean.colour_profile if keeps_channels else None)


def _png(planes: np.ndarray, white: int, profile: bytes | None) -> bytes:
    (height, width, count), depth = planes.shape, 8 * planes.itemsize
    headers = {
        b"IHDR": struct.pack(">2I5B", width, height, depth, COLOUR_TYPES[count], 0, 0, 0),
        # The samples keep their range, and this tells a reader where white is.
        b"sBIT": depth > 8 and white < FULL_RANGE and bytes([white.bit_length()] * count),
        b"iCCP": profile and b"ICC Profile\0\0" + isal_zlib.compress(profile),
    }
    # A growing buffer leaves its old copies in the heap. Room that is never written costs nothing.
    (encoded := io.BytesIO(bytes(planes.nbytes))).write(SIGNATURE)
    for name, content in headers.items():
        if content:
            putchunk(encoded, name, content)
    for content in filter(None, _compressed(planes)):
        putchunk(encoded, b"IDAT", content)
    putchunk(encoded, b"IEND")
    encoded.truncate()
    return encoded.getvalue()


def _compressed(planes: np.ndarray) -> Iterator[bytes]:
    """Yields the pieces of one zlib stream, which holds each pixel less the one to its left."""
    compressor, step = isal_zlib.compressobj(), planes[0, 0].nbytes
    for top in range(0, len(planes), STRIP):
        strip = np.ascontiguousarray(planes[top : top + STRIP], planes.dtype.newbyteorder(">"))
        rows = strip.reshape(len(strip), -1).view(np.uint8)
        lines = np.hstack([np.full((len(rows), 1), FROM_PIXEL_BEFORE, np.uint8), rows])
        lines[:, 1 + step :] -= rows[:, :-step]
        yield compressor.compress(lines.data)
    yield compressor.flush()
