"""The images to learn from: decoded once, at one size, with a part held out for validation."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from zqba.core import seeds
from zqba.core.errors import InputError
from zqba.core.images import Label
from zqba.core.storage.disk_array import DiskArray
from zqba.core.tensors import PerImage, Pixels, Rows
from zqba.data import Stream
from zqba.models.preprocessing import Preprocessing

VALIDATION_SHARE, MOST_VALIDATION_IMAGES = 0.1, 2000
STATISTICS_PIXELS = 2**22
MAX_CLASSES = 100_000


class Classes(NamedTuple):
    outputs: dict[Label, int]
    names: list[str] | None

    @property
    def output_count(self) -> int:
        return max(self.outputs.values()) + 1


@dataclass(frozen=True)
class Examples:
    rasters: NDArray[np.uint8]  # (N, side, side, 3), mapped from a temporary file.
    targets: NDArray[np.int64]
    training: Rows
    validation: Rows
    preprocessing: Preprocessing
    digest: str  # Of every pixel and target.

    def batch(self, rows: Rows, device: torch.device) -> tuple[Pixels, PerImage]:
        pixels = torch.from_numpy(self.rasters[rows]).to(device).permute(0, 3, 1, 2)
        return pixels, torch.from_numpy(self.targets[rows]).to(device)


def number_classes(labels: Sequence[Label]) -> Classes:
    """The data's own numbers where it has them, and otherwise alphabetical order."""
    if len(labels) < 2:
        raise InputError(
            "Training needs labelled images of two classes or more. Put each class in a folder."
        )
    indices = {label: label.index for label in labels if label.index is not None}
    if len(indices) < len(labels):
        ordered = sorted(labels, key=str)
        return Classes({label: i for i, label in enumerate(ordered)}, list(map(str, ordered)))
    if not 0 <= min(indices.values()) <= max(indices.values()) < MAX_CLASSES:
        raise InputError(f"Class numbers must be from 0 to {MAX_CLASSES - 1:,}. Renumber them.")
    names = {index: label.name for label, index in indices.items() if label.name}
    listed = [names.get(index, str(index)) for index in range(max(indices.values()) + 1)]
    return Classes(indices, listed if names else None)


def read_examples(stream: Stream, classes: Classes, side: int) -> Examples:
    framing = Preprocessing(resize=side, crop=side)
    digest, targets, keys = hashlib.sha256(), [], []
    with DiskArray() as spool:
        for pictures in stream:
            for picture in pictures:
                assert picture.label is not None
                spool.extend(framing.frame(picture.raster)[None])
                targets.append(classes.outputs[picture.label])
                keys.append(picture.digest)
                digest.update(f"{picture.digest}{targets[-1]}".encode())
        rasters = spool.stacked()
    held_out = validation_split(targets, keys)
    training = np.flatnonzero(~held_out)
    sample = rasters[seeds.generator(0, "statistics").permutation(training)[: _sample_count(side)]]
    mean, std = sample.mean(axis=(0, 1, 2)) / 255, sample.std(axis=(0, 1, 2)) / 255
    preprocessing = Preprocessing(side, side, mean=mean.round(3), std=std.round(3).clip(min=0.01))
    return Examples(
        rasters,
        np.array(targets),
        training,
        np.flatnonzero(held_out),
        preprocessing,
        digest.hexdigest(),
    )


def _sample_count(side: int) -> int:
    return STATISTICS_PIXELS // side**2 + 1


def validation_split(targets: Sequence[int], keys: Sequence[str]) -> NDArray[np.bool_]:
    """An equal share of each class. Chosen by content, so copies of an image stay together."""
    share = min(VALIDATION_SHARE, MOST_VALIDATION_IMAGES / len(targets))
    keys_by_class: dict[int, set[str]] = {}
    for target, key in zip(targets, keys, strict=True):
        keys_by_class.setdefault(target, set()).add(key)
    chosen = {
        key
        for own in keys_by_class.values()
        for key in sorted(own)[: min(max(round(share * len(own)), 1), len(own) - 1)]
    }
    if not chosen:
        raise InputError(
            "No class has two different images, so none can be kept for validation. Add images."
        )
    return np.array([key in chosen for key in keys])
