"""NumPy's `.npz`: an array of images, and perhaps labels and class names. Nothing is unpickled."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from zqba.core.errors import InputError, describe
from zqba.data.arrays import CHANNEL_COUNTS
from zqba.data.collection import Images
from zqba.data.labels import ClassValue, class_values
from zqba.data.locations import Locations
from zqba.data.memory import open_objects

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
    # An array of classes that repeats itself has one for each image, and is no list of names.
    keys = [k for k in CLASS_KEYS if k in arrays and not _has_repeats(arrays[k], len(pixels))]
    names = arrays.pop(keys[0]).astype(str).tolist() if keys else ()
    labels = _labels(path, stacks[0], len(pixels), arrays) if use_labels else None
    if names and any(isinstance(n, int) and n not in range(len(names)) for n in labels or ()):
        raise InputError(f"{path} has labels beyond its {len(names)} classes. Number them from 0.")
    images = open_objects(pixels, labels, names)
    return replace(images, name=path.name, paths=Locations([path]).paths())


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= MAX_UNPACKED_BYTES:
            with np.load(path, allow_pickle=False) as file:
                return {name: np.asarray(file[name]) for name in file.files}
    except MemoryError as error:
        raise InputError(
            f"There is not enough memory for {path}, which is read whole ({describe(error)}). Save "
            "the images as files or as Parquet, which are read as they are needed."
        ) from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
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
) -> list[ClassValue] | None:
    of_split = [
        name
        for name, array in arrays.items()
        if array.ndim in (1, 2)
        and SPLIT.findall(name.lower()) in ([], SPLIT.findall(images.lower()))
    ]
    keys = [name for name in of_split if LABEL_KEY.search(name)]
    keys = [name for name in keys if name not in CLASS_KEYS] or keys
    keys = [name for name in keys if SPLIT.findall(name.lower())] or keys
    if len(keys) > 1:
        raise InputError(f"{path} has labels in {' and '.join(keys)}. Keep one of them.")
    if keys:
        return class_values(arrays[keys[0]], lambda row: f"{keys[0]}[{row}] in {path}")
    for name in of_split:
        are_integers = arrays[name].dtype.kind in "iu" and arrays[name].shape in [
            (count,),
            (count, 1),
        ]
        if are_integers or _has_repeats(arrays[name], count):
            raise InputError(
                f"{path} has no array named 'labels'. If {name!r} holds the labels, rename it. If "
                "not, pass --no-labels to measure agreement."
            )
    return None


def _has_repeats(array: np.ndarray, count: int) -> bool:
    """Whether an array has a row for each image and repeats some, as labels do and ids do not."""
    return array.shape[:1] == (count,) and len(np.unique(array, axis=0)) < count
