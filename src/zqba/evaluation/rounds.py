"""One attack on the targets that it is meant for. A zero-query attack runs once for them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from zqba.attacks import QueryAttack
from zqba.core.images import Picture
from zqba.core.resuming import Arrays, part, prefixed
from zqba.evaluation.crafting import Crafted, Crafter, measures_of
from zqba.evaluation.results import gallery
from zqba.models.target import Target

STRIP = "strip"


class Truths(NamedTuple):
    """For a chunk, as one target's outputs."""

    labels: np.ndarray | None
    clean: np.ndarray

    @property
    def right(self) -> np.ndarray:
        return self.clean if self.labels is None else self.labels


@dataclass(frozen=True, eq=False)
class Round:
    crafter: Crafter
    targets: Sequence[Target]
    swept: bool = False  # Whether it repeats another round at one of a sweep's floors.

    @property
    def sweepable(self) -> bool:
        attack = self.crafter.attack
        return attack.keeps_budget and not isinstance(attack, QueryAttack)

    def play(
        self,
        pictures: Sequence[Picture],
        truths: Mapping[Target, Truths],
        shown: Mapping[Target, Sequence[str]],
    ) -> Arrays:
        """Under each target's number: its columns, and any new gallery pictures."""
        asks = isinstance(self.crafter.attack, QueryAttack)
        crafted = [] if asks else self.crafter.craft(pictures)
        outcome: Arrays = {}
        for number, target in enumerate(self.targets):
            truth = truths[target]
            if asks:
                crafted = self._query(pictures, truth, target)
            predictions = target.classes_of([image.raster for image in crafted])
            columns = measures_of(crafted)
            flipped = (truth.clean == truth.right) & (predictions != truth.right) & (not self.swept)
            positions = {picture.id: at for at, picture in enumerate(pictures) if flipped[at]}
            for image in positions.keys() & gallery.drawn([*shown[target], *positions]):
                at = positions[image]
                png = gallery.strip(pictures[at].raster, crafted[at].raster)
                columns[f"{STRIP}/{image}"] = np.frombuffer(png, np.uint8)
            columns |= {"prediction": predictions, "clean_prediction": truth.clean}
            columns |= {"correct": predictions == truth.right}
            columns |= {"clean_correct": truth.clean == truth.right}
            columns |= {} if truth.labels is None else {"label": truth.labels}
            outcome |= prefixed(number, columns)
        return outcome

    def _query(self, pictures: Sequence[Picture], truths: Truths, target: Target) -> list[Crafted]:
        """As in the published attacks, an image that is already wrong is left alone."""
        right = truths.clean == truths.right
        chosen = list(compress(pictures, right))
        found = iter(self.crafter.query(chosen, truths.right[right].tolist(), target))
        return [
            next(found) if attacked else Crafted(p.raster, ssim=1.0, psnr=np.inf, linf=0, queries=0)
            for p, attacked in zip(pictures, right, strict=True)
        ]


def strips_in(found: Arrays) -> dict[str, bytes]:
    """The gallery pictures in one target's part of a round, by image."""
    return {image: png.tobytes() for image, png in part(STRIP, found).items()}
