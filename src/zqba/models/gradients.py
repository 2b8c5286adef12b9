"""The gradients that learning and refining follow."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from zqba.defences import Defence
from zqba.defences.transforms import defend_differentiably
from zqba.errors import InputError
from zqba.images import Size
from zqba.models.objectives import Loss
from zqba.models.softening import softened_gradients
from zqba.models.surrogate import Surrogate
from zqba.models.views import Jitter, draw_views, random_views
from zqba.tensors import Inputs, Maps


class Gradients:
    """Of one surrogate, through a defence if one is given, for images of one size."""

    def __init__(
        self, surrogate: Surrogate, jitter: Jitter, file_size: Size, defence: Defence | None = None
    ) -> None:
        self._surrogate, self._jitter, self._file_size = surrogate, jitter, file_size
        self._defence = defence
        self._soften = True
        self._ever_had_gradient = False

    def of(self, loss: Loss, inputs: Inputs, generators: Sequence[np.random.Generator]) -> Maps:
        """The gradient of `loss`, from one softened pass on a random view of each image."""
        framed = self._surrogate.model.preprocessing.framed_size(self._file_size)
        draws = draw_views(generators)
        passes = self._surrogate.in_batches(
            lambda rows: self._pass(loss, rows, inputs[rows], draws[rows]), len(inputs), framed
        )
        gradient = torch.cat(passes)
        self._ever_had_gradient = self._ever_had_gradient or bool(gradient.any())
        if not self._ever_had_gradient:
            raise InputError(
                f"The gradients of {self._surrogate.name} are zero or not finite, so it cannot be "
                "a surrogate. Does it round its input?"
            )
        return gradient.to(inputs.device)

    def _pass(self, loss: Loss, rows: slice, inputs: Inputs, draws: Tensor) -> Maps:
        surrogate, size = self._surrogate, self._file_size
        leaf = inputs.detach().requires_grad_()
        seen = defend_differentiably(self._defence, leaf, size) if self._defence else leaf
        views = random_views(seen, surrogate.model.preprocessing, size, draws, self._jitter)
        activations = surrogate.activations(views, softened_gradients() if self._soften else {})
        try:
            gradient = surrogate.gradient(loss(rows, activations), leaf)
        except InputError:
            if not self._soften:
                raise
            self._soften = False  # Gradient checkpointing cannot rerun a softened layer.
            return self._pass(loss, rows, inputs, draws)
        return gradient.nan_to_num(0, 0, 0).contiguous()
