"""Noticing a dataset that augments its images at random, by reading them twice."""

import os
import pickle
import random
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils.data import TensorDataset

from zqba.core import seeds
from zqba.core.errors import InputError
from zqba.data.labels import plain_value
from zqba.data.sources.arrays import to_array
from zqba.data.sources.in_memory.introspection import is_stock_folder
from zqba.data.sources.in_memory.wrappers import indexes_as

# A flip with p=0.5 gives the same image twice in half of the trials, so it takes several. A dataset
# that draws from the global generators gets many more, which find a transform with p=0.05 too.
TRIALS, TRIALS_IF_IT_DRAWS = 16, 128


def require_repeatable(dataset: Any, rows: Sequence[int]) -> None:
    """Refuses a dataset that gives another image or label when an item is read again."""
    if not _may_transform(dataset):
        return
    before = _random_state()
    chosen = seeds.generator(0, "repeatable").integers(len(rows), size=TRIALS_IF_IT_DRAWS)
    for trial, row in enumerate(rows[index] for index in chosen):
        if trial == TRIALS and _random_state() == before:
            return
        with suppress(OSError):  # A damaged file is reported when the job reaches it.
            if _contents(dataset[row]) != _contents(dataset[row]):
                raise InputError(
                    f"Item {row} of this {type(dataset).__name__} differs each time it is read, so "
                    "it has a random transform, which would be measured along with the attack. "
                    "Give the dataset its evaluation transform, without Random* steps, or no "
                    "transform."
                )


def _may_transform(dataset: Any) -> bool:
    if type(dataset) in (list, tuple) or isinstance(dataset, np.ndarray | torch.Tensor):
        return False
    if is_stock_folder(dataset):
        has_own_loader = not getattr(dataset.loader, "__module__", "").startswith("torchvision.")
        return has_own_loader or (dataset.transform, dataset.target_transform) != (None, None)
    return not indexes_as(dataset, TensorDataset)


def _random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def _contents(item: Any) -> tuple[object, str]:
    """Copies an item's pixels and label into a form that `==` can compare."""
    image, *rest = item if isinstance(item, tuple | list) else [item]
    label = plain_value(rest[0]) if rest else None
    text = repr(label) if isinstance(label, int | float | str | list) else ""
    if isinstance(image, str | os.PathLike):
        return image, text
    pixels = to_array(image)  # An array of objects is no image, and reading it will say so.
    return None if pixels.dtype == object else (pixels.shape, pixels.tobytes()), text
