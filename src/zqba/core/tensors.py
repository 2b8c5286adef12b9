"""The shape and range of every tensor that crosses a module's boundary."""

from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Raster = Annotated[NDArray[np.uint8], "one 8-bit RGB image, (H, W, 3)"]
Pixels = Annotated[Tensor, "uint8 RGB, on the CPU outside training and the fit, (N, 3, H, W)"]
Levels = Annotated[Tensor, "float32 pixels, or changes to them, in 8-bit levels, (N, 3, H, W)"]
Inputs = Annotated[Tensor, "float32 RGB in 0..1, (N, 3, H, W)"]
Maps = Annotated[Tensor, "float32 on any scale, (N, 3, H, W)"]
Logits = Annotated[Tensor, "float32, (N, classes)"]
Features = Annotated[Tensor, "float32, what a network's last layer is given, (N, features)"]
Marks = Annotated[Tensor, "bool, whether an image has a label, (N, labels)"]
PerImage = Annotated[Tensor, "one value an image, (N,)"]
Floats = Annotated[NDArray[np.float64], "one value an image, (N,)"]
Lines = Annotated[np.ndarray, "images whose rows hold R, G and B in turn, (N, H, 3W)"]
Rows = Annotated[NDArray[np.int64], "positions in a batch or a set, (N,)"]

IMAGE_AXES = (1, 2, 3)


def as_rasters(images: Tensor) -> np.ndarray:
    """Returns (N, H, W, 3). It shares memory with a channels-last tensor on the CPU."""
    return images.permute(0, 2, 3, 1).contiguous().numpy(force=True)


def as_lines(images: Tensor) -> Lines:
    count, channels, height, width = images.shape
    return as_rasters(images).reshape(count, height, width * channels)


def from_lines(lines: Lines) -> Tensor:
    return (
        torch.from_numpy(lines).view(*lines.shape[:2], lines.shape[2] // 3, 3).permute(0, 3, 1, 2)
    )
