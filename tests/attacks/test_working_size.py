import numpy as np
import pytest
import torch
from support import textured

from zqba.attacks.working_size import common_size, stand_in, without_padding
from zqba.core.images import resize_pixels, scaled_size, stack


@pytest.mark.parametrize("size", [(500, 500), (3000, 4000), (500, 375), (1080, 1920)])
def test_the_usual_shapes_need_no_padding(size):
    for side in range(37, 600):
        assert common_size(size, side) == scaled_size(size, side)


def test_a_thousand_sizes_share_few_shapes_with_little_padding():
    sizes = [(700, width) for width in range(400, 1400)]
    shapes = [common_size(size, 256) for size in sizes]
    assert len(set(shapes)) <= 20
    padded = np.divide(shapes, [scaled_size(size, 256) for size in sizes])
    assert 1 <= padded.min() <= padded.max() < 1.075


@pytest.mark.parametrize("size", [(90, 125), (131, 70), (64, 65)])
def test_cutting_the_padding_off_leaves_the_shrunken_photo(size):
    photo = textured(np.random.default_rng(0), *size)
    padded = stack([stand_in(photo, common_size(size, 64))])
    shrunk = resize_pixels(stack([photo]), scaled_size(size, 64))
    assert padded.numel() > shrunk.numel()
    assert torch.equal(without_padding(padded, size), shrunk)
