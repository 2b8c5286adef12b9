"""A model's predictions on a few images from all over the set."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch

from zqba.core.images import Picture, resize_raster
from zqba.data import Images, readable_pictures
from zqba.evaluation.results.statistics import wilson_interval
from zqba.models.model import Model
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.outputs.scores import ScoresError
from zqba.models.runner import Runner

FIRST_SAMPLE, FULL_SAMPLE = 16, 128  # Most setups are plainly right after the first few.
MOST_PIXELS = 2**26
CONFIDENCE = 0.998


class Sample:
    """Scores a few images at once, and more on request. Without labels, `outputs` is empty.

    Attributes:
        labels: The output that is right for each picture. It is empty without labels.
        correct: Whether the model is right on each picture.
    """

    def __init__(self, runner: Runner, images: Images, outputs: OutputsByLabel) -> None:
        self.runner, self.outputs, self.labelled = runner, outputs, bool(outputs)
        self.pictures: list[Picture] = []
        self.labels: list[int] = []
        self.predictions: list[int] = []
        self.correct: list[bool] = []
        self.logits = torch.empty(0, runner.outputs)
        self._unread = self._read(images)
        self.enlarge(FIRST_SAMPLE)

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def accuracy(self) -> float:
        return sum(self.correct) / max(len(self), 1)

    @property
    def beats_chance(self) -> bool:
        lowest, _ = wilson_interval(sum(self.correct), len(self), CONFIDENCE)
        # One lucky hit among many classes is no evidence, whatever the interval says.
        return sum(self.correct) > 1 and lowest > 1 / self.runner.outputs

    def in_words(self) -> str:
        return f"{self.runner.name} is right on {sum(self.correct)} of {len(self)} clean images"

    def enlarge(self, count: int = FULL_SAMPLE) -> None:
        """Scores further images, until there are `count` or they would take too much memory."""
        if not (new := list(islice(self._unread, count - len(self)))):
            return
        labels = [self.outputs[picture.label] for picture in new] if self.labelled else []
        scored = self.runner.score(new, torch.tensor(labels) if labels else None)
        self.pictures += new
        self.labels += labels
        self.predictions += scored.predictions.tolist()
        self.correct += scored.correct.tolist()
        self.logits = torch.cat([self.logits, scored.logits])

    def correct_with(self, other: Model) -> list[bool] | None:
        """Returns which images are right under the mean, std and channel order of `other`.

        It gives up, and returns None, once that is clearly no better than the model's own.
        """
        runner, correct = copy.copy(self.runner), list[bool]()
        runner.model = other
        for start in range(0, len(self), FIRST_SAMPLE):
            few = slice(start, start + FIRST_SAMPLE)
            try:
                scored = runner.score(self.pictures[few], torch.tensor(self.labels[few]))
            except ScoresError:  # The model checks the range of its input.
                return None
            correct += scored.correct.tolist()
            lead = sum(correct) - sum(self.correct[: len(correct)])
            if lead < -2 or (start >= FIRST_SAMPLE and lead <= 0):
                return None
        return correct

    def _read(self, images: Images) -> Iterator[Picture]:
        """Yields pictures as the model resizes them, since a phone's photos would not all fit."""
        preprocessing, pixels = self.runner.model.preprocessing, 0
        for picture in _spread_over(images):
            size = preprocessing.resized_size(picture.raster.shape[:2])
            raster = resize_raster(picture.raster, size, preprocessing.interpolation)
            yield picture.with_raster(raster)
            if (pixels := pixels + size[0] * size[1]) >= MOST_PIXELS:
                return


def _spread_over(images: Images) -> Iterator[Picture]:
    first = images.sample(FIRST_SAMPLE)
    taken = set(first.entries)
    yield from readable_pictures(first)
    later = [entry for entry in images.sample(FULL_SAMPLE).entries if entry not in taken]
    yield from readable_pictures(replace(images, entries=later))
