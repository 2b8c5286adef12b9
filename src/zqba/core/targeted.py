"""The criterion of `--toward`: an attack succeeds only if the model then answers one class."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch

from zqba.core.criterion import MISCLASSIFICATION, Criterion
from zqba.core.images import Label, find_class
from zqba.core.tensors import Logits, PerImage


@dataclass(frozen=True)
class TargetedMisclassification(Criterion):
    """`toward` is a class of the images, by name or number. `for_model` finds its `output`."""

    toward: str | int
    output: int | None = None
    is_targeted = True

    def __repr__(self) -> str:
        """A run records this, and the command gives a number as text."""
        return f"TargetedMisclassification(toward={str(self.toward)!r})"

    def for_model(self, outputs: Mapping[Label | None, int]) -> Self:
        return replace(self, output=outputs[find_class(self.toward, outputs, "--toward")])

    def margin(self, logits: Logits, labels: PerImage) -> PerImage:
        lead = MISCLASSIFICATION.margin(logits, self._goals(labels))
        return -(lead + torch.finfo(lead.dtype).tiny)  # A lead of 0 is a tie that the class wins.

    def smooth_margin(self, logits: Logits, labels: PerImage) -> PerImage:
        return -MISCLASSIFICATION.smooth_margin(logits, self._goals(labels))

    def _goals(self, labels: PerImage) -> PerImage:
        assert self.output is not None
        return torch.full_like(labels, self.output)
