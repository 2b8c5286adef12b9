"""The paper's banks: one saliency map for each image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from zqba.attacks.banks import MAP_KINDS
from zqba.attacks.banks.bank import MAX_BANK_BYTES, Bank
from zqba.attacks.banks.similarity import thumbnail
from zqba.core.batching import map_rasters
from zqba.core.errors import InputError, Skipped
from zqba.core.images import Picture, Size, resize
from zqba.core.resuming import Arrays
from zqba.core.storage.disk_array import DiskArray
from zqba.core.tensors import Inputs, Maps
from zqba.data import Stream
from zqba.models.identity import Identity
from zqba.models.surrogates.surrogate import Surrogate

Saliency = Callable[[Surrogate, Inputs], Maps]


@dataclass(frozen=True)
class SaliencyExtractor:
    """The work on a chunk: each image's map and its thumbnail."""

    surrogate: Surrogate
    kind: str
    size: Size  # Of the bank. Maps of images that the surrogate frames otherwise are resized.

    @property
    def identities(self) -> list[Identity]:
        return [self.surrogate.identity]

    def __call__(self, pictures: Sequence[Picture]) -> Arrays:
        saliency, rasters = MAP_KINDS[self.kind].load(), [picture.raster for picture in pictures]

        def of_batch(inputs: Inputs) -> list[np.ndarray | None]:
            maps = saliency(self.surrogate, inputs).contiguous().cpu()
            pairs = zip(maps.numpy(), resize(maps, self.size).numpy(), strict=True)
            return [resized if 0 < np.ptp(raw) < np.inf else None for raw, resized in pairs]

        maps = self.surrogate.map(of_batch, rasters)
        usable = np.array([values is not None for values in maps])
        thumbnails = np.array(map_rasters(thumbnail, rasters)).transpose(0, 3, 1, 2)
        return {
            "usable": usable,
            "maps": np.array(list(compress(maps, usable)), np.float32),
            "thumbnails": thumbnails[usable],
        }


def saliency_bank(stream: Stream, extractor: SaliencyExtractor, folder: Path | None) -> Bank:
    """Gathers the maps in input order. An image whose map is constant or not finite is skipped."""
    labels, digests, empty = [], [], []
    _require_room(len(stream.images), bytes_per_map=4 * 3 * math.prod(extractor.size))
    # The maps wait on disk, since a bank of photos outgrows memory long before its images do.
    with DiskArray(folder) as all_maps, DiskArray(folder) as thumbnails:
        for chunk in stream.map(extractor):
            taken = stream.journal.cached(chunk.key, chunk.compute)
            for entry, digest, usable in zip(
                chunk.entries, chunk.digests, taken["usable"], strict=True
            ):
                if usable:
                    labels.append(entry.label)
                    digests.append(digest)
                else:
                    empty.append(Skipped(entry.id, "its map is constant or not finite"))
            if len(maps := taken["maps"]):
                all_maps.extend(maps)
                thumbnails.extend(taken["thumbnails"])
        if not labels:
            raise InputError(
                f"Every map from {extractor.surrogate.name} is constant or not finite, so the bank "
                "would be empty. Check that its weights are loaded and that it normalises its "
                "input."
            )
        return Bank(
            kind=extractor.kind,
            maps=torch.from_numpy(all_maps.stacked()),
            labels=labels,
            source_digests=digests,
            provenance={"images": stream.images.name, "surrogates": [extractor.surrogate.record()]},
            skipped=stream.skipped + empty,
            thumbnails=torch.from_numpy(thumbnails.stacked()),
        )


def _require_room(count: int, bytes_per_map: int) -> None:
    if count * bytes_per_map > MAX_BANK_BYTES:
        raise InputError(
            f"{count:,} maps of this size are over a bank's limit of {MAX_BANK_BYTES >> 30} GB. "
            f"Give --limit {MAX_BANK_BYTES // bytes_per_map} or less: a few thousand maps do."
        )
