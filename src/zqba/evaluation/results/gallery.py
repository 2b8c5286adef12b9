"""A few flipped images of each target and attack, each as one PNG that any program can show."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import PIL.Image

from zqba.evaluation.results import illustrations
from zqba.evaluation.results.illustrations import Change, Illustration

SHOWN = 4
LONGEST_SIDE = 256


@dataclass(frozen=True)
class Example:
    target: str
    attack: str
    image: str
    strip: bytes = field(repr=False)  # Clean, attacked and their difference, side by side.


def examples_of(illustrated: Iterable[Illustration]) -> Iterator[Example]:
    counts = Counter[tuple[str, str]]()
    for illustration in illustrated:
        for change in illustration.changes:
            counts[change.target, change.attack] += 1
            if counts[change.target, change.attack] <= SHOWN:
                strip = np.hstack(list(map(_thumbnail, illustration.panels(change))))
                png = illustrations.as_png(strip)
                yield Example(change.target, change.attack, illustration.image, png)


def illustrations_of(examples: Iterable[Example]) -> list[Illustration]:
    """Converts the gallery of a run from before 0.4.0, which has no other pictures."""
    cleans, changes = {}, defaultdict(list)
    for example in examples:
        clean, attacked, _ = np.hsplit(illustrations.decode(example.strip), 3)
        gain = illustrations.gain_for(np.abs(attacked.astype(int) - clean).max().item())
        difference = illustrations.encode_difference(clean, attacked, gain)
        cleans[example.image] = illustrations.encode_clean(clean)
        changes[example.image].append(Change(example.target, example.attack, gain, difference))
    return [Illustration(image, clean, changes[image]) for image, clean in cleans.items()]


def _thumbnail(raster: np.ndarray) -> np.ndarray:
    image = PIL.Image.fromarray(raster)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return np.asarray(image)
