"""Random views of an image: a model's own resize and crop, slightly zoomed and shifted."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from zqba.core.images import Size, size_of
from zqba.core.tensors import Floats, Inputs
from zqba.models.preprocessing import Preprocessing

DRAWS = 4  # For each view: its zoom, its flip, and its shifts across and down, from -1 to 1.


class Jitter(NamedTuple):
    """How far a random view may differ from the model's own crop."""

    zoom: float  # The most, as the logarithm of a factor.
    shift: float  # The most, as a share of a side.
    mirror: bool


def views(
    inputs: Inputs, file_size: Size, own: Preprocessing, jitter: Jitter, draws: Floats
) -> Inputs:
    """Returns a differentiable view of each input, which may be a shrunken copy of its file."""
    resized, framed = own.resized_size(file_size), own.framed_size(file_size)
    zooms = np.exp(jitter.zoom * draws[:, [0, 0]]) * np.divide(framed, resized)
    if jitter.mirror:
        zooms[:, 1] *= np.sign(draws[:, 1])
    shifts = jitter.shift * draws[:, [3, 2]]
    # A model that does not resample sees single pixels, and interpolation would hide them.
    nearest = resized == framed == file_size
    down, across = (
        _weights(_positions(zooms[:, axis], shifts[:, axis], count, side), side, nearest, inputs)
        for axis, (count, side) in enumerate(zip(framed, size_of(inputs), strict=True))
    )
    return down @ (inputs @ across.mT)


def _positions(zooms: Floats, shifts: Floats, count: int, side: int) -> Floats:
    """Returns where a view's `count` pixels lie along one side, reflected at the image's edges."""
    from_centre = (np.arange(count) + 0.5) / count - 0.5
    shares = 0.5 + zooms[:, None] * from_centre + shifts[:, None]
    reflected = 1 - np.abs(1 - shares % 2)
    return np.asarray((reflected * side - 0.5).clip(0, side - 1))


def _weights(positions: Floats, side: int, nearest: bool, like: Tensor) -> Tensor:
    """Returns the matrices that interpolate linearly at those positions, (N, 1, count, side)."""
    wanted = torch.from_numpy(positions.round() if nearest else positions).float()
    wanted = wanted.to(like.device, non_blocking=True)[:, None, :, None]
    return (wanted - torch.arange(side, device=like.device)).abs_().neg_().add_(1).clamp_(min=0)
