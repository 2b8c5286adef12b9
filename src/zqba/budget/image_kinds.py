"""Keeping a change to what an image's kind allows: no tint on grey, and none where it is clear."""

from collections.abc import Iterator

import numpy as np
import torch

from zqba.core.images import Batch, resize_raster
from zqba.core.samples import ON_WHITE
from zqba.core.tensors import Floats, Lines, Maps, as_rasters

# Rounding to 8 bits adds a little grain, behind which a change hides. Deeper samples lack it.
DEEP_SHARE = 0.99


def deliverable(batch: Batch, direction: Maps) -> Maps:
    """Returns the part of each direction that its image can take. It has the batch's size."""
    opacities = dict(_opacities(batch))
    if not opacities and not len(batch.grey_rows):
        return direction
    direction, grey = direction.clone(), torch.from_numpy(batch.grey_rows)
    direction[grey] = direction[grey].mean(dim=1, keepdim=True)
    for row, opacity in opacities.items():
        direction[row] *= torch.from_numpy(opacity[..., 0] > 0).to(direction.device)
    return direction


def clips(batch: Batch, max_linf: int) -> Lines:
    """Returns the most that each value may move, so that the file's own moves by `max_linf`."""
    rasters = as_rasters(batch.pixels)
    shape = *rasters.shape[:2], 3 * rasters.shape[2]
    if not (opacities := dict(_opacities(batch))):  # One line then stands for all, to save memory.
        return np.broadcast_to(np.full(shape[2], max_linf, np.uint8), shape)
    most = np.full_like(rasters, max_linf)
    for row, opacity in opacities.items():
        # Where the background shows through, even black cannot make a pixel darker than this.
        room = np.where(opacity < 255, rasters[row].astype(int) - ON_WHITE[opacity, 0], 255)
        most[row] = room.clip(0, opacity.astype(int) * max_linf // 255)
    return most.reshape(shape)


def usable_share(batch: Batch) -> Floats:
    """Returns how much of a limit's allowance each image may use, for it to hold in the file."""
    shares = np.ones(len(batch.pixels))
    shares[[row for row, p in enumerate(batch.pictures) if p.samples and p.samples.is_deep]] = (
        DEEP_SHARE
    )
    return shares


def _opacities(batch: Batch) -> Iterator[tuple[int, np.ndarray]]:
    for row, picture in enumerate(batch.pictures):
        if picture.samples and (opacity := picture.samples.opacity) is not None:
            yield row, resize_raster(opacity[..., 0], batch.size, "bilinear")[..., None]
