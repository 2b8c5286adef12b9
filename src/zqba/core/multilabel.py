"""The criterion for a multi-label model: an attack succeeds if it turns any one label wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch

from zqba.core.criterion import Criterion, output_of
from zqba.core.images import Label
from zqba.core.tensors import Logits, Marks, PerImage


@dataclass(frozen=True)
class WrongLabel(Criterion):
    """A logit above 0 says yes. With labels that the user chose, only those are judged.

    Attributes:
        hide: The labels of `--from`, which an attack tries to make the model miss.
        show: The label of `--toward`, for which an attack tries to raise a false alarm.
        judged: The outputs of the one or else the other, which `for_model` finds.
    """

    hide: tuple[Label, ...] = ()
    show: Label | None = None
    judged: tuple[int, ...] = ()

    @property
    def is_targeted(self) -> bool:
        return self.show is not None

    def for_model(self, outputs: Mapping[Label | None, int]) -> Self:
        chosen = self.hide if self.show is None else [self.show]
        return replace(self, judged=tuple(output_of(label, outputs) for label in chosen))

    def margin(self, logits: Logits, labels: Marks) -> PerImage:
        return self._leads(logits, labels).amin(dim=1)

    def smooth_margin(self, logits: Logits, labels: Marks) -> PerImage:
        """All close labels count, since a target's weakest may differ from a surrogate's."""
        return -self._leads(logits, labels).neg().logsumexp(dim=1)

    def _leads(self, logits: Logits, labels: Marks) -> Logits:
        """Returns how far each logit is on its right side, or infinity if it is not judged."""
        labels = labels.to(logits.device)
        leads = torch.where(labels, logits - torch.finfo(logits.dtype).tiny, -logits)
        if not self.judged:
            return leads
        is_judged = torch.zeros_like(labels)
        is_judged[:, list(self.judged)] = True
        return leads.where(is_judged if self.is_targeted else is_judged & labels, torch.inf)
