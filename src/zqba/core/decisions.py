"""How a model's logits become its answer: by the top class, or by a threshold for each label.

A threshold is taken off the logits as they leave the model. So criteria and attacks know nothing
of it: to them the top logit wins or, in a multi-label model, each logit above 0.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from zqba.core.criterion import Criterion, Misclassification
from zqba.core.errors import InputError
from zqba.core.images import Label
from zqba.core.label_sets import members_of
from zqba.core.multilabel import WrongLabel
from zqba.core.targeted import TargetedMisclassification
from zqba.core.tensors import Logits
from zqba.core.thresholds import cutoffs

Outputs = Mapping[Label | None, int]


@dataclass(frozen=True)
class Decision:
    """The answer is the class with the top logit.

    Attributes:
        outputs: How many logits there are.
        thresholds: For each output that answers a question by yes or no, the probability above
            which it says yes. A binary model has one such output.
    """

    outputs: int
    thresholds: Mapping[int, float] = field(default_factory=dict)

    def centred(self, logits: Logits) -> Logits:
        """Takes the thresholds off a model's own logits."""
        return logits - self._offsets().to(logits) if self.thresholds else logits

    def probabilities(self, centred: Logits) -> Tensor:
        """Returns the model's own probabilities, in float64 so that sure ones still differ."""
        return (centred.double() + self._offsets()).softmax(dim=1)

    def predictions(self, centred: Logits) -> Tensor:
        return centred.argmax(dim=1)

    def answer(self, label: Label | None, outputs: Outputs) -> int | list[bool] | None:
        """Returns the prediction that is right for a label, or None if that is not known."""
        return outputs.get(label)

    def criterion(self, chosen: Criterion, outputs: Outputs) -> Criterion:
        """Returns the user's criterion in the form that suits this model."""
        return chosen.for_model(outputs)

    def _offsets(self) -> Tensor:
        offsets = torch.zeros(self.outputs, dtype=torch.float64)
        offsets[list(self.thresholds)] = torch.from_numpy(cutoffs([*self.thresholds.values()]))
        return offsets


class MultilabelDecision(Decision):
    """Each output is its own yes or no."""

    def probabilities(self, centred: Logits) -> Tensor:
        return (centred.double() + self._offsets()).sigmoid()

    def predictions(self, centred: Logits) -> Tensor:
        return centred > 0

    def answer(self, label: Label | None, outputs: Outputs) -> list[bool] | None:
        if label is None or not outputs:
            return None
        present = {outputs.get(member) for member in members_of(label)}
        return [output in present for output in range(self.outputs)]

    def criterion(self, chosen: Criterion, outputs: Outputs) -> Criterion:
        if isinstance(chosen, TargetedMisclassification):
            return WrongLabel(show=chosen.toward).for_model(outputs)
        if isinstance(chosen, Misclassification):
            return WrongLabel(hide=chosen.from_classes).for_model(outputs)
        raise InputError(f"{chosen} cannot judge a multi-label model. Leave its option out.")
