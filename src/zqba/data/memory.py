"""Images that are already Python objects: arrays, tensors, Pillow images and torch datasets."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch

from zqba.core.errors import InputError
from zqba.core.images import Entry, Label
from zqba.data import torch_datasets
from zqba.data.arrays import is_one_array, to_raster
from zqba.data.collection import Images, Undecoded, row_id
from zqba.data.decoding import unreadable
from zqba.data.folders import path_id
from zqba.data.hugging_face import count_numbered, is_hugging_face, open_dataset
from zqba.data.joining import ClassList, shared_numbering
from zqba.data.labels import ClassValue, class_values
from zqba.data.locations import Locations
from zqba.data.randomness import random_state_kept, require_repeatable
from zqba.data.torch_wrappers import indexes_as, unwrap


@dataclass(frozen=True)
class _Part:
    """The items that one of a source's datasets contributes."""

    read: Callable[[int], Undecoded]  # Given a row of the dataset.
    classes: ClassList
    paths: Sequence[Path]
    unreadable: Mapping[int, str] = field(default_factory=dict)  # By row.


def open_objects(
    source: Any, labels: Any, classes: Sequence[str] = (), use_labels: bool = True
) -> Images:
    """One image, a batch, an indexable set of images or of (image, label) pairs, or a loader."""
    if isinstance(source, PIL.Image.Image) or is_one_array(source):
        source = [source]
    datasets, owners, rows = unwrap(source)
    labels = labels if use_labels else [None] * len(rows)
    given = None if labels is None else _given_labels(labels, len(rows))
    positions = {
        int(owner): np.flatnonzero(owners == owner).tolist() for owner in np.unique(owners)
    }
    parts = {}
    with random_state_kept():
        for owner, own in positions.items():
            values = None if given is None else [given[position] for position in own]
            parts[owner] = _open_part(datasets[owner], rows[own].tolist(), values, classes)

    part_labels, numbered_classes = shared_numbering([part.classes for part in parts.values()])
    parsed: list[Label | None] = [None] * len(rows)
    failures = {}
    for (owner, own), own_labels in zip(positions.items(), part_labels, strict=True):
        for position, label in zip(own, own_labels, strict=True):
            parsed[position] = label
            if reason := parts[owner].unreadable.get(rows[position]):
                failures[position] = reason
    readers = {owner: part.read for owner, part in parts.items()}
    ids = _path_ids(source) or [row_id(row, label) for row, label in enumerate(parsed)]
    return Images(
        name=type(source).__name__,
        entries=list(map(Entry, ids, parsed, range(len(rows)))),
        read=lambda wanted: (readers[owners[i]](int(rows[i])) for i in wanted),
        paths=list(dict.fromkeys(path for part in parts.values() for path in part.paths)),
        unreadable=failures,
        numbered_classes=numbered_classes if given is None else None,
    )


def _given_labels(labels: Any, count: int) -> list[ClassValue]:
    if isinstance(labels, Mapping | set) or not hasattr(labels, "__len__"):
        raise InputError("Give the labels as a list, in the order of the images.")
    if len(labels) != count:
        raise InputError(f"There are {count} images and {len(labels)} labels. Give one label each.")
    # Iterating over a data frame would give the names of its columns.
    return class_values(getattr(labels, "to_numpy", lambda: labels)(), "Label {}".format)


def _open_part(
    dataset: Any, rows: Sequence[int], values: Sequence[ClassValue] | None, classes: Sequence[str]
) -> _Part:
    """Lists some rows of a dataset. It takes their labels from the dataset if `values` is None."""
    if is_hugging_face(dataset):
        return _hugging_face_part(dataset, rows, values)
    if _may_transform(dataset):
        require_repeatable(dataset, rows)
    failures: dict[int, str] = {}
    if values is None:
        stored = torch_datasets.listed_labels(dataset, rows) or _read_labels(
            dataset, rows, failures
        )
        where = f"The label of item {{}} of this {type(dataset).__name__}".format
        values = class_values(stored, lambda index: where(rows[index]))
    names = dict(enumerate(classes)) or torch_datasets.class_names(dataset, rows, values)
    by_order = not classes and torch_datasets.is_numbered_by_order(names)
    count = count_numbered(sorted(names.values())) if by_order else None
    paths = Locations(torch_datasets.source_files(dataset)).paths()
    return _Part(partial(_read_image, dataset), ClassList(values, names, count), paths, failures)


def _hugging_face_part(
    dataset: Any, rows: Sequence[int], values: Sequence[ClassValue] | None
) -> _Part:
    images = open_dataset(dataset, use_labels=values is None)
    labels = [entry.label for entry in images.entries]
    names = {
        label.index: label.name
        for label in labels
        if label and label.name and label.index is not None
    }
    if values is None:
        chosen = (labels[row] or Label() for row in rows)
        values = [label.name if label.index is None else label.index for label in chosen]
    classes = ClassList(values, names, images.numbered_classes)
    return _Part(lambda row: next(images.read([row])), classes, images.paths)


def _may_transform(dataset: Any) -> bool:
    if type(dataset) in (list, tuple) or isinstance(dataset, np.ndarray | torch.Tensor):
        return False
    if torch_datasets.is_stock_folder(dataset):
        has_own_loader = not getattr(dataset.loader, "__module__", "").startswith("torchvision.")
        return has_own_loader or (dataset.transform, dataset.target_transform) != (None, None)
    return not indexes_as(dataset, torch.utils.data.TensorDataset)


def _read_labels(dataset: Any, rows: Sequence[int], failures: dict[int, str]) -> Iterator[Any]:
    """Reads each item for its label, and notes in `failures` those whose files are damaged."""
    for done, row in enumerate(rows):
        try:
            item = dataset[row]
        except OSError as error:
            failures[row] = unreadable(error).reason
            yield None
            continue
        if not isinstance(item, tuple | list) or len(item) < 2:  # It is a set of bare images.
            yield from [None] * (len(rows) - done)
            return
        yield item[1]


def _read_image(dataset: Any, row: int) -> Undecoded:
    try:
        item = dataset[row]
    except OSError as error:
        return unreadable(error)
    image = item[0] if isinstance(item, tuple | list) else item
    if isinstance(image, PIL.Image.Image):
        return image
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, Mapping):
        raise InputError("Each item must be an image or an (image, label) pair, not a dict.")
    return to_raster(image)


def _path_ids(source: Any) -> list[str]:
    """Ids for a list of distinct paths: each from the folder that holds them all."""
    items = source if isinstance(source, list | tuple) else ()
    images = (item[0] if isinstance(item, tuple | list) else item for item in items)
    # Without "..", so that an id stays inside an output folder.
    paths = [
        Path(os.path.normpath(Path(image).absolute()))
        for image in images
        if isinstance(image, str | os.PathLike)
    ]
    if not paths or len(set(paths)) < len(items):
        return []
    root = os.path.commonpath([path.parent for path in paths])
    return [path_id(path.relative_to(root).as_posix()) for path in paths]
