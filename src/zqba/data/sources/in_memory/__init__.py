"""Images that are already Python objects: arrays, tensors, Pillow images and torch datasets."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch

from zqba.core.errors import InputError
from zqba.core.global_random import random_state_kept
from zqba.core.images import Label
from zqba.core.label_sets import LabelSet, single_labels
from zqba.data.collection import Images, Undecoded, Unreadable, row_entries
from zqba.data.decoding import skip_reason
from zqba.data.labels import (
    ClassValue,
    LabelList,
    class_values,
    count_positional_classes,
    listed_values,
    plain_value,
    to_label,
    to_value,
)
from zqba.data.sources import Request
from zqba.data.sources.arrays import channels_last, to_raster
from zqba.data.sources.file_names import named_entries, relative_names
from zqba.data.sources.hugging_face import open_hugging_face
from zqba.data.sources.in_memory.introspection import (
    class_names,
    image_of,
    item_files,
    listed_labels,
    source_files,
)
from zqba.data.sources.in_memory.randomness import require_repeatable
from zqba.data.sources.in_memory.wrappers import unwrap
from zqba.data.sources.protected_paths import protected_paths


class _Part(NamedTuple):
    """The items that one of a source's datasets contributes."""

    read: Callable[[int], Undecoded]  # Given a row of the dataset.
    values: Sequence[ClassValue]  # The items' labels, in this dataset's own numbering.
    names: Mapping[int, str]
    positional_classes: int | None
    paths: Sequence[Path]
    unreadable: Mapping[int, str]  # By the item's place in `values`.
    files: Sequence[str]  # The name of each item's file, if the dataset has them.


def open_in_memory(request: Request) -> Images:
    """Lists one image, a batch, an indexable set of images or (image, label) pairs, or a loader."""
    source = request.source
    if isinstance(source, np.ndarray | torch.Tensor) and source.ndim != 4:
        channels_last(np.broadcast_to(0, source.shape))  # A stack of grey images is ambiguous.
        source = [source]
    source = [source] if isinstance(source, PIL.Image.Image) else source
    with random_state_kept():  # Trying the user's samplers and transforms draws random numbers.
        datasets, rows = unwrap(source)
        given: Sequence[ClassValue] = [] if request.use_labels else [None] * len(rows)
        if request.use_labels and request.labels is not None:
            given = listed_values(request.labels, len(rows), "Label {}".format)
        keys, positions, parts = list(map(id, datasets)), defaultdict(list), {}
        for position, key in enumerate(keys):
            positions[key].append(position)
        for key, own in positions.items():
            values = [given[position] for position in own] if given else []
            parts[key] = _open_part(datasets[own[0]], [rows[position] for position in own], values)

    names, positional_classes = _shared_names(list(parts.values()))
    labels = {key: iter(_renumbered(part, names)) for key, part in parts.items()}
    in_order = [next(labels[key]) for key in keys]
    if given and len(headings := list(getattr(request.labels, "columns", ()))) > 1:
        named = {index: name for index, name in enumerate(headings) if isinstance(name, str)}
        in_order = [to_label(value, named) for value in given]
    files = {key: iter(part.files) for key, part in parts.items()}
    entries = named_entries(in_order, [next(files[key], None) for key in keys])
    readers = {key: part.read for key, part in parts.items()}
    return Images(
        name=type(source).__name__,
        entries=entries,
        read=lambda wanted: (readers[keys[position]](rows[position]) for position in wanted),
        paths=list(dict.fromkeys(path for part in parts.values() for path in part.paths)),
        unreadable={positions[k][i]: why for k in parts for i, why in parts[k].unreadable.items()},
        positional_classes=None if given else positional_classes,
    )


def _open_part(dataset: Any, rows: Sequence[int], values: Sequence[ClassValue]) -> _Part:
    """Lists some rows of a dataset, with its own labels unless others are given as `values`."""
    if (images := open_hugging_face(Request(dataset, use_labels=not values))) is not None:
        labels = [entry.label for entry in images.entries]
        names = {x.index: x.name for x in single_labels(labels) if x.name and x.index is not None}
        values = values or [to_value(labels[row]) for row in rows]
        read, count, ids = images.read, images.positional_classes, images.entries
        files = [ids[row].id for row in rows] if ids[0] != row_entries(labels[:1])[0] else []
        return _Part(lambda row: next(read([row])), values, names, count, images.paths, {}, files)
    require_repeatable(dataset, rows)
    unreadable: dict[int, str] = {}
    if not values:
        stored = listed_labels(dataset, rows) or _read_labels(dataset, rows, unreadable)
        kind = type(dataset).__name__
        values = class_values(stored, lambda i: f"The label of item {rows[i]} of this {kind}")
    names = class_names(dataset, rows, values)
    in_order = sorted(names.values())
    count = count_positional_classes(in_order) if names == dict(enumerate(in_order)) else None
    paths, own = protected_paths(source_files(dataset)), relative_names(item_files(dataset))
    files = [own[row] for row in rows] if own else []
    return _Part(partial(_read_image, dataset), values, names, count, paths, unreadable, files)


def _read_labels(dataset: Any, rows: Sequence[int], unreadable: dict[int, str]) -> list[Any]:
    """Reads each item for its label, and notes in `unreadable` those whose files are damaged."""
    labels: list[Any] = [None] * len(rows)
    for index, row in enumerate(rows):
        try:
            item = dataset[row]
        except OSError as error:
            unreadable[index] = skip_reason(error)
            continue
        if not isinstance(item, tuple | list) or len(item) < 2:  # It is a set of bare images.
            break
        labels[index] = plain_value(item[1])
    return labels


def _read_image(dataset: Any, row: int) -> Undecoded:
    try:
        image = image_of(dataset[row])
    except OSError as error:
        return Unreadable(skip_reason(error))
    if isinstance(image, Mapping):
        raise InputError("Each item must be an image or an (image, label) pair, not a dict.")
    if isinstance(image, str | os.PathLike):
        return Path(image)
    return image if isinstance(image, PIL.Image.Image) else to_raster(image)


def _shared_names(parts: Sequence[_Part]) -> tuple[Mapping[int, str], int | None]:
    """Chooses one numbering for joined datasets, and returns it with its `positional_classes`.

    A part that has every class lends its numbers to the others. Where there is none and the
    numberings clash, there are no numbers, so that no model is scored by a wrong one.
    """
    pairs = {pair for part in parts for pair in part.names.items()}
    all_names = {name for _, name in pairs}
    complete = [part for part in parts if set(part.names.values()) == all_names]
    if complete and all(part.names == complete[0].names for part in complete):
        return complete[0].names, complete[0].positional_classes
    return dict(pairs) if len(pairs) == len(all_names) == len(dict(pairs)) else {}, None


def _renumbered(part: _Part, names: Mapping[int, str]) -> list[Label | None]:
    """Gives each of a part's labels the number that its class has in `names`, or only its name."""
    numbers = {name: number for number, name in names.items()}

    def renumbered(value: Any) -> Label | None:
        if part.names == names:
            return to_label(value, names)
        if isinstance(value, LabelList):
            return LabelSet(members=tuple(filter(None, map(renumbered, value.values))))
        if (name := part.names.get(value)) is None:
            return to_label(value, names)
        return to_label(numbers[name], names) if name in numbers else Label(name)

    labels = {value: renumbered(value) for value in set(part.values)}
    return [labels[value] for value in part.values]
