"""The images to learn from: decoded once, at one size, with a part held out for validation."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from zqba.core import seeds
from zqba.core.errors import InputError
from zqba.core.images import Entry, Label, Size
from zqba.core.label_sets import are_multilabel, single_labels
from zqba.core.storage.disk_array import DiskArray
from zqba.core.tensors import PerImage, Pixels, Raster, Rows
from zqba.data import Stream
from zqba.models.preprocessing import Preprocessing

VALIDATION_SHARE, MOST_VALIDATION_IMAGES = 0.1, 2000
STATISTICS_PIXELS = 2**22
MAX_CLASSES = 100_000


class Classes(NamedTuple):
    """The output that stands for each label, and each output's name if the data has names."""

    outputs: Mapping[Label | None, int]
    names: list[str] | None

    @property
    def output_count(self) -> int:
        return max(self.outputs.values()) + 1


@dataclass(frozen=True)
class Examples:
    rasters: NDArray[np.uint8]  # (N, H, W, 3), mapped from a temporary file.
    labels: NDArray[np.int64] | NDArray[np.bool_]  # A class, or a yes or no for each label.
    training: Rows
    validation: Rows
    entries: Sequence[Entry]
    digests: Sequence[str]  # Of each image, before it was resized.

    @property
    def size(self) -> Size:
        return self.rasters.shape[1], self.rasters.shape[2]

    @property
    def digest(self) -> str:
        """A hash of every pixel and label."""
        pairs = zip(self.digests, self.labels.tolist(), strict=True)
        return hashlib.sha256("".join(f"{d}{label}" for d, label in pairs).encode()).hexdigest()

    def batch(self, rows: Rows, device: torch.device) -> tuple[Pixels, PerImage]:
        pixels = torch.from_numpy(self.rasters[rows]).to(device).permute(0, 3, 1, 2)
        return pixels, torch.from_numpy(self.labels[rows]).to(device)

    def standardised(self, framing: Preprocessing) -> Preprocessing:
        """Gives `framing` the mean and the deviation of the training images."""
        count = STATISTICS_PIXELS // math.prod(self.size) + 1
        sample = self.rasters[seeds.generator(0, "statistics").permutation(self.training)[:count]]
        mean, std = sample.mean(axis=(0, 1, 2)) / 255, sample.std(axis=(0, 1, 2)) / 255
        return replace(framing, mean=mean.round(3), std=std.round(3).clip(min=0.01))


def number_classes(labels: Sequence[Label]) -> Classes:
    """Gives each class the data's own number or, without those, its place in the alphabet."""
    if are_multilabel(labels):
        raise InputError("The labels are multi-label, and training needs one class for each image.")
    if len(labels) < 2:
        raise InputError(
            "Training needs labelled images of two classes or more. Put each class in a folder."
        )
    if any(label.index is None for label in labels):
        numbered = labels_by_number(labels)
        return Classes({c: i for i, c in numbered.items()}, list(map(str, numbered.values())))
    indices: dict[Label | None, int] = {label: label.index or 0 for label in labels}
    if not 0 <= min(indices.values()) <= max(indices.values()) < MAX_CLASSES:
        raise InputError(f"Class numbers must be from 0 to {MAX_CLASSES - 1:,}. Renumber them.")
    names = {label.index: label.name for label in labels if label.name}
    listed = [names.get(index, str(index)) for index in range(max(indices.values()) + 1)]
    return Classes(indices, listed if names else None)


def labels_by_number(labels: Sequence[Label]) -> dict[int, Label]:
    """Gives each class the data's own number or, without those, its place in the alphabet."""
    classes = single_labels(labels)
    if any(label.index is None for label in classes):
        return dict(enumerate(sorted(classes, key=str)))
    return {label.index or 0: label for label in classes}


def read_examples(
    stream: Stream, answer: Callable[[Label | None], Any], frame: Callable[[Raster], Raster]
) -> Examples:
    """Decodes the images. `frame` gives them all one size, and `answer` numbers a label."""
    entries, digests = list[Entry](), list[str]()
    with DiskArray() as on_disk:
        for chunk in stream.map(list):
            on_disk.extend(np.stack([frame(picture.raster) for picture in chunk.compute()]))
            entries += chunk.entries
            digests += chunk.digests
        rasters = on_disk.stacked()
    labels = np.array([answer(entry.label) for entry in entries])
    # Many sets of labels occur only once, so multi-label images are split as one class.
    held_out = validation_split(labels.tolist() if labels.ndim == 1 else [0] * len(labels), digests)
    training, validation = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    return Examples(rasters, labels, training, validation, entries, digests)


def validation_split(labels: Sequence[int], digests: Sequence[str]) -> NDArray[np.bool_]:
    """Marks an equal share of each class as held out. Copies of an image stay on one side."""
    share = min(VALIDATION_SHARE, MOST_VALIDATION_IMAGES / len(labels))
    by_class: dict[int, set[str]] = {}
    for label, digest in zip(labels, digests, strict=True):
        by_class.setdefault(label, set()).add(digest)
    chosen: set[str] = set()
    for own in by_class.values():
        chosen.update(sorted(own)[: min(max(round(share * len(own)), 1), len(own) - 1)])
    if not chosen:
        raise InputError(
            "No class has two different images, so none can be kept for validation. Add images."
        )
    return np.array([digest in chosen for digest in digests])
