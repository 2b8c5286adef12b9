"""The few hundred of the user's images that surrogates are fitted to."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from zqba.core.images import Entry, Label
from zqba.core.tensors import Features, PerImage
from zqba.data import Images, Stream
from zqba.models.surrogates.objectives import features_and_classes
from zqba.models.surrogates.surrogate import Surrogate

PHOTOS, THUMBNAILS = 320, 2000  # A head gains little from more. A network from scratch needs more.
LEAST_PER_CLASS, MOST_IMAGES = 5, 2000


@dataclass(frozen=True)
class FitSample:
    """Distinct, readable images, and what each surrogate makes of them."""

    listed: Images  # The whole set, which they were drawn from.
    entries: Mapping[str, Entry]  # By digest, in an order that the listing has no say in.
    seen: Mapping[Surrogate, Mapping[str, tuple[Features, PerImage]]]

    @property
    def labels(self) -> list[Label | None]:
        return [entry.label for entry in self.entries.values()]

    @property
    def digest(self) -> str:
        """Of every pixel and label."""
        described = ascii([(digest, entry.label) for digest, entry in self.entries.items()])
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    def features(self, surrogate: Surrogate) -> Features:
        return torch.stack([self.seen[surrogate][digest][0] for digest in self.entries])

    def predictions(self, surrogate: Surrogate) -> PerImage:
        return torch.stack([self.seen[surrogate][digest][1] for digest in self.entries])

    def in_classes(self, classes: PerImage) -> Images:
        """These images, labelled with those class numbers."""
        pairs = zip(self.entries.values(), classes.tolist(), strict=True)
        entries = (entry._replace(label=Label(index=number)) for entry, number in pairs)
        return replace(self.listed, entries=sorted(entries, key=lambda entry: entry.position))


def read_sample(
    images: Images, surrogates: Sequence[Surrogate], *, thumbnails: bool, progress: bool
) -> FitSample:
    chosen = _balanced_sample(images, THUMBNAILS if thumbnails else PHOTOS)
    entries: dict[str, Entry] = {}
    seen: dict[Surrogate, dict[str, tuple[Features, PerImage]]] = {s: {} for s in surrogates}
    for chunk in Stream(chosen, "Fitting surrogates", progress=progress).map(list):
        # A second copy of an image would give its answer away when the first is held out.
        entries |= zip(chunk.digests, chunk.entries, strict=True)
        for surrogate in surrogates:
            seen[surrogate] |= features_and_classes(surrogate, chunk.outcome())
    return FitSample(images, dict(sorted(entries.items())), seen)


def _balanced_sample(images: Images, count: int) -> Images:
    """One image of each class in turn, drawn by the hash of its id, until there are enough."""
    entries = [entry for entry in images.entries if entry.label] or images.entries
    shuffled = sorted(entries, key=lambda entry: hashlib.sha256(ascii(entry.id).encode()).digest())
    wanted = max(count, LEAST_PER_CLASS * len({entry.label for entry in entries}))
    return images.of_each_class(min(wanted, MOST_IMAGES), shuffled)
