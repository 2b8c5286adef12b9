"""The gradients that learning and refining follow."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from zqba.defences import Defence
from zqba.defences.transforms import defend_differentiably
from zqba.errors import InputError
from zqba.images import Size
from zqba.journal import Arrays, kept
from zqba.models.softening import softened_gradients
from zqba.models.surrogate import Surrogate
from zqba.models.views import Jitter, draw_views, random_views
from zqba.tensors import Inputs, Maps, PerImage

UNKNOWN_CLASS = -1


class Margins:
    """By how much a class leads all others, in a surrogate's eyes."""

    def __init__(
        self, surrogate: Surrogate, jitter: Jitter, file_size: Size, defence: Defence | None = None
    ) -> None:
        self._surrogate, self._jitter, self._file_size = surrogate, jitter, file_size
        self._defence = defence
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
        framed = self._surrogate.model.preprocessing.framed_size(self._file_size)
        capacity = self._surrogate.capacity(framed)
        draws, passes = draw_views(generators), []
        for start in range(0, len(inputs), capacity):
            few = slice(start, start + capacity)
            compute = partial(self._pass, inputs[few], classes[few], draws[few], loss)
            passes.append(kept("pass", compute))
        gradient, leading = (
            torch.from_numpy(np.concatenate([one[name] for one in passes]))
            for name in ("gradient", "leading")
        )
        self._ever_had_gradient = self._ever_had_gradient or bool(gradient.any())
        if not self._ever_had_gradient:
            raise InputError(
                f"The gradients of {self._surrogate.name} are zero or not finite, so it cannot be "
                "a surrogate. Does it round its input?"
            )
        return gradient.to(inputs.device), leading

    def _pass(
        self, inputs: Inputs, classes: PerImage, draws: Tensor, loss: Callable[[PerImage], PerImage]
    ) -> Arrays:
        surrogate, size = self._surrogate, self._file_size
        leaf = inputs.detach().requires_grad_()
        seen = defend_differentiably(self._defence, leaf, size) if self._defence else leaf
        views = random_views(seen, surrogate.model.preprocessing, size, draws, self._jitter)
        logits = surrogate.logits(views, softened_gradients() if self._soften else None)
        given = classes.to(logits.device)
        leading = torch.where(given == UNKNOWN_CLASS, logits.argmax(dim=1), given)[:, None]
        rivals = logits.scatter(1, leading, -torch.inf).logsumexp(dim=1)
        try:
            gradient = surrogate.gradient(loss(logits.gather(1, leading)[:, 0] - rivals), leaf)
        except InputError:
            if not self._soften:
                raise
            self._soften = False  # Gradient checkpointing cannot rerun a softened layer.
            return self._pass(inputs, classes, draws, loss)
        finite = gradient.nan_to_num(0, 0, 0).contiguous()
        return {"gradient": finite.cpu().numpy(), "leading": leading[:, 0].cpu().numpy()}
