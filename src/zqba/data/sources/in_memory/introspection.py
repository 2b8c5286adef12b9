"""What an indexable dataset tells about itself: its labels, their names and its files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch.utils import data

from zqba.data.labels import ClassValue, plain_value

ROOT_ATTRIBUTE = re.compile(r"_?(root|(root|data|base|im(g|age)s?)_?(dir|folder|path|root))")


def image_of(item: Any) -> Any:
    """Returns the image of an item, which may be an image alone or one with its label."""
    return item[0] if isinstance(item, tuple | list) and item else item


def is_stock_folder(dataset: object) -> bool:
    """Whether a dataset reads its items as torchvision's `ImageFolder` does, from `.samples`."""
    return _indexing_module(dataset) == "torchvision.datasets.folder"


def _indexing_module(dataset: Any) -> str:
    """Names the module that defines how a dataset gives an item, which a subclass may change."""
    return getattr(type(dataset).__getitem__, "__module__", "")


def listed_labels(dataset: Any, rows: Sequence[int]) -> list[Any] | None:
    """Finds the labels that a torchvision dataset would give, without decoding its images."""
    targets = _per_item(dataset, "targets")
    has_numbers = targets is not None and isinstance(plain_value(targets[0]), int)
    if is_stock_folder(dataset):
        stored = [dataset.samples[row][1] for row in rows]
    elif has_numbers and _indexing_module(dataset).startswith("torchvision."):
        stored = [plain_value(targets[row]) for row in rows]
    else:
        return None
    transform = dataset.target_transform
    return stored if transform is None else list(map(transform, stored))


def class_names(dataset: Any, rows: Sequence[int], labels: Sequence[ClassValue]) -> dict[int, str]:
    """Finds the names of the class numbers in `labels`, which belong to these rows.

    A `target_transform` or an edit renumbers the images and leaves `.classes` as it was. Those
    names would undo the renumbering, so there are then none.
    """
    listed = _listed_names(dataset)
    stored = _stored_names(dataset) or listed
    if set(listed.values()).isdisjoint(stored.values()):
        return listed  # Any names are the user's own, so they belong to the labels as they are.
    origins = defaultdict[Any, Counter[str]](Counter)
    for label, origin in zip(labels, _origins(dataset, rows, stored), strict=True):
        if origin is not None:
            origins[label][origin] += 1
    # A few corrected labels leave most images of each class where they were.
    for names in (stored, listed):
        if all(2 * n[names.get(label, "")] >= n.total() for label, n in origins.items()):
            return names
    return {}


def _listed_names(dataset: Any) -> dict[int, str]:
    """Reads `.classes`, which a subclass of one of torch's wrappers takes from what it wraps."""
    classes: Any = getattr(dataset, "classes", None)
    if classes is None and isinstance(dataset, data.Subset | data.ConcatDataset):
        first, *others = list(map(_listed_names, _inner_datasets(dataset))) or [{}]
        return first if all(other == first for other in others) else {}
    numbered = enumerate(classes) if hasattr(classes, "__iter__") else ()
    return {index: str(name) for index, name in numbered if isinstance(name, str)}


def _stored_names(dataset: Any) -> dict[int, str]:
    """Reads the names in `.class_to_idx`, but for numbers that several of them share."""
    if not isinstance(numbers := getattr(dataset, "class_to_idx", None), Mapping):
        return {}
    uses = Counter(numbers.values())
    return {i: name for name, i in numbers.items() if uses[i] == 1 and isinstance(name, str)}


def _origins(dataset: Any, rows: Sequence[int], names: Mapping[int, str]) -> Iterator[str | None]:
    """Yields the class that each item was listed under: its folder, or its stored target's name."""
    samples, targets = _per_item(dataset, "samples"), _per_item(dataset, "targets")
    known = {*names.values(), *(getattr(dataset, "class_to_idx", None) or ())}
    root = f"{getattr(dataset, 'root', '')}".rstrip(os.sep) + os.sep
    for row in rows:
        path = "" if samples is None else _path_in(samples[row])
        if path and (folder := path.removeprefix(root).partition(os.sep)[0]) in known:
            yield folder
        else:
            target = None if targets is None else plain_value(targets[row])
            yield names.get(target) if isinstance(target, int) else None


def _per_item(dataset: Any, attribute: str) -> Any:
    """Returns an attribute of a dataset, if it is a list or an array with a row for each item."""
    values = getattr(dataset, attribute, None)
    if isinstance(values, np.ndarray | torch.Tensor):
        return values if values.shape[:1] == (len(dataset),) else None
    return values if isinstance(values, list | tuple) and len(values) == len(dataset) else None


def item_files(dataset: Any) -> list[str]:
    """Returns the path of each item's file. It is empty unless the dataset has one such list."""
    lists = [dataset] if isinstance(dataset, list | tuple) else _file_lists(dataset)
    files = list(map(_path_in, lists[0])) if len(lists) == 1 else []
    return files if all(files) else []


def _attributes(dataset: Any) -> Mapping[str, Any]:
    return getattr(dataset, "__dict__", {}) if hasattr(dataset, "__len__") else {}


def _file_lists(dataset: Any) -> list[Any]:
    found = (_per_item(dataset, name) for name in _attributes(dataset))
    lists = {id(values): values for values in found if values is not None}
    # `Path.is_file` would raise for text that cannot be a path.
    return [v for v in lists.values() if len(v) and os.path.isfile(_path_in(v[0]))]  # noqa: PTH113


def source_files(dataset: Any) -> Iterator[str | os.PathLike[str]]:
    """Yields the files that a dataset lists or, if it lists none, the folder that it reads."""
    if isinstance(dataset, list | tuple):
        yield from filter(None, map(_path_in, dataset))
        return
    attributes, file_lists = _attributes(dataset), _file_lists(dataset)
    for files in file_lists:
        yield from filter(None, map(_path_in, files))
    # An output inside an `ImageFolder` would become one of its classes.
    if not file_lists or hasattr(dataset, "class_to_idx"):
        for name, root in attributes.items():
            is_root = ROOT_ATTRIBUTE.fullmatch(name) and isinstance(root, str | os.PathLike)
            if is_root and Path(root).is_dir():
                own = Path(root, getattr(dataset, "base_folder", type(dataset).__name__))
                yield own if not file_lists and own.is_dir() else root
    for inner in _inner_datasets(dataset):
        yield from source_files(inner)


def _inner_datasets(dataset: Any) -> list[Any]:
    """Lists the datasets that a wrapper of the user's own holds."""
    if isinstance(dataset, data.ConcatDataset):
        return list(dataset.datasets)
    held = getattr(dataset, "__dict__", {}).values()
    return [value for value in held if isinstance(value, data.Dataset) and value is not dataset]


def _path_in(item: Any) -> str:
    """Returns the path of an item that is a path or an opened image, and "" for any other."""
    image = image_of(item)
    path = getattr(image, "filename", None) if isinstance(image, PIL.Image.Image) else image
    return os.fspath(path) if isinstance(path, str | os.PathLike) else ""
