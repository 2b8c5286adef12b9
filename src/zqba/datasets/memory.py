"""Images that are already Python objects: arrays, tensors, Pillow images and torch datasets."""

import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch

from zqba.datasets.collection import Images, Undecoded, row_id
from zqba.datasets.folders import folder_label, path_id
from zqba.errors import InputError
from zqba.images import Entry, Label
from zqba.tensors import Raster

CHANNEL_COUNTS = (1, 3, 4)


def open_objects(source: Any, labels: Sequence[Any] | None, classes: Sequence[str] = ()) -> Images:
    """One image, a batch, or an indexable set of images or of (image, label) pairs."""
    if isinstance(source, PIL.Image.Image) or _is_one_array(source):
        source = [source]
    if isinstance(source, Mapping) or not _is_indexable(source):
        raise InputError(
            f"Cannot take images from a {type(source).__name__}. Give a path, an array, a tensor, "
            "a list of images or an indexable dataset (for a DataLoader, its .dataset)."
        )
    count = len(source)
    paired = count > 0 and isinstance(source[0], tuple | list)
    if labels is None:
        labels = _own_labels(source) if paired else [None] * count
    if isinstance(labels, Mapping) or not hasattr(labels, "__len__"):
        raise InputError("Give the labels as a list, in the order of the images.")
    if len(labels) != count:
        raise InputError(f"There are {count} images and {len(labels)} labels. Give one label each.")
    names = dict(enumerate(classes or _own_classes(source)))
    parsed = [_label(value, names) for value in labels]

    def image_at(row: int) -> Any:
        return source[row][0] if paired else source[row]

    listed = map(image_at, range(count)) if isinstance(source, list | tuple) else ()
    paths = [_plain_path(i) for i in listed if isinstance(i, str | os.PathLike)]
    if paths and len(set(paths)) == count:
        root = os.path.commonpath([path.parent for path in paths])
        ids = [path_id(path.relative_to(root).as_posix()) for path in paths]
    else:
        ids = [row_id(row, label) for row, label in enumerate(parsed)]
    return Images(
        name=type(source).__name__,
        entries=list(map(Entry, ids, parsed, range(count))),
        read=lambda rows: (_undecoded(image_at(row)) for row in rows),
        paths=paths,
    )


def _is_indexable(source: object) -> bool:
    return hasattr(source, "__len__") and hasattr(source, "__getitem__")


def _own_classes(source: Any) -> Sequence[object]:
    """A `Subset`, which is what `random_split` returns, has those of the whole."""
    is_subset = isinstance(source, torch.utils.data.Subset)
    return _own_classes(source.dataset) if is_subset else getattr(source, "classes", ())


def _own_labels(pairs: Any) -> Sequence[Any]:
    """torchvision's datasets list their labels, which saves decoding every image to get them."""
    is_stock = type(pairs).__module__.startswith("torchvision.")
    if is_stock and hasattr(pairs, "targets") and pairs.target_transform is None:
        return list(pairs.targets)
    return [pairs[row][1] for row in range(len(pairs))]


def _plain_path(path: str | os.PathLike[str]) -> Path:
    """Without "..", so that an id made from it stays inside an output folder."""
    return Path(os.path.normpath(Path(path).absolute()))


def _is_one_array(source: object) -> bool:
    if not isinstance(source, np.ndarray | torch.Tensor):
        return False
    if source.ndim == 4:
        return False
    _channels_last(np.broadcast_to(0, source.shape))  # Refuses a stack of grey images as ambiguous.
    return True


def _label(value: Any, names: dict[int, object]) -> Label | None:
    if value is None:
        return None
    if isinstance(value, str):
        return folder_label(str(value))
    try:
        index = operator.index(value)
    except TypeError:
        raise InputError(f"A label is one class number or name, not {value!r}.") from None
    name = names.get(index)
    if not isinstance(name, str):
        return Label(index=index)
    # As when the same folders are given by path, the folder "10" is class 10 wherever it sorts.
    return folder_label(name) if name.isdecimal() else Label(name, index)


def _undecoded(image: Any) -> Undecoded:
    if isinstance(image, PIL.Image.Image):
        return image
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, Mapping):
        raise InputError("Each item must be an image or an (image, label) pair, not a dict.")
    if isinstance(image, torch.Tensor):
        image = image.detach().cpu()
        image = image.float() if image.is_floating_point() else image
    return _eight_bits(_channels_last(np.asarray(image)))


def _channels_last(array: np.ndarray) -> np.ndarray:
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


def _eight_bits(array: np.ndarray) -> Raster:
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
