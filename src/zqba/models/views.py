"""Random views of an image, so that an attack does not depend on one exact alignment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.images import Size
from zqba.models.preprocessing import Preprocessing
from zqba.tensors import Inputs


class Jitter(NamedTuple):
    zoom: float  # The most, as the logarithm of a factor.
    shift: float  # The most, as a share of a side.
    mirror: bool


def draw_views(generators: Sequence[np.random.Generator]) -> Tensor:
    """For each image: its zoom, flip and two shifts, from -1 to 1."""
    return torch.from_numpy(np.stack([random.uniform(-1, 1, 4) for random in generators])).float()


def random_views(
    inputs: Inputs,
    preprocessing: Preprocessing,
    file_size: Size,
    draws: Tensor,
    jitter: Jitter,
) -> Inputs:
    """The model's own framing, differentiably, with a random zoom, shift and flip for each image.

    `inputs` may be shrunken copies of images whose real size is `file_size`.
    """
    resized, framed = preprocessing.resized_size(file_size), preprocessing.framed_size(file_size)
    magnification, shift = (jitter.zoom * draws[:, 0]).exp(), draws[:, 2:]
    flip = draws[:, 1].sign() if jitter.mirror else 1
    transforms = torch.zeros(len(inputs), 2, 3)
    transforms[:, 0, 0] = magnification * flip * framed[1] / resized[1]
    transforms[:, 1, 1] = magnification * framed[0] / resized[0]
    transforms[:, :, 2] = 2 * jitter.shift * shift
    grid = F.affine_grid(transforms.to(inputs.device), [len(inputs), 3, *framed], False)
    # A model that does not resample sees single pixels, and interpolation would hide them.
    mode = "nearest" if resized == framed == file_size else "bilinear"
    return F.grid_sample(inputs, grid, mode, padding_mode="reflection", align_corners=False)
