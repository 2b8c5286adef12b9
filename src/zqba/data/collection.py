"""A set of images whose ids and labels are known, and whose pixels are read on demand."""

import hashlib
import heapq
import itertools
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Self

import PIL.Image

from zqba.core import seeds
from zqba.core.errors import InputError, SetupWarning
from zqba.core.images import Entry, Label
from zqba.core.tensors import Raster

SURELY_SEEN = 8  # A class of which a shuffled sample should have so many is hardly ever missing.


class Unreadable(Exception):
    """Why one image is skipped. A decoder raises it, or a source yields it for the image."""


Undecoded = Path | bytes | PIL.Image.Image | Raster | Unreadable


@dataclass(frozen=True)
class Images:
    """The listing of a set of images, and the means to read them.

    Attributes:
        name: What messages and reports call the set.
        entries: The images, in the order of their positions.
        read: Yields the images at the given positions, which are in ascending order.
        paths: The files and folders that the pixels come from. No output may overlap them.
        unreadable: The reason, by position, for each entry that listing already showed to be
            unusable, such as a broken link. These entries have no label, and a job skips them.
        absences: Sentences about images that may be missing, though none can be named as skipped.
        positional_classes: The number of classes, if the source numbered them by their order, as
            `ImageFolder` does. The numbers then fit only a model with exactly these classes.
        bits: How many bits the data has in 16-bit files that do not declare it.
        check_depth: Raises if the whole source's 16-bit files seem to hold fewer bits.
    """

    name: str
    entries: Sequence[Entry]
    read: Callable[[Sequence[int]], Iterator[Undecoded]]
    paths: Sequence[Path] = ()
    unreadable: Mapping[int, str] = field(default_factory=dict)
    absences: Sequence[str] = ()
    positional_classes: int | None = None
    bits: int | None = None
    check_depth: Callable[[], None] = lambda: None

    def __len__(self) -> int:
        return len(self.entries)

    def with_absence(self, sentence: str) -> Self:
        """Warns that images may be missing, and remembers it for the gate."""
        warnings.warn(sentence, SetupWarning, stacklevel=2)
        return replace(self, absences=(*self.absences, sentence))

    def usable_entries(self) -> Sequence[Entry]:
        """Returns the entries that are not already known to be unreadable."""
        if not self.unreadable:
            return self.entries
        return [entry for entry in self.entries if entry.position not in self.unreadable]

    def limited(self, count: int) -> Self:
        """Keeps the first `count` images or, if they are sorted by class, the first of each class.

        Unreadable entries stay, so that a limit does not hide that a whole class is missing.
        """
        usable = self.usable_entries()
        labels = [entry.label for entry in usable]
        is_sorted = sum(1 for _ in itertools.groupby(labels)) == len(set(labels))
        # A few rows out of order do not make a set mixed, if whole classes would be left out.
        seen, share = set(labels[:count]), count / max(len(labels), 1)
        left_out = (size for label, size in Counter(labels).items() if label not in seen)
        is_mixed = not is_sorted and max(left_out, default=0) * share < SURELY_SEEN
        chosen = usable[:count] if is_mixed else self.of_each_class(count, usable, labels).entries
        lost = (entry for entry in self.entries if entry.position in self.unreadable)
        return replace(self, entries=sorted([*chosen, *lost], key=attrgetter("position")))

    def of_each_class(
        self, count: int, candidates: Sequence[Entry], classes: Sequence[Label | None]
    ) -> Self:
        """Keeps the first candidate of each class, then the second, and so on up to `count`."""
        ranks = defaultdict[Label | None, Iterator[int]](itertools.count)
        pairs = zip(candidates, classes, strict=True)
        ranked = [(next(ranks[c]), e) for e, c in pairs if e.position not in self.unreadable]
        chosen = [entry for _, entry in sorted(ranked, key=itemgetter(0))[:count]]
        return replace(self, entries=sorted(chosen, key=attrgetter("position")))

    def sample(self, count: int) -> Self:
        """Keeps up to `count` images, drawn from the whole set and the same each time."""
        usable = self.usable_entries() or self.entries
        chosen = sorted(seeds.generator(0, "sample").permutation(len(usable))[:count])
        return replace(self, entries=[usable[index] for index in chosen])

    def drawn_by_id(self, count: int) -> Self:
        """Keeps the `count` images whose ids have the lowest hashes, whatever their order."""
        chosen = heapq.nsmallest(count, self.usable_entries(), key=lottery_number)
        return replace(self, entries=sorted(chosen, key=attrgetter("position")))

    def classes(self) -> list[Label]:
        """Returns the distinct labels. A partly labelled set is refused, as it would mislead."""
        labels = list(dict.fromkeys(entry.label for entry in self.entries if entry.label))
        unlabelled = next((entry for entry in self.usable_entries() if entry.label is None), None)
        if labels and unlabelled:
            raise InputError(
                f"{unlabelled.id} has no label, though other images in {self.name} do. Give it a "
                "class, move it out of the set, or pass --no-labels to measure agreement."
            )
        return labels

    def labelled(self, label_of: Callable[[Entry], Label | None]) -> Self:
        """Gives the images other labels, to which the source's numbering does not apply."""
        entries = [
            entry._replace(label=None if entry.position in self.unreadable else label_of(entry))
            for entry in self.entries
        ]
        return replace(self, entries=entries, positional_classes=None)


def lottery_number(entry: Entry) -> bytes:
    return hashlib.sha256(ascii(entry.id).encode()).digest()


def row_entries(labels: Iterable[Label | None]) -> list[Entry]:
    """Lists images that have no paths. Saved under its id, each lands in its class's folder."""
    return [
        Entry(f"{class_folder(label)}{row:06d}", label, row) for row, label in enumerate(labels)
    ]


def class_folder(label: Label | None) -> str:
    return "" if label is None or label.index is None else f"{label.index}/"
