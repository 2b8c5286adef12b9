import io

import numpy as np
import PIL.Image
import pytest

from zqba.core.images import Picture
from zqba.core.samples import Samples
from zqba.data.encoding import STRIP, encode_png


@pytest.mark.parametrize("height", [STRIP - 1, STRIP, 2 * STRIP + 1])
@pytest.mark.parametrize("is_grey", [False, True])
def test_pillow_reads_back_every_strip_and_the_profile(height, is_grey):
    planes = np.random.default_rng(0).integers(256, size=(height, 13, 3), dtype=np.uint8)
    samples = Samples(planes[..., :1]) if is_grey else None
    raster = samples.raster() if samples else planes
    png = encode_png(Picture("a", None, raster, b"a profile", samples), ~raster)
    PIL.Image.open(io.BytesIO(png)).verify()
    image = PIL.Image.open(io.BytesIO(png))
    assert (image.mode, image.info["icc_profile"]) == ("L" if is_grey else "RGB", b"a profile")
    assert np.array_equal(image.convert("RGB"), ~raster)


def test_a_file_that_compresses_well_ends_at_its_last_chunk():
    black = np.zeros((40, 40, 3), np.uint8)
    assert encode_png(Picture("a", None, black), black)[-8:-4] == b"IEND"
