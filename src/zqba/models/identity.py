"""Recognising one network in two guises, which makes an attack on it white-box."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.parameter import is_lazy

from zqba.core.defaults import RESPONSE_TOLERANCE
from zqba.core.errors import InputError
from zqba.core.images import resize, size_of
from zqba.core.tensors import Inputs, Logits

RESPONSE_LENGTH = 16


@dataclass(frozen=True)
class Identity:
    fingerprint: str | None  # Of the weights, where they can be seen.
    response: Sequence[float] | None  # To a fixed picture. It survives an export.
    digest: str | None = None  # Of all that can be seen of the model. Older records lack it.

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Identity":
        return cls(record["fingerprint"], record.get("response"), record.get("digest"))

    def matches(self, other: "Identity") -> bool:
        """By either sign, so an export or a copy with new batch-norm statistics counts."""
        same_weights = bool(self.fingerprint) and self.fingerprint == other.fingerprint
        return same_weights or self._responds_like(other)

    def is_copy_of(self, other: "Identity") -> bool:
        """By every sign that there is."""
        responds_alike = self.response == other.response or self._responds_like(other)
        same_digest = self.digest == other.digest or None in (self.digest, other.digest)
        return same_digest and self.fingerprint == other.fingerprint and responds_alike

    def _responds_like(self, other: "Identity") -> bool:
        if not self.response or not other.response or len(self.response) != len(other.response):
            return False
        gap = np.abs(np.subtract(self.response, other.response)).max()
        return bool(gap < RESPONSE_TOLERANCE * np.ptp(self.response))


def fingerprint(weights: Iterable[Tensor]) -> str | None:
    """Identifies the weights, however the network that holds them is wrapped or named."""
    digests = sorted(
        hashlib.sha256(weight.detach().float().contiguous().cpu().numpy().data).digest()
        for weight in weights
        if not is_lazy(weight) and weight.squeeze().ndim > 1
    )
    return hashlib.sha256(b"".join(digests)).hexdigest() if digests else None


@torch.no_grad()
def probe(logits: Callable[[Inputs], Logits], like: Inputs) -> Logits | None:
    """The logits for two fixed, blotchy pictures, or None if the model rejects them."""
    blotches = (torch.arange(2 * 3 * 8 * 8.0) ** 2 % 97 / 96).view(2, 3, 8, 8)
    pictures = resize(blotches, size_of(like)).clamp(0, 1).to(like.device)
    with suppress(InputError):
        return torch.cat([logits(picture[None]) for picture in pictures])
    return None


def response(probed: Logits | None) -> list[float] | None:
    """The first few of those logits, less their mean, which softmax loses."""
    if probed is None:
        return None
    found = probed[:, :RESPONSE_LENGTH].contiguous()
    centred = (found - found.mean(dim=1, keepdim=True)).flatten()
    return centred.tolist() if centred.isfinite().all() else None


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
