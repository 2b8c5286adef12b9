"""Which of a bank's maps an image gets: one of another class, and never the image's own."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch

from zqba.attacks.banks.bank import Bank
from zqba.attacks.banks.similarity import SIMILARITIES, thumbnail
from zqba.attacks.config import AttackConfig
from zqba.budget.ssim import inner_ssim
from zqba.core import seeds
from zqba.core.errors import InputError
from zqba.core.images import Batch, Picture, stack
from zqba.core.tensors import Pixels

SOURCES_PER_COMPARISON = 2048
LEADERS = 256  # The maps that are ranked first.
SHORTLIST = 24  # The fewest estimates that are checked for an image.
MARGIN = 4  # A map is ruled out if its estimate is so many typical errors short of the best.


def select_maps(batch: Batch, config: AttackConfig) -> list[int]:
    bank = config.bank
    assert bank is not None
    if config.select == "random":
        return [random_other_map(bank, picture, config.seed) for picture in batch.pictures]
    if (thumbnails := bank.thumbnails) is None:
        raise InputError(
            "This bank has no thumbnails of its images to compare with. Make it again with "
            "`zqba bank --thumbnails` (thumbnails=True in Python), or use --select random."
        )
    end, _, metric = config.select.split("-")
    images = stack(thumbnail(picture.raster) for picture in batch.pictures)
    sources, sign = thumbnails.split(SOURCES_PER_COMPARISON), 1 if end == "most" else -1
    merits = sign * torch.cat([SIMILARITIES[metric](images, few) for few in sources], dim=1).numpy()
    rows = zip(batch.pictures, images, merits, strict=True)
    if metric == "ssim":
        return [_best_by_ssim(bank, picture, image, row, sign) for picture, image, row in rows]
    return [next(_others(bank, picture, _ranking(row))) for picture, _, row in rows]


def random_other_map(bank: Bank, picture: Picture, seed: int) -> int:
    return next(_others(bank, picture, _draws(len(bank), seeds.generator(seed, "map", picture.id))))


def _ranking(merits: np.ndarray) -> Iterator[int]:
    """Yields the maps, best first. The leaders usually do, which saves sorting the rest."""
    cut = max(len(merits) - LEADERS, 0)
    is_leader = merits >= np.partition(merits, cut)[cut]
    for maps in map(np.flatnonzero, (is_leader, ~is_leader)):
        yield from maps[np.argsort(-merits[maps], kind="stable")].tolist()


def _best_by_ssim(
    bank: Bank, picture: Picture, image: Pixels, estimates: np.ndarray, sign: int
) -> int:
    """Measures the maps, best estimate first, until the rest are out of reach.

    The errors seen so far set that reach, so the poorer the estimates, the more are measured.
    """
    assert bank.thumbnails is not None
    candidates = _others(bank, picture, _ranking(estimates))
    maps, merits = np.empty(0, np.int64), np.empty(0)
    while len(more := np.fromiter(islice(candidates, SHORTLIST + len(maps) // 4), np.int64)):
        sources = bank.thumbnails.index_select(0, torch.from_numpy(more))
        measured = sign * inner_ssim(image.expand_as(sources), sources)
        maps, merits = np.append(maps, more), np.append(merits, measured)
        typical_error = np.sqrt(np.square(merits - estimates[maps]).mean())
        if estimates[maps[-1]] + MARGIN * typical_error < merits.max():
            break
    return int(maps[merits == merits.max()].min())


def _others(bank: Bank, picture: Picture, candidates: Iterable[int]) -> Iterator[int]:
    """Yields the candidates that the picture may have, and refuses it if there is none."""
    found = False
    for index in candidates:
        label = bank.labels[index]
        same_class = label and picture.label and label.same_class(picture.label)
        if not same_class and bank.source_digests[index] != picture.digest:
            found = True
            yield index
    if not found:
        raise InputError(
            f"The bank has no map for {picture.id}: all come from that image or its class. "
            "Make the bank from more images, of at least two classes, or pass --no-labels."
        )


def _draws(count: int, random: np.random.Generator) -> Iterator[int]:
    """A few draws nearly always do. The permutation is there so that the search ends."""
    yield from random.integers(count, size=16).tolist()
    yield from random.permutation(count).tolist()
