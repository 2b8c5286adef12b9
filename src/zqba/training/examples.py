"""The images to learn from: decoded once, at one size, with a part held out for validation."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from zqba.core import seeds
from zqba.core.errors import InputError
from zqba.core.images import Label
from zqba.core.label_sets import are_multilabel, single_labels
from zqba.core.storage.disk_array import DiskArray
from zqba.core.tensors import PerImage, Pixels, Rows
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
    rasters: NDArray[np.uint8]  # (N, side, side, 3), mapped from a temporary file.
    labels: NDArray[np.int64]
    training: Rows
    validation: Rows
    preprocessing: Preprocessing
    digest: str  # Of every pixel and label.

    def batch(self, rows: Rows, device: torch.device) -> tuple[Pixels, PerImage]:
        pixels = torch.from_numpy(self.rasters[rows]).to(device).permute(0, 3, 1, 2)
        return pixels, torch.from_numpy(self.labels[rows]).to(device)


def number_classes(labels: Sequence[Label]) -> Classes:
    """Gives each class the data's own number or, without those, its place in the alphabet."""
    if are_multilabel(labels):
        raise InputError("The labels are multi-label, and training needs one class for each image.")
    if len(labels) < 2:
        raise InputError(
            "Training needs labelled images of two classes or more. Put each class in a folder."
        )
    indices: dict[Label | None, int] = {c: c.index for c in labels if c.index is not None}
    if len(indices) < len(labels):
        ordered = sorted(labels, key=str)
        return Classes({label: i for i, label in enumerate(ordered)}, list(map(str, ordered)))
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


def read_examples(stream: Stream, classes: Classes, side: int) -> Examples:
    """Decodes the images to squares of this `side`, and measures their mean and deviation."""
    framing = Preprocessing(resize=side, crop=side)
    digest, labels, digests = hashlib.sha256(), [], []
    with DiskArray() as on_disk:
        for picture in chain.from_iterable(stream):
            on_disk.extend(framing.frame(picture.raster)[None])
            labels.append(classes.outputs[picture.label])
            digests.append(picture.digest)
            digest.update(f"{picture.digest}{labels[-1]}".encode())
        rasters = on_disk.stacked()
    held_out = validation_split(labels, digests)
    train, validation = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    count = STATISTICS_PIXELS // side**2 + 1
    sample = rasters[seeds.generator(0, "statistics").permutation(train)[:count]]
    mean, std = sample.mean(axis=(0, 1, 2)) / 255, sample.std(axis=(0, 1, 2)) / 255
    preprocessing = Preprocessing(side, side, mean=mean.round(3), std=std.round(3).clip(min=0.01))
    return Examples(rasters, np.array(labels), train, validation, preprocessing, digest.hexdigest())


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
