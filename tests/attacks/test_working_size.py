import math

import pytest

from zqba.attacks.working_size import common_size
from zqba.core.images import scaled_size


@pytest.mark.parametrize("size", [(500, 500), (3000, 4000), (500, 375), (1080, 1920)])
def test_the_usual_shapes_are_not_stretched(size):
    for side in range(37, 600):
        assert common_size(size, side) == scaled_size(size, side)


def test_a_thousand_sizes_share_few_shapes_and_none_is_stretched_by_much():
    sizes = [(700, width) for width in range(400, 1400)]
    shapes = [common_size(size, 256) for size in sizes]
    assert len(set(shapes)) <= 14
    for (height, width), (new_height, new_width) in zip(sizes, shapes, strict=True):
        assert abs(math.log(new_width / new_height * height / width)) < 0.052
