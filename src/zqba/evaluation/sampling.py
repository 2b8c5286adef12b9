"""A model's predictions on a few images from all over the set."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch

from zqba.datasets import Images, readable_pictures
from zqba.errors import InputError
from zqba.images import Picture
from zqba.models.classes import OutputsByLabel
from zqba.models.preprocessing import Preprocessing
from zqba.models.runner import Runner
from zqba.results import wilson_interval
from zqba.tensors import Inputs

FEW, MORE = 16, 128  # Most setups are plainly right after the first few.
MOST_PIXELS = 2**26
SURE = 0.998


class Sample:
    def __init__(self, model: Runner, images: Images, outputs: OutputsByLabel) -> None:
        self.model, self.outputs = model, outputs
        self.pictures: list[Picture] = []
        self.predictions: list[int] = []
        self._unread = self._read(images)
        self._take(FEW)

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def labelled(self) -> bool:
        return bool(self.outputs)

    @property
    def truths(self) -> list[int]:
        return [self.outputs[picture.label] for picture in self.pictures if picture.label]

    @property
    def right(self) -> int:
        return sum(map(int.__eq__, self.predictions, self.truths))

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

    @torch.no_grad()
    def gains_with(self, other: Preprocessing) -> tuple[int, int]:
        """Images gained and lost under another mean and std. It stops once that is hopeless."""
        own = self.model.model.preprocessing

        def predict(inputs: Inputs) -> list[int]:
            disguised = own.denormalise(other.normalise(inputs))
            return self.model.logits(disguised).argmax(dim=1).tolist()

        gained = lost = 0
        for start in range(0, len(self), FEW):
            few = slice(start, start + FEW)
            try:
                others = self.model.map(predict, [p.raster for p in self.pictures[few]])
            except InputError:  # The model checks the range of its input.
                return 0, 0
            for truth, old, new in zip(
                self.truths[few], self.predictions[few], others, strict=True
            ):
                gained, lost = gained + (new == truth != old), lost + (old == truth != new)
            if lost > gained + 2 or (start >= FEW and lost >= gained):
                break
        return gained, lost

    def _take(self, count: int) -> None:
        pixels = sum(picture.raster.size // 3 for picture in self.pictures)
        new, resized = [], self.model.model.preprocessing.resized
        for picture in islice(self._unread, count if pixels < MOST_PIXELS else 0):
            # Resizing it again changes nothing, and a phone's photos would not all fit.
            new.append(replace(picture, raster=resized(picture.raster)))
            if (pixels := pixels + new[-1].raster.size // 3) >= MOST_PIXELS:
                break
        self.pictures += new
        self.predictions += self.model.predict(new).tolist() if new else []

    @staticmethod
    def _read(images: Images) -> Iterator[Picture]:
        first = images.sample(FEW)
        taken = set(first.entries)
        yield from readable_pictures(first)
        later = [entry for entry in images.sample(MORE).entries if entry not in taken]
        yield from readable_pictures(replace(images, entries=later))
