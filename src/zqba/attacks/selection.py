"""Which of a bank's maps an image gets."""

from collections.abc import Iterator

import numpy as np

from zqba import seeds
from zqba.banks.bank import Bank
from zqba.errors import InputError
from zqba.images import Picture


def random_other_map(bank: Bank, picture: Picture, seed: int) -> int:
    """The index of a map of another class and, labels or not, never the picture's own map."""
    for index in _draws(len(bank), seeds.generator(seed, "map", picture.id)):
        label = bank.labels[index]
        same_class = label and picture.label and label.same_class(picture.label)
        if not same_class and bank.source_digests[index] != picture.digest:
            return index
    raise InputError(
        f"The bank has no map for {picture.id}: all come from that image or its class. "
        "Make the bank from more images, of at least two classes, or pass --no-labels."
    )


def _draws(count: int, random: np.random.Generator) -> Iterator[int]:
    """A few draws nearly always do. The permutation is there so that the search ends."""
    yield from random.integers(count, size=16).tolist()
    yield from random.permutation(count).tolist()
