"""Everything that IMAGES can be, behind one type that streams."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from zqba.datasets.collection import Images
from zqba.datasets.folders import open_file, open_folder
from zqba.datasets.memory import open_objects
from zqba.datasets.named import dataset_named, open_named
from zqba.datasets.streaming import Stream, first_picture, readable_pictures, sample_sizes
from zqba.datasets.tiny_imagenet import open_tiny_imagenet, tiny_imagenet_split
from zqba.defaults import require_positive
from zqba.errors import InputError

__all__ = ["Images", "Stream", "first_picture", "open_images", "readable_pictures", "sample_sizes"]


def open_images(
    source: Any,
    labels: Sequence[Any] | None = None,
    limit: int | None = None,
    *,
    use_labels: bool = True,
    data: str | os.PathLike[str] | None = None,
) -> Images:
    """Lists the images and their labels. No pixels are decoded yet."""
    require_positive("--limit", limit)
    if isinstance(source, Images):
        images = source
    elif not isinstance(source, str | os.PathLike):
        images = open_objects(source, labels)
    elif labels is not None:
        raise InputError(f"{source} brings its own labels. For files, pass a list of their paths.")
    elif dataset_named(source):
        images = open_named(str(source), data, partial(_open_path, use_labels=True))
    else:
        images = _open_path(Path(source).expanduser(), use_labels)
    if not images:
        raise InputError(f"There are no images in this {images.name}.")
    images = images if use_labels else images.unlabelled()
    return images if limit is None else images.limited(limit)


def _open_path(path: Path, use_labels: bool) -> Images:
    if path.is_dir():
        return open_tiny_imagenet(path) if tiny_imagenet_split(path) else open_folder(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give an image, a folder or a Parquet file.")
    if path.suffix.lower() == ".parquet":
        from zqba.datasets.parquet import open_parquet

        return open_parquet(path, use_labels)
    return open_file(path)
