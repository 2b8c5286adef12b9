"""torchattack's transfer attacks, scaled to zqba's budget as its own attacks are."""

import random
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import torch
import torchattack
from torch import Tensor, nn
from torchvision.transforms.functional import center_crop

from zqba.budget import Budget, Proposal
from zqba.core.images import (
    LARGEST_THUMBNAIL,
    Batch,
    Label,
    Picture,
    resize,
    size_of,
    stack,
    unstack,
)
from zqba.models.surrogates.objectives import SHARPNESS, Objective, OwnClasses
from zqba.models.surrogates.surrogate import Surrogate

LIBRARY = {"DI-FGSM": torchattack.DIFGSM, "BSR": torchattack.BSR}
# Their own bounds, in levels: about what the SSIM floor leaves of a change that is not shaped.
PHOTO_LEVELS, THUMBNAIL_LEVELS = 4, 6
DEFAULT_BUDGET = Budget()


class InTurn(nn.Module):
    """Another surrogate at each call, with its own resize and crop, and `labels` as its first
    outputs. They run on the same fast path that `refined` uses."""

    def __init__(self, surrogates: Mapping[Surrogate, Objective], labels: Sequence[Label]) -> None:
        super().__init__()
        self._turns, self._labels = cycle(surrogates.items()), labels

    def forward(self, inputs: Tensor) -> Tensor:
        surrogate, objective = next(self._turns)
        preprocessing, size = surrogate.model.preprocessing, size_of(inputs)
        framed = preprocessing.framed_size(size)
        views = center_crop(resize(inputs, preprocessing.resized_size(size)), framed)
        seen = [surrogate.activations(few) for few in views.split(surrogate.capacity(framed))]
        features, logits = map(torch.cat, zip(*seen, strict=True))
        if not isinstance(objective, OwnClasses):
            logits = SHARPNESS * objective.head(features)
        first = [objective.outputs[label] for label in self._labels]
        return logits[:, list(dict.fromkeys([*first, *range(logits.shape[1])]))]


def library_attack(
    name: str,
    model: nn.Module,
    rasters: Sequence[np.ndarray],
    classes: Tensor,
    budget: Budget = DEFAULT_BUDGET,
    **options: float,
) -> list[np.ndarray]:
    """With the library's defaults, but for `options` and the bound, which they may set too."""
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    thumbnails = len(rasters[0]) <= LARGEST_THUMBNAIL
    levels = THUMBNAIL_LEVELS if thumbnails else PHOTO_LEVELS
    attack = LIBRARY[name](model, device="cpu", **{"eps": levels / 255, **options})
    # BSR runs twenty copies of each image.
    batch_size = (1 if name == "BSR" else 4) * (8 if thumbnails else 1)
    attacked = []
    for pixels, truth in zip(
        stack(rasters).split(batch_size), classes.split(batch_size), strict=True
    ):
        inputs = pixels.contiguous() / 255
        batch = Batch([Picture("", None, raster) for raster in unstack(pixels)], pixels)
        attacked += unstack(budget.fit(batch, Proposal(attack(inputs, truth).detach() - inputs)))
    return attacked
