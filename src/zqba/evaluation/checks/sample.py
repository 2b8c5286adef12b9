"""A model's predictions on a few images from all over the set."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from zqba.core.images import Picture, resize_raster
from zqba.data import Images, readable_pictures
from zqba.evaluation.results.roc import error_by_chance, roc_curve
from zqba.evaluation.results.statistics import wilson_interval
from zqba.models.model import Model
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.outputs.scores import ScoresError
from zqba.models.runner import Runner

FIRST_SAMPLE, FULL_SAMPLE = 16, 128  # Most setups are plainly right after the first few.
MOST_PIXELS = 2**26
CONFIDENCE, STANDARD_ERRORS = 0.998, 3


class Sample:
    """Scores a few images at once, and more on request. Without labels, `outputs` is empty.

    Attributes:
        labels: The prediction that is right for each picture. It is empty without labels.
        correct: Whether the model is right on each picture.
    """

    def __init__(self, runner: Runner, images: Images, outputs: OutputsByLabel) -> None:
        self.runner, self.outputs, self.labelled = runner, outputs, bool(outputs)
        self.pictures: list[Picture] = []
        self.labels: list[Any] = []
        self.predictions: list[Any] = []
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
        # With a threshold or a rare class, a model may rank well and yet be seldom right.
        if self.runner.decision.thresholds and self.ranking_interval()[0] > 0.5:
            return True
        if self.runner.model.is_multilabel:
            return False
        lowest, _ = wilson_interval(sum(self.correct), len(self), CONFIDENCE)
        # One lucky hit among many classes is no evidence, whatever the interval says.
        return sum(self.correct) > 1 and lowest > 1 / self.runner.outputs

    @property
    def marks(self) -> np.ndarray:
        """Which of the outputs each picture is labelled with."""
        labels = np.array(self.labels)
        return labels if labels.ndim == 2 else labels[:, None] == np.arange(self.runner.outputs)

    def ranking_interval(self) -> tuple[float, float]:
        """Bounds the mean area under the ROC curves of the outputs that have a threshold."""
        marks, scores = self.marks, self.runner.decision.probabilities(self.logits).numpy()
        curves = {n: roc_curve(marks[:, n], scores[:, n]) for n in self.runner.decision.thresholds}
        if not (areas := {n: curve.area for n, curve in curves.items() if curve}):
            return 0, 1
        # Labels go together, so several may be no better evidence than one.
        reach = np.mean([STANDARD_ERRORS * error_by_chance(marks[:, n]) for n in areas])
        mean = np.mean(list(areas.values()))
        return float(mean - reach), float(mean + reach)

    def in_words(self) -> str:
        return f"{self.runner.name} is right on {sum(self.correct)} of {len(self)} clean images"

    def enlarge(self, count: int = FULL_SAMPLE) -> None:
        """Scores further images, until there are `count` or they would take too much memory."""
        if not (new := list(islice(self._unread, count - len(self)))):
            return
        scored = self.runner.score(new, self.runner.answers(new, self.outputs))
        self.pictures += new
        self.labels += scored.labels.tolist() if self.labelled else []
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
