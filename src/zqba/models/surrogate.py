"""A model that attacks may look inside."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.errors import InputError, describe
from zqba.images import PHOTO_SCALE
from zqba.models.devices import bfloat16_pays
from zqba.models.eval_mode import eval_mode
from zqba.models.folding import fast_convolutions, rounded_linears
from zqba.models.rewrites import Function, Rewrite
from zqba.models.runner import Runner
from zqba.models.running import Running
from zqba.models.scores import as_logits
from zqba.models.sources import ModelLike
from zqba.models.sources.server import is_url
from zqba.ssim import WINDOW
from zqba.tensors import Features, Inputs, Logits, Raster

USUAL_CROP = 224 / 256
NO_LAYER = -1


class Activations(NamedTuple):
    features: Features
    logits: Logits


class Surrogate(Runner):
    """Under the precision "auto", runs in bfloat16 where this hardware and network gain by it."""

    def __init__(self, model: ModelLike, sample: Raster, running: Running) -> None:
        if is_url(model):
            raise InputError("A server gives no gradients, so it can be a target but no surrogate.")
        super().__init__(model, sample, running)
        self._classifier_call: int | None = None  # Which of its linear layers makes the logits.
        if running.precision == "auto" and self._gains_from_bfloat16():
            self._bfloat16 = True
            self._fast = fast_convolutions(self._trace, torch.bfloat16) | {
                "linear": rounded_linears(self.weights, torch.bfloat16, self.device)
            }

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
        """The logits, and the input of the linear layer that made them.

        Where there is no such layer to be seen, the outputs themselves stand in for the features.
        """
        calls: list[tuple[Tensor, Tensor]] = []

        def remember(linear: Function, *args: Any, **kwargs: Any) -> Any:
            output = self._fast.get("linear", operator.call)(linear, *args, **kwargs)
            if output.ndim == 2 and max(output.shape[1], 2) == self.outputs:
                calls.append((args[0] if args else kwargs["input"], output))
            return output

        logits = self.logits(inputs, {**(rewrites or {}), "linear": remember})
        if self._classifier_call is None:
            self._classifier_call = _source_of(logits, [output for _, output in calls])
        if self._classifier_call == NO_LAYER:
            return Activations(logits, logits)
        return Activations(calls[self._classifier_call][0].float(), logits)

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


@torch.no_grad()
def _source_of(logits: Logits, candidates: Sequence[Tensor]) -> int:
    """Which layer's output became the logits, up to a softmax or a temperature.

    The last is not always the one: a network may also run an auxiliary classifier.
    """

    def centred(scores: Tensor) -> Tensor:
        scores = as_logits(scores, probabilities=False)
        return (scores - scores.mean(dim=1, keepdim=True)).flatten()

    likeness = {
        call: F.cosine_similarity(centred(output), centred(logits), dim=0).item()
        for call, output in enumerate(candidates)
        if len(output) == len(logits)
    }
    best = max(reversed(likeness), key=likeness.__getitem__, default=NO_LAYER)
    return best if likeness.get(best, 0) > 0.9 else NO_LAYER
