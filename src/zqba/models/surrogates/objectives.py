"""What `refined` lowers on a surrogate, to lead an image away from its class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch

from zqba.core.criterion import Criterion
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
        classes = torch.tensor(
            [self.outputs.get(picture.label, -1) for picture in pictures], dtype=torch.int64
        )
        if unknown := [picture for picture in pictures if picture.label not in self.outputs]:
            classes[classes < 0] = surrogate.score(unknown, None).predictions
        criterion = criterion.for_model(self.outputs)
        return lambda rows, seen: criterion.smooth_margin(seen.logits, classes[rows])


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
        criterion = criterion.for_model(self.outputs)
        if criterion.is_targeted:  # Leaving the clean features, as such, brings no class nearer.
            unused = torch.zeros(len(pictures), dtype=torch.int64)
            return lambda rows, seen: self._head_margin(seen, unused[rows], criterion)
        features, own_classes = self._clean_activations(surrogate, pictures)
        anchors = features / features.square().sum(dim=1, keepdim=True).clamp(min=1e-12)
        guesses = self.head(features).argmax(dim=1).tolist() if self.head else [0] * len(pictures)
        classes = torch.tensor(list(map(self.outputs.get, (p.label for p in pictures), guesses)))

        def loss(rows: slice, seen: Activations) -> PerImage:
            total = (seen.features * anchors[rows].to(seen.features.device)).sum(dim=1)
            if self.with_classifier:
                margin = criterion.smooth_margin(seen.logits, own_classes[rows])
                total = total + PRETRAINED_WEIGHT * margin
            if self.head is not None:
                total = total + self._head_margin(seen, classes[rows], criterion)
            return total

        return loss

    def _head_margin(self, seen: Activations, classes: PerImage, criterion: Criterion) -> PerImage:
        assert self.head is not None
        return criterion.smooth_margin(SHARPNESS * self.head(seen.features), classes) / SHARPNESS

    def _clean_activations(
        self, surrogate: Surrogate, pictures: Sequence[Picture]
    ) -> tuple[Features, PerImage]:
        found = {p.digest: self.clean[p.digest] for p in pictures if p.digest in self.clean}
        if new := [picture for picture in pictures if picture.digest not in found]:
            found |= features_and_classes(surrogate, new)
        features, classes = zip(*(found[picture.digest] for picture in pictures), strict=True)
        return torch.stack(features), torch.stack(classes)


def features_and_classes(
    surrogate: Surrogate, pictures: Sequence[Picture]
) -> dict[str, tuple[Features, PerImage]]:
    """Returns each picture's features and the surrogate's own class for it, by its digest."""

    @torch.no_grad()
    def run(inputs: torch.Tensor) -> list[tuple[Features, PerImage]]:
        features, logits = surrogate.activations(inputs)
        # Copies, since a pickled view would take the whole batch with it.
        rows = zip(features.cpu(), logits.argmax(dim=1).cpu(), strict=True)
        return [(row.clone(), predicted.clone()) for row, predicted in rows]

    found = surrogate.map(run, [picture.raster for picture in pictures])
    return dict(zip((picture.digest for picture in pictures), found, strict=True))
