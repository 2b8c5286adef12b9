import numpy as np
import PIL.Image
import pytest
import torch

from zqba.core.images import resize, resize_pixels, stack, unstack
from zqba.core.resampling import with_height, with_width
from zqba.core.tensors import as_lines

SIZES = [
    ((375, 500), (256, 341)),
    ((257, 300), (256, 298)),
    ((512, 768), (256, 384)),
    ((700, 333), (31, 15)),
    ((40, 11), (3, 1)),
    ((40, 20), (20, 10)),  # The tallest that Pillow 13 resizes across first.
    ((41, 20), (20, 10)),
    ((11, 40), (1, 3)),
    ((33, 64), (33, 32)),
    ((64, 33), (32, 33)),
    ((11, 13), (256, 302)),
]


@pytest.mark.parametrize(("size", "new_size"), SIZES)
def test_pixels_are_resized_to_the_last_bit_as_by_pillow(size, new_size):
    noise = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    rasters = [noise, np.uint8(255) * (noise > 127)]  # The second overshoots black and white.
    for raster, ours in zip(rasters, unstack(resize_pixels(stack(rasters), new_size)), strict=True):
        assert np.array_equal(ours, PIL.Image.fromarray(raster).resize(new_size[::-1]))


def test_chosen_lines_of_an_enlarged_direction_are_those_of_torch():
    direction, lines = torch.randn(1, 3, 20, 30), np.array([0, 1, 40, 72])
    ours = with_height(with_width(as_lines(direction)[0], 110), 73, lines)
    assert np.allclose(ours, as_lines(resize(direction, (73, 110)))[0, lines], atol=1e-4)
