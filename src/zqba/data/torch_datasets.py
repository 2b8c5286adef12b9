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


def is_stock_folder(dataset: object) -> bool:
    """Whether a dataset reads its items as torchvision's `ImageFolder` does, from `.samples`."""
    return _indexing_module(dataset) == "torchvision.datasets.folder"


def _indexing_module(dataset: Any) -> str:
    """The module that defines how a dataset gives an item. A subclass may change the labels."""
    return getattr(type(dataset).__getitem__, "__module__", "")


def listed_labels(dataset: Any, rows: Sequence[int]) -> list[Any] | None:
    """The labels that a torchvision dataset would give, found without decoding its images."""
    targets = _per_item(dataset, "targets")
    if is_stock_folder(dataset):
        stored = [dataset.samples[row][1] for row in rows]
    elif _indexing_module(dataset).startswith("torchvision.") and _is_flat(targets):
        stored = [plain_value(targets[row]) for row in rows]
    else:
        return None
    transform = dataset.target_transform
    return stored if transform is None else list(map(transform, stored))


def _is_flat(targets: Any) -> bool:
    return targets is not None and isinstance(plain_value(targets[0]), int)


def class_names(dataset: Any, rows: Sequence[int], labels: Sequence[ClassValue]) -> dict[int, str]:
    """The names of the class numbers in `labels`.

    A `target_transform` or an edit renumbers the images and leaves `.classes` as it was. Those
    names would undo the renumbering, so there are then none.
    """
    listed = _listed_names(dataset)
    stored = _stored_names(dataset) or listed
    if not listed:
        return {}
    origins = defaultdict[ClassValue, Counter[str]](Counter)
    for label, origin in zip(labels, _origins(dataset, rows, stored), strict=True):
        if origin is not None:
            origins[label][origin] += 1
    if set(listed.values()).isdisjoint(stored.values()):
        return listed  # The user replaced the names, so they belong to the labels as they are.
    # A few corrected labels leave most images of each class where they were.
    for names in (stored, listed):
        by_label = dict[ClassValue, str](names.items())
        if all(2 * n[by_label.get(label, "")] >= n.total() for label, n in origins.items()):
            return names
    return {}


def is_numbered_by_order(names: Mapping[int, str]) -> bool:
    """Whether these classes are numbered in the order that their names sort in, as folders are."""
    return names == dict(enumerate(sorted(names.values())))


def _listed_names(dataset: Any) -> dict[int, str]:
    classes = getattr(dataset, "classes", None)
    if classes is None and isinstance(dataset, data.Subset | data.ConcatDataset):
        first, *others = list(map(_listed_names, _inner_datasets(dataset))) or [{}]
        return first if all(other == first for other in others) else {}
    if not hasattr(classes, "__iter__") or classes is None:
        return {}
    return {index: str(name) for index, name in enumerate(classes) if isinstance(name, str)}


def _stored_names(dataset: Any) -> dict[int, str]:
    """The names in `.class_to_idx`, but for numbers that several of them share."""
    numbers = getattr(dataset, "class_to_idx", None)
    if not isinstance(numbers, Mapping):
        return {}
    uses = Counter(numbers.values())
    return {
        index: name for name, index in numbers.items() if uses[index] == 1 and isinstance(name, str)
    }


def _origins(dataset: Any, rows: Sequence[int], names: Mapping[int, str]) -> Iterator[str | None]:
    """The class that each item was listed under: its folder, or the name of its stored target."""
    samples, targets = (_per_item(dataset, name) for name in ("samples", "targets"))
    known = {*names.values(), *(getattr(dataset, "class_to_idx", None) or ())}
    root = f"{getattr(dataset, 'root', '')}".rstrip(os.sep) + os.sep
    for row in rows:
        folder, target = None, None if targets is None else plain_value(targets[row])
        if samples is not None and (path := _path_in(samples[row])):
            folder = path.removeprefix(root).partition(os.sep)[0]
        yield folder if folder in known else names.get(target) if isinstance(target, int) else None


def _per_item(dataset: Any, attribute: str) -> Any:
    """An attribute of a dataset, if it is a list or an array with an element for each item."""
    values = getattr(dataset, attribute, None)
    if isinstance(values, np.ndarray | torch.Tensor):
        return values if values.shape[:1] == (len(dataset),) else None
    return values if isinstance(values, list | tuple) and len(values) == len(dataset) else None


def source_files(dataset: Any) -> Iterator[str | os.PathLike[str]]:
    """The files that a dataset lists or, if it lists none, the folder that it reads from."""
    if isinstance(dataset, list | tuple):
        yield from filter(None, map(_path_in, dataset))
        return
    attributes = getattr(dataset, "__dict__", {}) if hasattr(dataset, "__len__") else {}
    lists = {id(v): v for name in attributes if (v := _per_item(dataset, name)) is not None}
    file_lists = [files for files in lists.values() if len(files) and _is_file(files[0])]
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
    """The datasets that a wrapper of the user's own holds."""
    if isinstance(dataset, data.ConcatDataset):
        return list(dataset.datasets)
    held = getattr(dataset, "__dict__", {}).values()
    return [value for value in held if isinstance(value, data.Dataset) and value is not dataset]


def _path_in(item: Any) -> str | None:
    """The path of an item that is a path or an opened image, alone or with its label."""
    item = item[0] if isinstance(item, tuple | list) and item else item
    item = getattr(item, "filename", None) if isinstance(item, PIL.Image.Image) else item
    return os.fspath(item) if isinstance(item, str | os.PathLike) else None


def _is_file(item: Any) -> bool:
    return os.path.isfile(_path_in(item) or "")  # noqa: PTH113, since any text may be tried.
