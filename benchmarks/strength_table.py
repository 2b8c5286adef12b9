"""A table of success rates on one set of images: zqba's attacks beside torchattack's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from unittest import mock

import numpy as np
import torch
from image_sets import ImageSet
from library_attacks import InTurn, library_attack
from strength_targets import predictions
from timing import print_heading, print_row

import zqba
from zqba.budget.visibility import jod
from zqba.core import defaults
from zqba.core.images import stack
from zqba.data import open_images
from zqba.models.outputs.classes import match_labels
from zqba.models.runtime import Runtime
from zqba.models.sources import ModelLike
from zqba.models.surrogates.objectives import Objective, OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Target
from zqba.training.surrogates import Ensemble

JOD_IMAGES = 64
Rasters = Sequence[np.ndarray]


@dataclass
class Table:
    """Prints a row for each attack, with the surrogate passes that it was seen to spend.

    Attributes:
        usual_surrogate: What a user of another library would attack: a pretrained model as it is.
        limit: Attack only the first so many images. Surrogates are fitted on them all.
        only: The rows to print, if not all.
    """

    images: ImageSet
    models: Mapping[str, ModelLike]
    usual_surrogate: ModelLike
    limit: int | None = None
    only: Sequence[str] | None = None

    def __post_init__(self) -> None:
        self.rasters = self.images.rasters[: self.limit]
        self.listed = open_images(*self.images)
        self.labels = [entry.label for entry in self.listed.entries[: self.limit]]
        self.targets = [Target(m, self.rasters[0], Runtime()) for m in self.models.values()]
        matches = (match_labels(self.listed.classes(), t.model, t.outputs) for t in self.targets)
        self.truths = np.array([[outputs[label] for label in self.labels] for outputs in matches])
        self.clean = predictions(self.targets, self.rasters)
        self.flipped: dict[str, np.ndarray] = {}
        print_heading("Attack", "Images", "Passes", *self.models, "Mean", "JOD")
        accuracy = (self.clean == self.truths).mean(axis=1)
        print_row("*Clean accuracy*", len(self.rasters), "", *percentages(accuracy), "")

    def ours(self, row: str, limit: int | None = None, **options: object) -> None:
        """Through `zqba.perturb`. Without labels, success is any change of a prediction."""
        if self.only and row not in self.only:
            return
        labelled = options.get("use_labels", True)
        with _counted_passes() as passes:
            done = zqba.perturb(
                self.images.rasters,
                labels=self.images.labels,
                limit=len(self.rasters[:limit]),
                progress=False,
                **options,
            )
        assert [int(image.id[-6:]) for image in done.images] == list(range(len(done.images)))
        self._print(row, [image.pixels for image in done.images], sum(passes), labelled=labelled)

    def worst_case(self, *rows: str) -> None:
        if set(rows) <= self.flipped.keys():
            flipped, right = np.any([self.flipped[r] for r in rows], 0), self.clean == self.truths
            rates = (flipped & right).sum(axis=1) / right.sum(axis=1)
            print_row("Any of these", len(self.rasters), "", *percentages(rates), "")

    def theirs(self, name: str, limit: int | None = None) -> None:
        rasters = self.rasters[:limit]
        variants: dict[str, Callable[[], Rasters]] = {
            name: partial(self._as_usual, name, rasters),
            f"{name} on our surrogates": partial(self._on_our_surrogates, name, rasters),
        }
        for row, attack in variants.items():
            if not self.only or row in self.only:
                with _counted_passes() as passes:
                    self._print(row, attack(), sum(passes))

    def _as_usual(self, name: str, rasters: Rasters) -> Rasters:
        """Away from the surrogate's own prediction, since it does not have the user's classes."""
        surrogate = Surrogate(self.usual_surrogate, rasters[0], Runtime())
        model = InTurn({surrogate: OwnClasses({})}, labels=())
        return library_attack(name, model, rasters, surrogate.logits_of(rasters).argmax(dim=1))

    def _on_our_surrogates(self, name: str, rasters: Rasters) -> Rasters:
        labels, surrogates = self.listed.classes(), self._fitted
        classes = torch.tensor([labels.index(label) for label in self.labels[: len(rasters)]])
        as_many = {"steps": defaults.AUTO_PASSES // len(surrogates) * len(surrogates)}
        options = as_many if name == "DI-FGSM" else {}
        return library_attack(name, InTurn(surrogates, labels), rasters, classes, **options)

    @cached_property
    def _fitted(self) -> dict[Surrogate, Objective]:
        return Ensemble([], self.listed, Runtime()).load()

    def _print(self, row: str, attacked: Rasters, passes: int, *, labelled: bool = True) -> None:
        count = len(attacked)
        clean = self.clean[:, :count]
        right = clean == (self.truths[:, :count] if labelled else clean)
        self.flipped[row] = flipped = predictions(self.targets, attacked) != clean
        rates = (flipped & right).sum(axis=1) / right.sum(axis=1)
        visibility = jod(
            stack(self.rasters[:count][:JOD_IMAGES]), stack(attacked[:JOD_IMAGES])
        ).mean()
        print_row(row, count, round(passes / count), *percentages(rates), f"{visibility:.2f}")


@contextmanager
def _counted_passes() -> Iterator[list[int]]:
    """Gathers the number of images in each pass of a surrogate that leads to a gradient."""
    counts, activations = [], Surrogate.activations

    def counted(surrogate: Surrogate, inputs: torch.Tensor, *rewrites: object) -> object:
        counts.append(len(inputs) * inputs.requires_grad)
        return activations(surrogate, inputs, *rewrites)

    with mock.patch.object(Surrogate, "activations", counted):
        yield counts


def percentages(rates: np.ndarray) -> list[str]:
    return [f"{100 * rate:.1f}" for rate in (*rates, rates.mean())]
