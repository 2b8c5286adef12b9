"""A model that attacks may look inside."""

import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from zqba.errors import InputError, describe
from zqba.images import PHOTO_SCALE
from zqba.models.devices import bfloat16_pays
from zqba.models.eval_mode import eval_mode
from zqba.models.folding import fast_convolutions, rounded_linears
from zqba.models.rewrites import Function, Rewrite
from zqba.models.runner import Runner
from zqba.models.running import Running
from zqba.models.sources import ModelLike
from zqba.models.sources.server import is_url
from zqba.ssim import WINDOW
from zqba.tensors import Features, Inputs, Logits, Raster

USUAL_CROP = 224 / 256


class Activations(NamedTuple):
    features: Features
    logits: Logits


class Surrogate(Runner):
    """Under the precision "auto", runs in bfloat16 where this hardware and network gain by it."""

    def __init__(self, model: ModelLike, sample: Raster, running: Running) -> None:
        if is_url(model):
            raise InputError("A server gives no gradients, so it can be a target but no surrogate.")
        super().__init__(model, sample, running)
        if running.precision == "auto" and self._gains_from_bfloat16():
            self._bfloat16 = True
            self._fast = fast_convolutions(self._trace, torch.bfloat16)
            self._fast = {**self._fast, "linear": rounded_linears(self.weights, torch.bfloat16)}

    @property
    def scale(self) -> int:
        """The short side beyond which this model, and targets like it, see no more detail."""
        preprocessing = self.model.preprocessing
        if preprocessing.resize is None:
            return PHOTO_SCALE
        side = min(preprocessing.framed_size((PHOTO_SCALE, PHOTO_SCALE)))
        return max(round(side / USUAL_CROP), WINDOW)

    def activations(
        self, inputs: Inputs, rewrites: Mapping[str, Rewrite] | None = None
    ) -> Activations:
        """The logits, and what the last linear layer made them from.

        Where there is no such layer to be seen, the outputs themselves stand in for the features.
        """
        last: list[Tensor] = []

        def remember(linear: Function, *args: Any, **kwargs: Any) -> Any:
            output = self._fast.get("linear", operator.call)(linear, *args, **kwargs)
            last[:] = [args[0] if args else kwargs["input"], output]
            return output

        logits = self.logits(inputs, {**(rewrites or {}), "linear": remember})
        makes_logits = last and last[1].shape in (logits.shape, (len(logits), 1))
        return Activations(last[0].float() if makes_logits else logits, logits)

    def gradient(self, objective: Tensor, inputs: Tensor) -> Tensor:
        """With respect to `inputs` alone, so no weight gradient is computed or stored."""
        try:
            # Gradient checkpointing runs the network again, which must not update batch norm.
            with eval_mode(self.model.network):
                return torch.autograd.grad(objective.sum(), inputs)[0]
        except RuntimeError as error:
            raise InputError(
                f"{self.name} gives no gradients ({describe(error)}). A surrogate must be a torch "
                "model without no_grad, detach or re-entrant checkpointing."
            ) from error

    def _reproduces(self, plain: Tensor, inputs: Inputs) -> bool:
        """Gradient checkpointing reruns layers without the rewrites, so compare gradients too."""

        def gradient_under(rewrites: Mapping[str, Rewrite]) -> Tensor:
            leaf = inputs.detach().requires_grad_()
            return self.gradient(self._scores(leaf, rewrites).amax(dim=1), leaf)

        with torch.enable_grad(), suppress(InputError):
            expected = gradient_under(dict.fromkeys(self._fast, operator.call))
            close = (gradient_under({}) - expected).norm() <= 0.05 * expected.norm()
            return bool(close) and super()._reproduces(plain, inputs)
        return False

    def _gains_from_bfloat16(self) -> bool:
        convolutions = self._trace.convolutions.values()
        if not (self._fast and convolutions and self._dtype == torch.float32):
            return False
        depthwise = any(c.groups > 1 and c.weight.shape[1] == 1 for c in convolutions)
        return bfloat16_pays(self.device, depthwise=depthwise)
