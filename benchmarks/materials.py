"""The images, networks and banks that the speed benchmarks work on."""

import copy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.transforms import Normalize

import zqba
from zqba.core.images import Label, stack
from zqba.data import open_images, readable_pictures


def read(folder: Path, count: int, side: int | None = None) -> tuple[np.ndarray, list[str]]:
    """Rasters and class names. With `side`, the images are resized and cropped to a square."""
    framing = zqba.Preprocessing(resize=side, crop=side, interpolation="bicubic")
    pictures = list(readable_pictures(open_images(folder, limit=count)))
    rasters = np.stack([framing.frame(picture.raster) for picture in pictures])
    return rasters, [picture.label.name for picture in pictures]


def as_inputs(rasters: np.ndarray) -> Tensor:
    return stack(rasters).contiguous() / 255


def normalising(model: zqba.Model) -> nn.Module:
    """A copy for a peer, from RGB in 0..1 to logits."""
    normalise = Normalize(model.preprocessing.mean, model.preprocessing.std)
    return nn.Sequential(normalise, copy.deepcopy(model.network)).eval().requires_grad_(False)


def random_bank(count: int, side: int) -> zqba.Bank:
    return zqba.Bank(
        kind="guided",
        maps=torch.randn(count, 3, side, side),
        labels=[Label(index=index % 10) for index in range(count)],
        source_digests=[""] * count,
        provenance={"surrogates": []},
        thumbnails=torch.randint(256, (count, 3, 32, 32), dtype=torch.uint8),
    )
