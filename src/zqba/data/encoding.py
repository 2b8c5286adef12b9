"""Writing an attacked image as a PNG of the same kind as the clean one."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
from PIL.PngImagePlugin import putchunk

from zqba.core.images import Picture
from zqba.core.samples import FULL_RANGE, Samples
from zqba.core.tensors import Raster

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # PNG's numbers for so many planes.
FROM_ROW_ABOVE = 2  # PNG's number for the filter "Up".


def encode_png(clean: Picture, attacked: Raster) -> bytes:
    """Returns a file that decodes to `attacked`, with the depth, channels and alpha of `clean`."""
    planes, profile = attacked, clean.colour_profile
    if clean.samples is not None:
        samples = clean.samples.changed_to(attacked)
        if samples.colour.shape != clean.samples.colour.shape:  # An attack outside the budget.
            profile = None
        if samples.is_deep:
            return _deep_png(samples, profile)
        planes = samples.planes
    image = PIL.Image.fromarray(planes[..., 0] if planes.shape[2] == 1 else planes)
    # Attacked pixels are too noisy to repay a search for repeats.
    image.save(encoded := io.BytesIO(), "PNG", compress_type=zlib.Z_RLE, icc_profile=profile)
    return encoded.getvalue()


def _deep_png(samples: Samples, profile: bytes | None) -> bytes:
    """Lays out the chunks itself, since Pillow writes 16 bits only for plain grey."""
    height, width, count = (planes := samples.planes).shape
    rows = np.ascontiguousarray(planes, ">u2").reshape(height, -1).view(np.uint8)
    lines = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, FROM_ROW_ABOVE, axis=1)
    chunks = {
        b"IHDR": struct.pack(">2I5B", width, height, 16, COLOUR_TYPES[count], 0, 0, 0),
        # The samples keep their range, and this tells a reader where white is.
        b"sBIT": samples.white < FULL_RANGE and bytes([samples.white.bit_length()] * count),
        b"iCCP": profile and b"ICC Profile\0\0" + zlib.compress(profile),
        b"IDAT": zlib.compress(lines.tobytes(), 1),
    }
    (encoded := io.BytesIO()).write(SIGNATURE)
    for name, content in chunks.items():
        if content:
            putchunk(encoded, name, content)
    putchunk(encoded, b"IEND")
    return encoded.getvalue()
