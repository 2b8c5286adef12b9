"""The criterion of `--toward`: an attack succeeds only if the model then answers one class."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import torch

from zqba.core.criterion import MISCLASSIFICATION, Criterion, output_of
from zqba.core.images import Label
from zqba.core.tensors import Logits, PerImage


@dataclass(frozen=True)
class TargetedMisclassification(Criterion):
    """`toward` is one of the images' labels. `for_model` finds its `output`."""

    toward: Label
    output: int | None = field(default=None, repr=False)

    @property
    def is_targeted(self) -> bool:
        return True

    @property
    def when_clean(self) -> Criterion:
        return MISCLASSIFICATION

    def for_model(self, outputs: Mapping[Label | None, int]) -> Self:
        return replace(self, output=output_of(self.toward, outputs))

    def margin(self, logits: Logits, labels: PerImage) -> PerImage:
        lead = MISCLASSIFICATION.margin(logits, self._goals(labels))
        return -(lead + torch.finfo(lead.dtype).tiny)  # A lead of 0 is a tie that the class wins.

    def smooth_margin(self, logits: Logits, labels: PerImage) -> PerImage:
        return -MISCLASSIFICATION.smooth_margin(logits, self._goals(labels))

    def _goals(self, labels: PerImage) -> PerImage:
        assert self.output is not None
        return torch.full_like(labels, self.output)
