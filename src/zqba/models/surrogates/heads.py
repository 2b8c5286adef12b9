"""A new last layer, which gives a pretrained network the user's classes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.core.decisions import Decision, MultilabelDecision
from zqba.core.tensors import Features, Logits, Marks, PerImage

# For each image, on features of unit length. So strong a ridge keeps a head near the differences
# between the classes' means, which other networks share, and away from this one's quirks.
RIDGE = 0.01
CERTAIN = 10.0  # The logit of a label that every image has, so that no attack spends steps on it.


@dataclass(frozen=True, eq=False)
class Head:
    """A linear classifier, scaled so that an image's class typically leads the mean score by 1."""

    centre: Tensor
    weight: Tensor
    bias: Tensor | None = None  # Only a multi-label head has one.

    @property
    def decision(self) -> Decision:
        return (Decision if self.bias is None else MultilabelDecision)(self.weight.shape[1])

    def __call__(self, features: Features) -> Logits:
        logits = (features - self.centre.to(features.device)) @ self.weight.to(features.device)
        return logits if self.bias is None else logits + self.bias.to(features.device)


def fit_head(features: Features, classes: PerImage) -> Head:
    """Fits a head by ridge regression. Every class weighs the same, however few images it has.

    `classes` are numbered from 0, and each has at least one image.
    """
    members = F.one_hot(classes).double()
    shares = members @ (1 / members.sum(dim=0)) / members.shape[1]
    centre = shares @ features.double()
    centred, targets = features - centre, members - 1 / members.shape[1]
    rows = shares.sqrt()[:, None] * centred
    wanted, few_images = shares.sqrt()[:, None] * targets, len(rows) < rows.shape[1]
    # Both forms give the same weights. The smaller system is the quicker to solve.
    gram = rows @ rows.T if few_images else rows.T @ rows
    gram.diagonal().add_(RIDGE * gram.trace().clamp(min=1e-12))
    solution = torch.linalg.solve(gram, wanted if few_images else rows.T @ wanted)
    weight = rows.T @ solution if few_images else solution
    lead = shares @ (centred @ weight * targets).sum(dim=1)
    return Head(centre.float(), (weight / lead.clamp(min=1e-12)).float())


def fit_multilabel_head(features: Features, marks: Marks) -> Head:
    """Fits each label as two classes of equal weight: the images that have it, and the rest."""
    centre, count = features.mean(dim=0), marks.shape[1]
    weight, bias = torch.zeros(len(centre), count), torch.full((count,), CERTAIN)
    for label in (~marks.all(dim=0)).nonzero().flatten():
        head = fit_head(features, marks[:, label].long())
        weight[:, label] = head.weight[:, 1]
        bias[label] = head(centre)[1]
    return Head(centre, weight, bias)
