"""NumPy's `.npz`: an array of images, and perhaps labels and class names. Nothing is unpickled."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from zqba.datasets.collection import Images
from zqba.datasets.memory import CHANNEL_COUNTS, open_objects
from zqba.errors import InputError, SetupWarning, describe

MAX_UNPACKED_BYTES = 2**33
CLASS_KEYS = ("classes", "class_names", "label_names")
SPLIT = re.compile(r"train|test|val")
LABEL_KEY = re.compile(r"(^|_)(y|labels?|targets?)(_|$)|^arr_1$", re.IGNORECASE)


def open_npz(path: Path, key: str, use_labels: bool) -> Images:
    """`key` names the images, and may be empty where only one array can be them."""
    arrays = _arrays(path)
    stacks = [name for name, array in arrays.items() if array.ndim in (3, 4) and key in ("", name)]
    if len(stacks) != 1:
        raise InputError(
            f"Cannot tell which array of {path} has the images, shaped (N, H, W, C) or "
            f"(N, C, H, W). It has {', '.join(arrays) or 'none'}; give {path}:NAME."
        )
    pixels = arrays.pop(stacks[0])
    if pixels.ndim == 3 and not {pixels.shape[2], pixels.shape[0]} & set(CHANNEL_COUNTS):
        pixels = pixels[:, None]  # Grey images.
    names = next((arrays.pop(key).astype(str).tolist() for key in CLASS_KEYS if key in arrays), ())
    labels = _labels(path, stacks[0], len(pixels), arrays) if use_labels else None
    if names and any(isinstance(n, int) and n not in range(len(names)) for n in labels or ()):
        raise InputError(f"{path} has labels beyond its {len(names)} classes. Number them from 0.")
    return replace(open_objects(pixels, labels, names), name=path.name, paths=[path])


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= MAX_UNPACKED_BYTES:
            with np.load(path, allow_pickle=False) as file:
                return {name: np.asarray(file[name]) for name in file.files}
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects, which zqba does not unpickle "
            f"({describe(error)}). Save plain arrays with numpy.savez."
        ) from error
    raise InputError(
        f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB. Save the images "
        "as files or as Parquet, which are read as they are needed."
    )


def _labels(
    path: Path, images: str, count: int, arrays: Mapping[str, np.ndarray]
) -> list[object] | None:
    keys = [name for name in arrays if LABEL_KEY.search(name) and arrays[name].ndim in (1, 2)]
    keys = [name for name in keys if SPLIT.findall(name) in ([], SPLIT.findall(images))]
    keys = [name for name in keys if SPLIT.findall(name)] or keys
    if len(keys) > 1:
        raise InputError(f"{path} has labels in {' and '.join(keys)}. Keep one of them.")
    if not keys:
        if unused := [name for name in arrays if arrays[name].shape == (count,)]:
            message = f"The images of {path} count as unlabelled. If {unused[0]} has their labels, "
            warnings.warn(message + "name it 'labels'.", SetupWarning, stacklevel=1)
        return None
    labels = arrays[keys[0]]
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.dtype.kind == "f" and (labels % 1 == 0).all():
        labels = labels.astype(int)
    return list((labels.astype(str) if labels.dtype.kind == "S" else labels).tolist())
