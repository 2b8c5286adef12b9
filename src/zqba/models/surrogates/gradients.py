"""A surrogate's gradients on random views of an image, which depend on no exact alignment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.core.errors import InputError
from zqba.core.images import Size
from zqba.core.tensors import Inputs, Maps
from zqba.models.defences import Defence
from zqba.models.defences.transforms import defend_differentiably
from zqba.models.surrogates.objectives import Loss
from zqba.models.surrogates.softening import softened_gradients
from zqba.models.surrogates.surrogate import GradientError, Surrogate


class Jitter(NamedTuple):
    """How far a random view may differ from the model's own crop."""

    zoom: float  # The most, as the logarithm of a factor.
    shift: float  # The most, as a share of a side.
    mirror: bool


class Gradients:
    """Takes one surrogate's gradients, through a defence if one is given.

    Its inputs may be shrunken copies of images whose real size is `file_size`.
    """

    def __init__(
        self, surrogate: Surrogate, jitter: Jitter, file_size: Size, defence: Defence | None = None
    ) -> None:
        self._surrogate, self._jitter, self._file_size = surrogate, jitter, file_size
        self._defence = defence
        self._soften = True
        self._ever_had_gradient = False

    def of(self, loss: Loss, inputs: Inputs, generators: Sequence[np.random.Generator]) -> Maps:
        """Returns the gradient of `loss`, from one softened pass on a random view of each image."""
        framed = self._surrogate.model.preprocessing.framed_size(self._file_size)
        # For each image: its zoom, flip and two shifts, from -1 to 1.
        draws = torch.from_numpy(np.stack([each.uniform(-1, 1, 4) for each in generators])).float()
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
        views = self._views(seen, draws)
        activations = surrogate.activations(views, softened_gradients() if self._soften else {})
        try:
            gradient = surrogate.gradient(loss(rows, activations), leaf)
        except GradientError:
            if not self._soften:
                raise
            self._soften = False  # Gradient checkpointing cannot rerun a softened layer.
            return self._pass(loss, rows, inputs, draws)
        return gradient.nan_to_num(0, 0, 0).contiguous()

    def _views(self, inputs: Inputs, draws: Tensor) -> Inputs:
        """Applies the model's resize and crop differentiably, with the zooms, flips and shifts."""
        own, size, jitter = self._surrogate.model.preprocessing, self._file_size, self._jitter
        resized, framed = own.resized_size(size), own.framed_size(size)
        magnification = (jitter.zoom * draws[:, 0]).exp()
        flip = draws[:, 1].sign() if jitter.mirror else 1
        transforms = torch.zeros(len(inputs), 2, 3)
        transforms[:, 0, 0] = magnification * flip * framed[1] / resized[1]
        transforms[:, 1, 1] = magnification * framed[0] / resized[0]
        transforms[:, :, 2] = 2 * jitter.shift * draws[:, 2:]
        grid = F.affine_grid(transforms.to(inputs.device), [len(inputs), 3, *framed], False)
        # A model that does not resample sees single pixels, and interpolation would hide them.
        mode = "nearest" if resized == framed == size else "bilinear"
        return F.grid_sample(inputs, grid, mode, padding_mode="reflection", align_corners=False)
