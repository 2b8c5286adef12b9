"""Laying a learned bank's patterns over images."""

from functools import cache

import torch

from zqba.attacks.banks.bank import Bank
from zqba.attacks.banks.descriptors import best_key, image_descriptors
from zqba.budget.shaping import shaping
from zqba.core.images import Batch, Label, Size, resize, scaled_size, size_of
from zqba.core.tensors import Maps


def tiled(patterns: Maps, size: Size) -> Maps:
    """Repeats the patterns to fill `size`, with one copy in the centre."""
    periods = size_of(patterns)
    if periods == size:
        return patterns
    starts = [-((side - period) // 2) % period for side, period in zip(size, periods, strict=True)]
    copies = [(side + 2 * period) // period for side, period in zip(size, periods, strict=True)]
    return patterns.tile(copies).narrow(2, starts[0], size[0]).narrow(3, starts[1], size[1])


def shaped_patterns(bank: Bank, batch: Batch, device: torch.device | None = None) -> Maps:
    """Returns each image's pattern, shaped to it and as large beside it as when learned."""
    assert bank.scale is not None
    patterns = bank.maps[_choose(bank, batch)]
    if bank.grey_map is not None:
        patterns[batch.grey_rows] = bank.grey_map
    laid = resize(tiled(patterns.to(device), scaled_size(batch.size, bank.scale)), batch.size)
    return shaping(batch.pixels.to(device), centre_bias=bank.centre_bias) * laid


def _choose(bank: Bank, batch: Batch) -> list[int]:
    """Picks the pattern of each image's class or, failing that, the one that its looks select."""
    general = [index for index, label in enumerate(bank.labels) if label is None]

    @cache
    def of_class(label: Label | None) -> int | None:
        same = (i for i, own in enumerate(bank.labels) if own and label and own.same_class(label))
        return next(same, None)

    by_class = [of_class(picture.label) for picture in batch.pictures]
    by_looks = [0] * len(by_class)
    if bank.keys is not None and None in by_class:
        by_looks = best_key(image_descriptors(batch.pixels), bank.keys).tolist()
    choices = zip(by_class, by_looks, strict=True)
    return [general[fallback] if own is None else own for own, fallback in choices]
