"""The paper's banks: one saliency map for each image."""

from collections.abc import Callable, Mapping

import numpy as np
import torch

from zqba.banks.bank import MAX_BANK_BYTES, Bank
from zqba.datasets import Stream
from zqba.errors import InputError, Skipped
from zqba.images import resize, stack
from zqba.journal import Arrays, kept
from zqba.models.devices import CPU
from zqba.models.rewrites import Rewrite
from zqba.models.surrogate import Surrogate
from zqba.similarity import thumbnails
from zqba.spool import Spool
from zqba.tensors import Inputs, Maps

Saliency = Callable[[Surrogate, Inputs], Maps]


def gradient_maps(
    surrogate: Surrogate, inputs: Inputs, rewrites: Mapping[str, Rewrite] | None = None
) -> Maps:
    """The gradient of each image's top logit with respect to its pixels."""
    inputs = inputs.detach().requires_grad_()
    top_logits = surrogate.logits(inputs, rewrites).max(dim=1).values
    return surrogate.gradient(top_logits, inputs)


def saliency_bank(stream: Stream, surrogate: Surrogate, kind: str, saliency: Saliency) -> Bank:
    """Maps in input order, all at the first one's size. Those that carry nothing are skipped."""

    def as_arrays(inputs: Inputs) -> np.ndarray:
        def compute() -> Arrays:
            return {"maps": saliency(surrogate, inputs).contiguous().cpu().numpy()}

        return kept("maps", compute)["maps"]

    labels, digests, empty = [], [], []
    size = None
    # The maps wait on disk, since a bank of photos outgrows memory long before its images do.
    with Spool() as spool, Spool() as sources:
        for pictures in stream:
            maps = surrogate.map(as_arrays, [picture.raster for picture in pictures])
            for picture, values in zip(pictures, maps, strict=True):
                if not 0 < values.max() - values.min() < np.inf:
                    empty.append(Skipped(picture.id, "its map is constant or not finite"))
                    continue
                if size is None:
                    size = values.shape[1:]
                    _require_room(len(stream.images), values.nbytes)
                if values.shape[1:] != size:
                    values = resize(torch.from_numpy(values)[None], size)[0].numpy()
                spool.append(values)
                sources.append(thumbnails(stack([picture.raster], CPU))[0].numpy())
                labels.append(picture.label)
                digests.append(picture.digest)
        if size is None:
            raise InputError(
                f"Every map from {surrogate.name} is constant or not finite, so the bank would be "
                "empty. Check that its weights are loaded and that it normalises its input."
            )
        return Bank(
            kind=kind,
            maps=torch.from_numpy(spool.stacked()),
            labels=labels,
            source_digests=digests,
            provenance={"images": stream.images.name, "surrogates": [surrogate.record()]},
            skipped=stream.skipped + empty,
            thumbnails=torch.from_numpy(sources.stacked()),
        )


def _require_room(count: int, bytes_per_map: int) -> None:
    if count * bytes_per_map > MAX_BANK_BYTES:
        raise InputError(
            f"{count:,} maps of this size are over a bank's limit of {MAX_BANK_BYTES >> 30} GB. "
            f"Give --limit {MAX_BANK_BYTES // bytes_per_map} or less: a few thousand maps do."
        )
