"""Images as arrays and tensors, in any of the usual layouts."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zqba.core.errors import InputError
from zqba.core.images import Label
from zqba.core.tensors import Raster
from zqba.data.collection import Images, row_entries
from zqba.data.sources.protected_paths import protected_paths

CHANNEL_COUNTS = (1, 3, 4)


def array_images(path: Path, pixels: np.ndarray, labels: Iterable[Label | None]) -> Images:
    """Lists an array of images that was loaded whole from `path`."""
    entries, paths = row_entries(labels), protected_paths([path])
    return Images(path.name, entries, lambda rows: (to_raster(pixels[row]) for row in rows), paths)


def to_raster(image: Any) -> Raster:
    """Converts one image to 8 bits, with its channels last."""
    array = channels_last(to_array(image))
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind != "f":
        raise InputError(f"Pixels must be uint8, or floats in 0..1, not {array.dtype}.")
    if not np.isfinite(array).all():
        raise InputError("The images contain NaN or infinite pixels. Replace or remove them.")
    levels: np.ndarray = np.rint(array * 255.0)
    if levels.min() < 0 or levels.max() > 255:
        raise InputError(
            f"Float pixels must be in 0..1, and these run from {array.min():.3g} to "
            f"{array.max():.3g}. Divide 0..255 values by 255; mean and std belong to the model, "
            "in zqba.Preprocessing or in its own forward pass."
        )
    return levels.astype(np.uint8)


def to_array(image: Any) -> np.ndarray:
    if isinstance(image, torch.Tensor):
        image = image.detach().cpu()
        image = image.float() if image.is_floating_point() else image
    return np.asarray(image)


def channels_last(array: np.ndarray) -> np.ndarray:
    """Arranges one image as (H, W, C), or as (H, W) if it is grey."""
    if array.ndim == 2:
        return array
    if array.ndim == 3 and array.shape[0] in CHANNEL_COUNTS:
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in CHANNEL_COUNTS:
        raise InputError(
            f"Cannot tell the channels of an image shaped {array.shape}. Give (C, H, W) or "
            "(H, W, C) with 1, 3 or 4 channels, and a batch as (N, C, H, W) or (N, H, W, C)."
        )
    return array[..., 0] if array.shape[2] == 1 else array
