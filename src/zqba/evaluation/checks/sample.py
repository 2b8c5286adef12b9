"""A model's predictions on a few images from all over the set."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch

from zqba.core.errors import InputError
from zqba.core.images import Picture
from zqba.data import Images, readable_pictures
from zqba.evaluation.results import wilson_interval
from zqba.models.model import Model
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.runner import Runner

FEW, MORE = 16, 128  # Most setups are plainly right after the first few.
MOST_PIXELS = 2**26
SURE = 0.998


class Sample:
    def __init__(self, model: Runner, images: Images, outputs: OutputsByLabel) -> None:
        self.model, self.outputs = model, outputs
        self.pictures: list[Picture] = []
        self.logits = torch.empty(0, model.outputs)
        self._unread = self._read(images)
        self._take(FEW)

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def labelled(self) -> bool:
        return bool(self.outputs)

    @property
    def predictions(self) -> list[int]:
        return self.logits.argmax(dim=1).tolist()

    @property
    def truths(self) -> list[int]:
        return [self.outputs[picture.label] for picture in self.pictures if picture.label]

    @property
    def hits(self) -> list[bool]:
        return list(map(operator.eq, self.predictions, self.truths))

    @property
    def right(self) -> int:
        return sum(self.hits)

    @property
    def accuracy(self) -> float:
        return self.right / max(len(self), 1)

    @property
    def beats_chance(self) -> bool:
        lowest, _ = wilson_interval(self.right, len(self), SURE)
        # One lucky hit among many classes is no evidence, whatever the interval says.
        return self.right > 1 and lowest > 1 / self.model.outputs

    def enlarge(self) -> None:
        self._take(MORE - len(self))

    def hits_with(self, other: Model) -> list[bool] | None:
        """Which images are right under another mean, std or channel order.

        It gives up, and returns None, once that is clearly no better than the model's own.
        """
        runner, own, hits = self.model.fed_as(other), self.hits, list[bool]()
        for start in range(0, len(self), FEW):
            few = slice(start, start + FEW)
            try:
                hits += (runner.predict(self.pictures[few]) == self.truths[few]).tolist()
            except InputError:  # The model checks the range of its input.
                return None
            lead = sum(hits) - sum(own[: len(hits)])
            if lead < -2 or (start >= FEW and lead <= 0):
                return None
        return hits

    def _take(self, count: int) -> None:
        pixels = sum(picture.raster.size // 3 for picture in self.pictures)
        new, resized = [], self.model.model.preprocessing.resized
        for picture in islice(self._unread, count if pixels < MOST_PIXELS else 0):
            # Resizing it again changes nothing, and a phone's photos would not all fit.
            new.append(replace(picture, raster=resized(picture.raster)))
            if (pixels := pixels + new[-1].raster.size // 3) >= MOST_PIXELS:
                break
        self.pictures += new
        if new:
            found = self.model.logits_of([picture.raster for picture in new])
            self.logits = torch.cat([self.logits, found])

    @staticmethod
    def _read(images: Images) -> Iterator[Picture]:
        first = images.sample(FEW)
        taken = set(first.entries)
        yield from readable_pictures(first)
        later = [entry for entry in images.sample(MORE).entries if entry not in taken]
        yield from readable_pictures(replace(images, entries=later))
