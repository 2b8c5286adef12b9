import numpy as np
import pytest
import torch
from torch.nn import functional as F

import zqba
from zqba.models.surrogates.views import DRAWS, Jitter, views


@pytest.mark.parametrize(
    ("framing", "file_size", "mode"),
    [
        (zqba.Preprocessing(resize=24, crop=20), (120, 180), "bilinear"),
        (zqba.Preprocessing(resize=(64, 48)), (30, 45), "bilinear"),
        (zqba.Preprocessing(), (30, 45), "nearest"),
    ],
)
def test_a_view_is_what_torch_samples_on_the_same_grid(framing, file_size, mode):
    random, jitter = np.random.default_rng(0), Jitter(zoom=0.3, shift=0.2, mirror=True)
    inputs = torch.from_numpy(random.random((6, 3, 30, 45), np.float32))
    draws = random.uniform(-1, 1, (6, DRAWS))
    framed = framing.framed_size(file_size)
    down, across = np.divide(framed, framing.resized_size(file_size))
    transforms = [
        [
            [np.exp(0.3 * zoom) * np.sign(flip) * across, 0, 0.4 * x],
            [0, np.exp(0.3 * zoom) * down, 0.4 * y],
        ]
        for zoom, flip, x, y in draws
    ]
    grid = F.affine_grid(torch.tensor(transforms), [6, 3, *framed], align_corners=False)
    expected = F.grid_sample(inputs.double(), grid, mode, "reflection", align_corners=False)
    assert torch.allclose(
        views(inputs, file_size, framing, jitter, draws).double(), expected, atol=1e-4
    )
