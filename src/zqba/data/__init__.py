"""Everything that IMAGES can be, behind one type that streams."""

import glob
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from zqba.core.errors import InputError, require_positive, whole_number
from zqba.data.collection import Images
from zqba.data.file_tree import FileTree
from zqba.data.folders import open_file, open_folder
from zqba.data.hugging_face import is_hugging_face, open_dataset
from zqba.data.label_table import with_table_labels
from zqba.data.memory import open_objects
from zqba.data.npz import open_npz
from zqba.data.parquet import is_image_shard, one_split, open_parquet
from zqba.data.reading import first_picture, readable_pictures, sample_sizes, usual_side
from zqba.data.sample_range import FullRangeCheck
from zqba.data.sources.named import dataset_named, open_named
from zqba.data.streaming import Stream
from zqba.data.tiny_imagenet import open_tiny_imagenet, tiny_imagenet_split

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
    bits: int | None = None,
) -> Images:
    """Lists the images and their labels. The pixels are read later, as they are needed.

    Args:
        source: A path, the name of a dataset, or images in memory.
        labels: A label for each image, or the path of a table of them.
        limit: The most images to take.
        use_labels: Whether to read labels at all.
        data: The folder that holds named datasets, or the images that a Parquet file points to.
        bits: How many bits the data has in 16-bit files that do not declare it.

    Raises:
        InputError: If the source holds no images, or its labels are ambiguous.
    """
    limit = None if limit is None else whole_number("--limit", limit)
    bits = None if bits is None else whole_number("--bits", bits)
    require_positive("--limit", limit)
    if bits is not None and not 8 <= bits <= 16:
        raise InputError(f"--bits must be from 8 to 16, not {bits}.")
    folder = None if data is None else Path(data).expanduser()
    if isinstance(labels, str | os.PathLike):
        images = _open(source, None, False, folder)
        if images and use_labels:
            images = with_table_labels(images, Path(labels).expanduser())
    else:
        images = _open(source, labels, use_labels, folder)
    if not images:
        raise InputError(f"There are no images in this {images.name}.")
    images = images if use_labels else images.unlabelled()
    if not isinstance(source, Images):
        images = replace(images, require_full_range=FullRangeCheck(images))
    images = images if bits is None else replace(images, bits=bits)
    return images if limit is None else images.limited(limit)


def _open(source: Any, labels: Sequence[Any] | None, use_labels: bool, data: Path | None) -> Images:
    if isinstance(source, Images):
        return source
    are_shards = isinstance(source, list | tuple) and source and all(map(_is_parquet, source))
    if not (isinstance(source, str | os.PathLike) or are_shards or is_hugging_face(source)):
        return open_objects(source, labels, use_labels=use_labels)
    if labels is not None:
        raise InputError("These images bring their own labels. For others, give a table's path.")
    if are_shards:
        shards = [Path(path).expanduser() for path in source]
        return open_parquet(shards, shards[0].name, use_labels, data)
    if is_hugging_face(source):
        return open_dataset(source, use_labels)
    if dataset_named(source):
        return open_named(str(source), data, lambda split: _open(split, None, True, data))
    return _open_path(Path(source).expanduser(), use_labels, data)


def _is_parquet(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".parquet"


def _open_path(path: Path, use_labels: bool, data: Path | None) -> Images:
    if path.is_dir():
        return _open_directory(path, use_labels, data)
    archive, _, key = path.name.rpartition(":")
    if archive.lower().endswith(".npz") and path.with_name(archive).is_file():
        return open_npz(path.with_name(archive), key, use_labels)
    if not path.exists():
        # `Path.glob` takes no absolute pattern.
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if shards := list(filter(_is_parquet, matches)):
            return open_parquet(shards, path.name, use_labels, data)
        raise InputError(
            f"{path} does not exist. Give an image, a folder, a Parquet or .npz file, or a name "
            "such as cifar10:test."
        )
    if path.suffix.lower() == ".npz":
        return open_npz(path, "", use_labels)
    if _is_parquet(path):
        return open_parquet([path], path.name, use_labels, data)
    return open_file(path)


def _open_directory(folder: Path, use_labels: bool, data: Path | None) -> Images:
    if tiny_imagenet_split(folder):
        return open_tiny_imagenet(folder)
    tree = FileTree(folder)
    has_images = len(tree.files) > len(tree.unreadable)
    # A Hugging Face repository may keep a picture for its README beside the shards.
    if tree.parquet and (not has_images or is_image_shard(tree.parquet[0])):
        shards = one_split(folder, tree.parquet)
        return open_parquet(shards, folder.absolute().name, use_labels, data)
    return open_folder(tree, use_labels)
