import io

import numpy as np
import PIL.Image
import pytest
from PIL import ExifTags, ImageOps

from zqba.data import open_images
from zqba.data.decoding import decode, exif, jpeg_size
from zqba.data.reading import sample_sizes


def photo(orientation, kind="JPEG"):
    (tags := PIL.Image.Exif())[ExifTags.Base.Orientation] = orientation
    noise = np.random.default_rng(0).integers(256, size=(19, 30, 3), dtype=np.uint8)
    PIL.Image.fromarray(noise).save(file := io.BytesIO(), kind, exif=tags)
    return file.getvalue()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_in_strips_as_pillow_turns_it_whole(orientation, monkeypatch):
    monkeypatch.setattr(exif, "STRIP", 8)
    expected = np.asarray(ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(photo(orientation)))))
    assert np.array_equal(decode(photo(orientation), None).raster, expected)
    assert jpeg_size(photo(orientation)) == expected.shape[:2]


def test_sizes_are_sampled_from_headers_and_other_files_alike(tmp_path):
    files = {"a.jpg": photo(6), "b.jpg": b"junk", "c.png": photo(1, "PNG"), "d.jpg": photo(8)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert sorted(sample_sizes(open_images(tmp_path))) == [(19, 30), (30, 19), (30, 19)]
