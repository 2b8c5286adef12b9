"""NumPy's `.npz`: an array of images, and perhaps labels and class names. Nothing is unpickled."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from zqba.core.errors import InputError, describe
from zqba.core.label_sets import single_labels
from zqba.data.collection import Images
from zqba.data.labels import listed_values, to_label
from zqba.data.labels.columns import unnamed_labels
from zqba.data.sources import Request
from zqba.data.sources.arrays import CHANNEL_COUNTS, array_images

MAX_UNPACKED_BYTES = 2**33
CLASS_KEYS = ("classes", "class_names", "label_names")
LABEL_KEY = re.compile(r"(^|_)(y|labels?|targets?)(_|$)|^arr_1$", re.IGNORECASE)
# Narrower than the splits of folders: `x_holdout` must not take the labels in `y_test`.
SPLIT = re.compile(r"train|test|val")
NPZ_NAME = re.compile(r"(?P<file>.+\.npz)(?::(?P<key>[^:]*))?", re.IGNORECASE)
STREAM_INSTEAD = "Save the images as files or as Parquet, which are read as they are needed."


def open_npz(request: Request) -> Images | None:
    """Lists `FILE.npz`, or `FILE.npz:ARRAY` where several of its arrays could be the images."""
    if request.path is None or not (found := NPZ_NAME.fullmatch(request.path.name)):
        return None
    if not (path := request.path.with_name(found["file"])).is_file():
        return None
    arrays = _arrays(path)
    stacks = [k for k in arrays if arrays[k].ndim in (3, 4) and found["key"] in (None, "", k)]
    if len(stacks) != 1:
        raise InputError(
            f"Cannot tell which array of {path} has the images, shaped (N, H, W, C) or "
            f"(N, C, H, W). It has {', '.join(arrays) or 'none'}; give {path}:NAME."
        )
    pixels = arrays.pop(stacks[0])
    count = len(pixels)
    # An array of classes that repeats itself has one for each image, and is no list of names.
    keys = [key for key in CLASS_KEYS if key in arrays and not _has_repeats(arrays[key], count)]
    names = dict(enumerate(arrays.pop(keys[0]).astype(str).tolist() if keys else ()))
    key = _label_key(path, stacks[0], count, arrays) if request.use_labels else None
    if pixels.ndim == 3 and {count, pixels.shape[2]} & set(CHANNEL_COUNTS):
        pixels = pixels[None]  # It is one image, and not a stack of grey ones.
    if key is None:
        return array_images(path, pixels, [None] * len(pixels))
    values = listed_values(arrays[key], len(pixels), lambda row: f"{key}[{row}] in {path}")
    labels = [to_label(value, names) for value in values]
    if names and any(x.index is not None and x.index not in names for x in single_labels(labels)):
        raise InputError(f"{path} has labels beyond its {len(names)} classes. Number them from 0.")
    return array_images(path, pixels, labels)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= MAX_UNPACKED_BYTES:
            with np.load(path, allow_pickle=False) as file:
                return {name: np.asarray(file[name]) for name in file.files}
    except MemoryError as error:
        raise MemoryError(
            f"There is not enough memory for {path}, which is read whole ({describe(error)}). "
            f"{STREAM_INSTEAD}"
        ) from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects, which zqba does not unpickle "
            f"({describe(error)}). Save plain arrays with numpy.savez."
        ) from error
    limit = MAX_UNPACKED_BYTES >> 30
    raise InputError(f"{path} unpacks to more than the limit of {limit} GB. {STREAM_INSTEAD}")


def _label_key(path: Path, key: str, count: int, arrays: Mapping[str, np.ndarray]) -> str | None:
    """Names the array that labels the `count` images under `key`, among those of their split."""
    splits = {name: SPLIT.findall(name.lower()) for name in arrays if arrays[name].ndim in (1, 2)}
    of_split = [name for name in splits if splits[name] in ([], SPLIT.findall(key.lower()))]
    keys = [name for name in of_split if LABEL_KEY.search(name)]
    keys = [name for name in keys if name not in CLASS_KEYS] or keys
    keys = [name for name in keys if splits[name]] or keys
    if len(keys) > 1:
        raise InputError(f"{path} has labels in {' and '.join(keys)}. Keep one of them.")
    if keys:
        return keys[0]
    for name in of_split:
        is_column = arrays[name].shape in ((count,), (count, 1))
        if (is_column and arrays[name].dtype.kind in "iu") or _has_repeats(arrays[name], count):
            raise unnamed_labels(f"{path} has no array named 'labels'", name)
    return None


def _has_repeats(array: np.ndarray, count: int) -> bool:
    """Whether an array has a row for each image and repeats some, as labels do and ids do not."""
    return array.shape[:1] == (count,) and len(np.unique(array, axis=0)) < count
