"""Seeing through `DataLoader`, `Subset` and `ConcatDataset` to the datasets inside."""

from collections.abc import Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils import data

from zqba.core.errors import InputError
from zqba.data.randomness import random_state_kept

# These draw from the whole dataset, whatever part of it one epoch or one process sees.
WHOLE_SAMPLERS = (
    data.SequentialSampler,
    data.RandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
)
MAX_EPOCHS = 20  # How far a sampler that never ends is followed.


class Unwrapped(NamedTuple):
    """Item `i` of a source is item `rows[i]` of `datasets[owners[i]]`."""

    datasets: list[Any]
    owners: NDArray[np.intp]
    rows: NDArray[np.intp]

    def take(self, indices: Any) -> "Unwrapped":
        chosen = np.fromiter(map(int, indices), np.intp)
        return Unwrapped(self.datasets, self.owners[chosen], self.rows[chosen])


def unwrap(source: Any) -> Unwrapped:
    """Finds the dataset and the row of each item. A loader's items are in its dataset's order."""
    if isinstance(source, data.DataLoader):
        inner = unwrap(source.dataset)
        indices = _sampled(source, len(inner.rows))
        return inner if indices is None else inner.take(indices)
    if indexes_as(source, data.Subset):
        return unwrap(source.dataset).take(source.indices)
    if indexes_as(source, data.ConcatDataset):
        datasets: list[Any] = []
        owners, rows = [], []
        for part in map(unwrap, source.datasets):
            owners.append(part.owners + len(datasets))
            rows.append(part.rows)
            datasets += part.datasets
        return Unwrapped(datasets, np.concatenate(owners), np.concatenate(rows))
    is_indexable = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if not is_indexable or isinstance(source, Mapping | data.IterableDataset):
        raise InputError(
            f"Cannot take images from a {type(source).__name__}. Give a path, an array, a tensor, "
            "a list of images, an indexable dataset or a DataLoader of one."
        )
    return Unwrapped([source], np.zeros(len(source), np.intp), np.arange(len(source)))


def indexes_as(dataset: object, kind: Any) -> bool:
    """Whether a dataset gives its items as this class does. A subclass may change them."""
    return isinstance(dataset, kind) and type(dataset).__getitem__ is kind.__getitem__


def _sampled(loader: data.DataLoader[Any], count: int) -> list[int] | None:
    """The indices that a loader draws from, in ascending order, or None for all of them."""
    batches = loader.batch_sampler
    sampler = batches.sampler if type(batches) is data.BatchSampler else loader.sampler
    has_own_batches = batches is not None and type(batches) is not data.BatchSampler
    if not has_own_batches and type(sampler) in WHOLE_SAMPLERS:
        return None
    if not has_own_batches and type(sampler) is data.SubsetRandomSampler:
        return sorted(set(map(int, sampler.indices)))

    def epoch() -> list[int]:
        drawn = chain.from_iterable(batches or ()) if has_own_batches else sampler
        return sorted(set(map(int, islice(drawn, MAX_EPOCHS * count))))

    with random_state_kept():
        first, second = epoch(), epoch()
    if first != second:
        raise InputError(
            "This DataLoader's sampler draws other images in each epoch. Give its .dataset, or a "
            "Subset of it."
        )
    return first
