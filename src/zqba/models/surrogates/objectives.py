"""What `refined` lowers on a surrogate, to lead an image away from its class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol

import torch

from zqba.core.criterion import MISCLASSIFICATION, Criterion
from zqba.core.decisions import Decision
from zqba.core.images import Picture
from zqba.core.tensors import Features, PerImage
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.surrogates.fit import SurrogateFit
from zqba.models.surrogates.heads import Head
from zqba.models.surrogates.surrogate import Activations, Surrogate

# A value for each of some images, given their positions in the batch and their activations.
Loss = Callable[[slice, Activations], PerImage]

SHARPNESS = 5.0  # On a head's scores. At this, the few nearest rivals set the margin.
PRETRAINED_WEIGHT = 0.1


class Objective(Protocol):
    """Gives a surrogate's loss on some pictures. It holds no network, so it is small to send."""

    @property
    def fit(self) -> SurrogateFit | None: ...

    def loss(
        self, surrogate: Surrogate, pictures: Sequence[Picture], criterion: Criterion
    ) -> Loss: ...


@dataclass(frozen=True, eq=False)
class OwnClasses:
    """The margin of the image's class, for a surrogate whose outputs are the user's classes.

    An image whose label is not in `outputs` is led away from the surrogate's prediction.
    """

    outputs: OutputsByLabel
    fit: SurrogateFit | None = None

    def loss(self, surrogate: Surrogate, pictures: Sequence[Picture], criterion: Criterion) -> Loss:
        decision = surrogate.decision
        guesses = cache(lambda: surrogate.score(pictures, None).predictions)
        answers = _answers(decision, pictures, self.outputs, guesses)
        criterion = decision.criterion(criterion, self.outputs)
        return lambda rows, seen: criterion.smooth_margin(seen.logits, answers[rows])


@dataclass(frozen=True, eq=False)
class FittedClasses:
    """The objective for a surrogate that was trained on other classes.

    It adds the margin under a head that was fitted to the user's classes to how much of the clean
    image's features remains. A targeted attack follows the head's margin alone.

    Attributes:
        head: None where the images have only one class or cluster.
        outputs: The head's output for each label. Other images leave the head's prediction.
        with_classifier: Whether to add the margin of the class that the surrogate's own classifier
            gives the clean image.
        clean: By digest, the features and own class of the images that the head was fitted to,
            which saves running the surrogate on them again.
    """

    head: Head | None
    outputs: OutputsByLabel
    fit: SurrogateFit
    with_classifier: bool
    clean: Mapping[str, tuple[Features, PerImage]] = field(repr=False)

    def loss(self, surrogate: Surrogate, pictures: Sequence[Picture], criterion: Criterion) -> Loss:
        clean = cache(lambda: self._clean_activations(surrogate, pictures))
        if criterion.is_targeted:  # Leaving the clean features, as such, brings no class nearer.
            return self._head_margin(pictures, criterion, clean)
        features, own_classes = clean()
        anchors = features / features.square().sum(dim=1, keepdim=True).clamp(min=1e-12)
        head_margin = self.head and self._head_margin(pictures, criterion, clean)
        own = surrogate.decision.criterion(MISCLASSIFICATION, {})

        def loss(rows: slice, seen: Activations) -> PerImage:
            total = (seen.features * anchors[rows].to(seen.features.device)).sum(dim=1)
            if self.with_classifier:
                margin = own.smooth_margin(seen.logits, own_classes[rows])
                total = total + PRETRAINED_WEIGHT * margin
            return total + head_margin(rows, seen) if head_margin else total

        return loss

    def _head_margin(
        self,
        pictures: Sequence[Picture],
        criterion: Criterion,
        clean: Callable[[], tuple[Features, PerImage]],
    ) -> Loss:
        head = self.head
        assert head is not None

        @cache
        def guesses() -> PerImage:
            return head.decision.predictions(head(clean()[0]))

        criterion = head.decision.criterion(criterion, self.outputs)
        answers = _answers(head.decision, pictures, self.outputs, guesses)
        return lambda rows, seen: (
            criterion.smooth_margin(SHARPNESS * head(seen.features), answers[rows]) / SHARPNESS
        )

    def _clean_activations(
        self, surrogate: Surrogate, pictures: Sequence[Picture]
    ) -> tuple[Features, PerImage]:
        found = {p.digest: self.clean[p.digest] for p in pictures if p.digest in self.clean}
        if new := [picture for picture in pictures if picture.digest not in found]:
            found |= features_and_classes(surrogate, new)
        features, classes = zip(*(found[picture.digest] for picture in pictures), strict=True)
        return torch.stack(features), torch.stack(classes)


def _answers(
    decision: Decision,
    pictures: Sequence[Picture],
    outputs: OutputsByLabel,
    guesses: Callable[[], PerImage],
) -> PerImage:
    """Returns the right answer for each picture or, where that is not known, the model's guess."""
    known = [decision.answer(picture.label, outputs) for picture in pictures]
    return torch.tensor([guesses()[i].tolist() if a is None else a for i, a in enumerate(known)])


def features_and_classes(
    surrogate: Surrogate, pictures: Sequence[Picture]
) -> dict[str, tuple[Features, PerImage]]:
    """Returns each picture's features and the surrogate's own class for it, by its digest."""

    @torch.no_grad()
    def run(inputs: torch.Tensor) -> list[tuple[Features, PerImage]]:
        features, logits = surrogate.activations(inputs)
        # Copies, since a pickled view would take the whole batch with it.
        rows = zip(features.cpu(), surrogate.decision.predictions(logits).cpu(), strict=True)
        return [(row.clone(), predicted.clone()) for row, predicted in rows]

    found = surrogate.map(run, [picture.raster for picture in pictures])
    return dict(zip((picture.digest for picture in pictures), found, strict=True))
