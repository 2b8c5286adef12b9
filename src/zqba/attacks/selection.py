"""Which of a bank's maps an image gets: one of another class, and never the image's own."""

from collections.abc import Iterator

import numpy as np
import torch

from zqba.attacks.banks.bank import Bank
from zqba.attacks.banks.similarity import SIMILARITIES, thumbnail
from zqba.attacks.config import AttackConfig
from zqba.core import seeds
from zqba.core.errors import InputError
from zqba.core.images import Batch, Picture, stack

SOURCES_PER_COMPARISON = 2048


def select_maps(batch: Batch, config: AttackConfig) -> list[int]:
    bank = config.bank
    assert bank is not None
    if config.select == "random":
        return [random_other_map(bank, picture, config.seed) for picture in batch.pictures]
    if bank.thumbnails is None:
        raise InputError(
            "This bank has no thumbnails of its images to compare with. Make it again with "
            "`zqba bank --thumbnails` (thumbnails=True in Python), or use --select random."
        )
    end, _, metric = config.select.split("-")
    images = stack(thumbnail(picture.raster) for picture in batch.pictures)
    sources = bank.thumbnails.split(SOURCES_PER_COMPARISON)
    alike = torch.cat([SIMILARITIES[metric](images, few) for few in sources], dim=1)
    merits = (alike if end == "most" else -alike).numpy()
    return [
        _best_other_map(bank, picture, row)
        for picture, row in zip(batch.pictures, merits, strict=True)
    ]


def random_other_map(bank: Bank, picture: Picture, seed: int) -> int:
    return _first_other(bank, picture, _draws(len(bank), seeds.generator(seed, "map", picture.id)))


def _best_other_map(bank: Bank, picture: Picture, merits: np.ndarray) -> int:
    def ranking() -> Iterator[int]:
        yield int(merits.argmax())
        yield from np.argsort(-merits, kind="stable").tolist()

    return _first_other(bank, picture, ranking())


def _first_other(bank: Bank, picture: Picture, candidates: Iterator[int]) -> int:
    for index in candidates:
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
