"""Everything that IMAGES can be, behind one type that streams."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from zqba.datasets.collection import Images
from zqba.datasets.folders import open_file, open_folder
from zqba.datasets.hugging_face import open_dataset
from zqba.datasets.label_table import with_table_labels
from zqba.datasets.memory import open_objects
from zqba.datasets.named import dataset_named, open_named
from zqba.datasets.npz import open_npz
from zqba.datasets.parquet import open_parquet
from zqba.datasets.reading import first_picture, readable_pictures, sample_sizes, usual_side
from zqba.datasets.streaming import Stream
from zqba.datasets.tiny_imagenet import open_tiny_imagenet, tiny_imagenet_split
from zqba.defaults import require_positive
from zqba.errors import InputError

__all__ = [
    "Images",
    "LabelsLike",
    "Stream",
    "first_picture",
    "open_images",
    "readable_pictures",
    "sample_sizes",
    "usual_side",
]


LabelsLike = Sequence[Any] | str | os.PathLike[str]  # One for each image, or a table's path.


def open_images(
    source: Any,
    labels: LabelsLike | None = None,
    limit: int | None = None,
    *,
    use_labels: bool = True,
    data: str | os.PathLike[str] | None = None,
) -> Images:
    """Lists the images and their labels. No pixels are decoded yet."""
    require_positive("--limit", limit)
    if isinstance(labels, str | os.PathLike):
        images = _open(source, None, False, data)
        images = with_table_labels(images, Path(labels).expanduser()) if images else images
    else:
        images = _open(source, labels, use_labels, data)
    if not images:
        raise InputError(f"There are no images in this {images.name}.")
    images = images if use_labels else images.unlabelled()
    return images if limit is None else images.limited(limit)


def _open(
    source: Any, labels: Sequence[Any] | None, use_labels: bool, data: str | os.PathLike[str] | None
) -> Images:
    if isinstance(source, Images):
        return source
    is_hugging_face = hasattr(source, "with_format")
    if not isinstance(source, str | os.PathLike) and not is_hugging_face:
        return open_objects(source, labels)
    if labels is not None:
        raise InputError("These images bring their own labels. For others, give a table's path.")
    if is_hugging_face:
        return open_dataset(source, use_labels)
    if dataset_named(source):
        return open_named(str(source), data, partial(_open_path, use_labels=True))
    return _open_path(Path(source).expanduser(), use_labels)


def _open_path(path: Path, use_labels: bool) -> Images:
    if path.is_dir():
        return open_tiny_imagenet(path) if tiny_imagenet_split(path) else open_folder(path)
    archive, _, key = path.name.rpartition(":")
    if archive.lower().endswith(".npz") and path.with_name(archive).is_file():
        return open_npz(path.with_name(archive), key, use_labels)
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give an image, a folder, a Parquet or .npz file, or a name "
            "such as cifar10:test."
        )
    if path.suffix.lower() == ".npz":
        return open_npz(path, "", use_labels)
    if path.suffix.lower() == ".parquet":
        return open_parquet(path, use_labels)
    return open_file(path)
