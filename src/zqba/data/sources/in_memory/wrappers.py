"""Seeing through `DataLoader`, `Subset` and `ConcatDataset` to the datasets inside."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Any

from torch.utils import data

from zqba.core.errors import InputError

# These draw from the whole dataset, whatever part of it one epoch or one process sees.
WHOLE_SAMPLERS = (
    data.SequentialSampler,
    data.RandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
)
MAX_EPOCHS = 20  # How far a sampler that never ends is followed.


def unwrap(source: Any) -> tuple[Sequence[Any], Sequence[int]]:
    """Finds the innermost dataset of each item, and the item's row in that dataset."""
    if isinstance(source, data.DataLoader) or indexes_as(source, data.Subset):
        datasets, rows = unwrap(source.dataset)
        is_loader = isinstance(source, data.DataLoader)
        chosen = _sampled(source) if is_loader else list(map(int, source.indices))
        return [datasets[index] for index in chosen], [rows[index] for index in chosen]
    if indexes_as(source, data.ConcatDataset):
        datasets, rows_of_each = zip(*map(unwrap, source.datasets), strict=True)
        return list(chain(*datasets)), list(chain(*rows_of_each))
    is_indexable = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if not is_indexable or isinstance(source, Mapping | data.IterableDataset):
        raise InputError(
            f"Cannot take images from a {type(source).__name__}. Give a path, an array, a tensor, "
            "a list of images, an indexable dataset or a DataLoader of one."
        )
    return [source] * len(source), range(len(source))


def indexes_as(dataset: object, kind: Any) -> bool:
    """Whether a dataset gives its items as this class does. A subclass may change them."""
    return isinstance(dataset, kind) and type(dataset).__getitem__ is kind.__getitem__


def _sampled(loader: Any) -> Sequence[int]:
    """Lists the indices that a loader draws from, in ascending order."""
    batches = loader.batch_sampler
    sampler = batches.sampler if type(batches) is data.BatchSampler else loader.sampler
    has_own_batches = batches is not None and type(batches) is not data.BatchSampler
    if not has_own_batches and type(sampler) in WHOLE_SAMPLERS:
        return range(len(loader.dataset))
    if not has_own_batches and type(sampler) is data.SubsetRandomSampler:
        return sorted(set(map(int, sampler.indices)))  # Drawing would advance its own generator.

    def epoch() -> list[int]:
        drawn = chain.from_iterable(batches) if has_own_batches else sampler
        return sorted(set(map(int, islice(drawn, MAX_EPOCHS * len(loader.dataset)))))

    if (first := epoch()) != epoch():
        raise InputError(
            "This DataLoader's sampler draws other images in each epoch. Give its .dataset, or a "
            "Subset of it."
        )
    return first
