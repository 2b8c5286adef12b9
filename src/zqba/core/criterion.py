"""What it means for an attack to succeed. Everything that scores or attacks an image asks here."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import torch

from zqba.core import defaults
from zqba.core.errors import InputError
from zqba.core.images import Label
from zqba.core.tensors import Logits, PerImage


class Criterion(ABC):
    """Turns a model's logits and the images' labels into one margin for each image.

    The margin's sign decides whether the model is correct, and attacks work by lowering it.
    `labels` are positions among the logits or, for a multi-label model, a yes or no for each.
    """

    @property
    def is_targeted(self) -> bool:
        """Whether an attack must bring about one particular mistake."""
        return False

    @property
    def has_chosen_classes(self) -> bool:
        """Whether the user named a class to leave or to reach. Of two, that is the same thing."""
        return self.is_targeted

    @property
    def effort(self) -> int:
        """How many times the usual number of steps an attack takes by default."""
        return defaults.TARGETED_EFFORT if self.has_chosen_classes else 1

    @property
    def when_clean(self) -> Criterion:
        """The criterion by which a model is right on a clean image."""
        return self

    def for_model(self, outputs: Mapping[Label | None, int]) -> Self:  # noqa: ARG002
        """Returns the criterion for a model that has these outputs for the labels."""
        return self

    @abstractmethod
    def margin(self, logits: Logits, labels: PerImage) -> PerImage:
        """Returns how far each image is from a failure. It is negative where the model fails."""

    def smooth_margin(self, logits: Logits, labels: PerImage) -> PerImage:
        """Returns the form of the margin whose gradient attacks follow."""
        return self.margin(logits, labels)

    def is_correct(self, logits: Logits, labels: PerImage) -> PerImage:
        return self.margin(logits, labels) >= 0

    def withstood(self, clean_correct: PerImage, correct: PerImage) -> PerImage:
        """Returns which attacked images count as right. Missing a goal mends no wrong image."""
        return correct & clean_correct if self.is_targeted else correct


@dataclass(frozen=True)
class Misclassification(Criterion):
    """An attack succeeds when the model's top class is not the image's label.

    `from_classes` are those of `--from`. Where an image has several labels, only they are judged.
    """

    from_classes: tuple[Label, ...] = field(default=(), repr=False)

    @property
    def has_chosen_classes(self) -> bool:
        return bool(self.from_classes)

    def margin(self, logits: Logits, labels: PerImage) -> PerImage:
        own, rivals = own_and_rivals(logits, labels)
        lead = own - rivals.amax(dim=1)
        # Quantised models often tie, and their users' `argmax` then picks the first class.
        loses_tie = (lead == 0) & (logits.argmax(dim=1) != labels.to(logits.device))
        return lead - loses_tie * torch.finfo(lead.dtype).tiny

    def smooth_margin(self, logits: Logits, labels: PerImage) -> PerImage:
        """All close rivals count, since a target's runner-up may differ from a surrogate's."""
        own, rivals = own_and_rivals(logits, labels)
        return own - rivals.logsumexp(dim=1)


MISCLASSIFICATION = Misclassification()


def output_of(label: Label, outputs: Mapping[Label | None, int]) -> int:
    """Returns a model's output for a class that the user chose."""
    if label not in outputs:
        raise InputError(
            f"No image of {label} could be read, or a model has no output for it, so no attack "
            "can aim at it. Repair those files, add others, or choose another class."
        )
    return outputs[label]


def own_and_rivals(logits: Logits, labels: PerImage) -> tuple[PerImage, Logits]:
    """Returns the logit of each image's label, and the logits with that one at minus infinity."""
    column = labels.to(logits.device, torch.int64)[:, None]
    return logits.gather(1, column)[:, 0], logits.scatter(1, column, -torch.inf)
