"""The gradients that learning and refining follow."""

import operator
from collections.abc import Callable, Sequence

import numpy as np
import torch

from zqba.errors import InputError
from zqba.images import Size
from zqba.models.softening import softened_gradients
from zqba.models.surrogate import Surrogate
from zqba.models.views import Jitter, random_views
from zqba.tensors import Inputs, Maps, PerImage

UNKNOWN_CLASS = -1


class Margins:
    """By how much a class leads all others, in a surrogate's eyes."""

    def __init__(self, surrogate: Surrogate, jitter: Jitter, file_size: Size) -> None:
        self._surrogate, self._jitter, self._file_size = surrogate, jitter, file_size
        self._soften = True
        self._ever_had_gradient = False

    def gradient(
        self,
        inputs: Inputs,
        classes: PerImage,
        generators: Sequence[np.random.Generator],
        loss: Callable[[PerImage], PerImage] = operator.pos,
    ) -> tuple[Maps, PerImage]:
        """One softened pass on a random view of each image.

        Returns the gradient of a loss on the margin by which `classes` lead, and those classes
        with each `UNKNOWN_CLASS` replaced by the prediction.
        """
        surrogate, preprocessing = self._surrogate, self._surrogate.model.preprocessing
        capacity = surrogate.capacity(preprocessing.framed_size(self._file_size))
        gradients, known = [], []
        for start in range(0, len(inputs), capacity):
            few = slice(start, start + capacity)
            leaf = inputs[few].detach().requires_grad_()
            views = random_views(
                leaf, preprocessing, self._file_size, generators[few], self._jitter
            )
            logits = surrogate.logits(views, softened_gradients() if self._soften else None)
            given = classes[few].to(logits.device)
            leading = torch.where(given == UNKNOWN_CLASS, logits.argmax(dim=1), given)[:, None]
            rivals = logits.scatter(1, leading, -torch.inf).logsumexp(dim=1)
            try:
                gradient = surrogate.gradient(loss(logits.gather(1, leading)[:, 0] - rivals), leaf)
            except InputError:
                if not self._soften:
                    raise
                self._soften = False  # Gradient checkpointing cannot rerun a softened layer.
                return self.gradient(inputs, classes, generators, loss)
            gradients.append(gradient.nan_to_num(0, 0, 0))
            known.append(leading[:, 0].cpu())
        self._ever_had_gradient = self._ever_had_gradient or any(g.any() for g in gradients)
        if not self._ever_had_gradient:
            raise InputError(
                f"The gradients of {surrogate.name} are zero or not finite, so it cannot be a "
                "surrogate. Does it round its input?"
            )
        return torch.cat(gradients), torch.cat(known)
