"""Recognising that two networks began from the same weights, as a fine-tuned copy did."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

COMPARED_VALUES = 4096
# Unrelated layers of this size correlate at about 0.02, and fine-tuned ones at above 0.9.
LEAST_CORRELATION = 0.3
LEAST_SHARE = 0.5  # Of the layers. Libraries cut some of a network's layers up differently.


def share_weights(first: Iterable[Tensor], second: Iterable[Tensor]) -> bool:
    """Whether most large layers of the smaller network have a close relative in the other."""
    fewer, more = sorted(map(_samples_by_size, (first, second)), key=_count)
    related = sum(
        int(((samples @ more[size].T).amax(dim=1) > LEAST_CORRELATION).sum())
        for size, samples in fewer.items()
        if size in more
    )
    return related > LEAST_SHARE * _count(fewer)


def _samples_by_size(weights: Iterable[Tensor]) -> dict[int, Tensor]:
    """Some values of each large layer, centred and of unit length."""
    samples = defaultdict(list)
    for weight in weights:
        # Filters on a single channel are blobs and edges in any network, related or not.
        if weight.numel() >= COMPARED_VALUES and weight.ndim > 1 and min(weight.shape[:2]) > 3:
            positions = torch.linspace(0, weight.numel() - 1, COMPARED_VALUES, dtype=torch.float64)
            values = weight.detach().cpu().flatten()[positions.long()].float()
            samples[weight.numel()].append(values - values.mean())
    return {size: F.normalize(torch.stack(rows)) for size, rows in samples.items()}


def _count(samples: dict[int, Tensor]) -> int:
    return sum(map(len, samples.values()))
