"""`Perturbation` and `EnlargedPerturbation` in torch, for a direction that is on a GPU.

Those two are compiled loops that keep to a CPU's cache. These work on whole batches, and bring
back only a number for each image until the fit is done.
"""

import numpy as np
import torch
from torch import Tensor

from zqba.budget.enlarged import nearest
from zqba.budget.image_kinds import clips, deliverable
from zqba.core.images import Batch, resize, resize_pixels, size_of, take_rows
from zqba.core.tensors import IMAGE_AXES, Floats, Maps, Pixels, Rows, from_lines


class _OnDevice:
    def __init__(self, batch: Batch, direction: Maps, max_linf: int) -> None:
        self.clean = batch.pixels.to(direction.device)
        self.direction, self.max_linf = direction, max_linf
        self._clips = from_lines(np.array(clips(batch, max_linf), order="C")).to(direction.device)

    def apply(self, rows: Rows, strength: Floats) -> Pixels:
        """Returns the images `rows`. `strength` has a value for every image of the batch."""
        factors = _beside(self.clean, strength[rows].astype(np.float32)).view(-1, 1, 1, 1)
        most = take_rows(self._clips, rows).float()
        change = (factors * take_rows(self.direction, rows)).round_().clamp_(-most, most)
        return change.add_(take_rows(self.clean, rows)).clamp_(0, 255).byte()


class DevicePerturbation(_OnDevice):
    def __init__(self, batch: Batch, direction: Maps, max_linf: int) -> None:
        direction = deliverable(batch, resize(direction.float(), batch.size))
        deviation = direction.std(IMAGE_AXES, correction=0, keepdim=True)
        super().__init__(batch, (direction / deviation).nan_to_num_(0, 0, 0), max_linf)


class EnlargedDevicePerturbation(_OnDevice):
    def __init__(self, batch: Batch, small: DevicePerturbation) -> None:
        super().__init__(batch, resize(small.direction, batch.size), small.max_linf)
        self.small = small
        self._down, self._across = (
            _beside(self.clean, nearest(*sides))
            for sides in zip(batch.size, size_of(small.clean), strict=True)
        )

    def shrunk(self, rows: Rows, strength: Floats) -> Pixels:
        return resize_pixels(self.apply(rows, strength), size_of(self.small.clean))

    def lower_clips(self, rows: Rows, by: Pixels) -> None:
        most = take_rows(self._clips, rows)
        levels = by[:, :, self._down][..., self._across]
        self._clips[torch.from_numpy(rows)] = most - most.minimum(levels)


def _beside(pixels: Pixels, values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).to(pixels.device)
