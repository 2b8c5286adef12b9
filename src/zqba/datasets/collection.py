"""A set of images whose ids and labels are known, and whose pixels are read on demand."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Self

import PIL.Image

from zqba import seeds
from zqba.errors import InputError
from zqba.images import Entry, Label
from zqba.tensors import Raster

Undecoded = Path | bytes | PIL.Image.Image | Raster


@dataclass(frozen=True)
class Images:
    name: str
    entries: Sequence[Entry]
    read: Callable[[Sequence[int]], Iterator[Undecoded]]  # Given positions in ascending order.
    paths: Sequence[Path] = ()  # Where they are on disk, which no output may overlap.

    def __len__(self) -> int:
        return len(self.entries)

    def limited(self, count: int) -> Self:
        """The first `count` images or, where they are sorted by class, the first of each class."""
        labels = [entry.label for entry in self.entries]
        if sum(1 for _ in groupby(labels)) > len(set(labels)):
            return replace(self, entries=self.entries[:count])
        return self.of_each_class(count, self.entries)

    def of_each_class(self, count: int, candidates: Iterable[Entry]) -> Self:
        """The first candidate of each class, then the second, and so on until there are `count`."""
        seen: Counter[Label | None] = Counter()

        def turn(entry: Entry) -> int:
            seen[entry.label] += 1
            return seen[entry.label]

        chosen = sorted(candidates, key=turn)[:count]
        return replace(self, entries=sorted(chosen, key=lambda entry: entry.position))

    def sample(self, count: int) -> Self:
        """Up to `count` images, drawn from the whole set and the same each time."""
        chosen = sorted(seeds.generator(0, "sample").permutation(len(self))[:count])
        return replace(self, entries=[self.entries[index] for index in chosen])

    def classes(self) -> list[Label]:
        """The distinct labels. Accuracy on some of the images would mislead: it is all or none."""
        labels = list(dict.fromkeys(entry.label for entry in self.entries if entry.label))
        unlabelled = next((entry for entry in self.entries if entry.label is None), None)
        if labels and unlabelled:
            raise InputError(
                f"{unlabelled.id} has no label, though other images in {self.name} do. Move it "
                "into a class folder or out of the set, or pass --no-labels to measure agreement."
            )
        return labels

    def labelled(self, label_of: Callable[[Entry], Label | None]) -> Self:
        return replace(self, entries=[e._replace(label=label_of(e)) for e in self.entries])

    def unlabelled(self) -> Self:
        return self.labelled(lambda _: None)


def row_id(row: int, label: Label | None) -> str:
    """An id for an image without a path. Saved under it, the image lands in its class folder."""
    return f"{row:06d}" if label is None or label.index is None else f"{label.index}/{row:06d}"
