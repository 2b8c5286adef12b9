"""The paper's banks: one saliency map for each image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from zqba.attacks.banks import MAP_KINDS
from zqba.attacks.banks.bank import MAX_BANK_BYTES, Bank
from zqba.attacks.banks.similarity import THUMBNAIL, thumbnail
from zqba.attacks.banks.storage import BANK, load_bank, metadata_of
from zqba.core.batching import map_rasters
from zqba.core.errors import InputError, Skipped
from zqba.core.images import Picture, Size, resize
from zqba.core.joining import Joiner
from zqba.core.resuming import Arrays
from zqba.core.storage.disk_array import DiskArray
from zqba.core.tensors import Inputs, Maps
from zqba.data import Stream
from zqba.models.identity import Identity
from zqba.models.surrogates.surrogate import Surrogate

Saliency = Callable[[Surrogate, Inputs], Maps]


@dataclass(frozen=True)
class SaliencyExtractor:
    """The work on a chunk: each image's map and, if they are wanted, its thumbnail."""

    surrogate: Surrogate
    kind: str
    size: Size  # Of the bank. Maps of images that the surrogate frames otherwise are resized.
    with_thumbnails: bool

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
        taken = {"usable": usable, "maps": np.array(list(compress(maps, usable)), np.float32)}
        if self.with_thumbnails:
            thumbnails = np.array(map_rasters(thumbnail, rasters)).transpose(0, 3, 1, 2)
            taken["thumbnails"] = thumbnails[usable]
        return taken


def saliency_bank(stream: Stream, extractor: SaliencyExtractor) -> Bank:
    """Gathers the maps in input order. An image whose map is constant or not finite is skipped."""
    # The maps wait on disk, since a bank of photos outgrows memory long before its images do.
    with DiskArray() as maps, DiskArray() as thumbnails:

        def keep(_key: str, compute: Callable[[], Arrays]) -> Arrays:
            if (taken := compute())["usable"].any():
                maps.extend(taken["maps"])
                thumbnails.extend(taken["thumbnails"])
            return taken

        return replace(
            _take_maps(stream, extractor, keep),
            maps=torch.from_numpy(maps.stacked()),
            thumbnails=torch.from_numpy(thumbnails.stacked()),
        )


def write_saliency_bank(stream: Stream, extractor: SaliencyExtractor, path: Path) -> Bank:
    """Like `saliency_bank`, but moves the maps from the stream's journal into a file."""
    names = ["maps", "thumbnails"] if extractor.with_thumbnails else ["maps"]
    joiner = Joiner(stream.journal, names)
    outline = _take_maps(stream, extractor, joiner.add)
    header = BANK.header({name: getattr(outline, name) for name in names}, metadata_of(outline))
    BANK.publish(joiner.join(header), path)
    stored = load_bank(path)
    return replace(outline, maps=stored.maps, thumbnails=stored.thumbnails)


def _take_maps(
    stream: Stream,
    extractor: SaliencyExtractor,
    keep: Callable[[str, Callable[[], Arrays]], Arrays],
) -> Bank:
    """Hands each chunk's work to `keep`, and returns a bank whose tensors have only a shape."""
    labels, digests, empty = [], [], []
    _require_room(len(stream.images), bytes_per_map=4 * 3 * math.prod(extractor.size))
    for chunk in stream.map(extractor):
        taken = keep(chunk.key, chunk.compute)
        for entry, digest, usable in zip(
            chunk.entries, chunk.digests, taken["usable"], strict=True
        ):
            if usable:
                labels.append(entry.label)
                digests.append(digest)
            else:
                empty.append(Skipped(entry.id, "its map is constant or not finite"))
    if not labels:
        raise InputError(
            f"Every map from {extractor.surrogate.name} is constant or not finite, so the bank "
            "would be empty. Check that its weights are loaded and that it normalises its input."
        )
    return Bank(
        kind=extractor.kind,
        maps=torch.empty(len(labels), 3, *extractor.size, dtype=torch.float32, device="meta"),
        labels=labels,
        source_digests=digests,
        provenance={"images": stream.images.name, "surrogates": [extractor.surrogate.record()]},
        skipped=stream.skipped + empty,
        thumbnails=torch.empty(len(labels), 3, *THUMBNAIL, dtype=torch.uint8, device="meta"),
    )


def _require_room(count: int, bytes_per_map: int) -> None:
    if count * bytes_per_map > MAX_BANK_BYTES:
        raise InputError(
            f"{count:,} maps of this size are over a bank's limit of {MAX_BANK_BYTES >> 30} GB. "
            f"Give --limit {MAX_BANK_BYTES // bytes_per_map} or less: a few thousand maps do."
        )
