"""A model that attacks may look inside."""

import operator
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from zqba.budget.ssim import WINDOW
from zqba.core.errors import InputError, describe
from zqba.core.images import PHOTO_SCALE, Label, Size, size_of
from zqba.core.tensors import Features, Inputs, Logits, Raster
from zqba.models.eval_mode import is_observer
from zqba.models.forward import running
from zqba.models.outputs.scores import ScoresError, as_logits
from zqba.models.rewrites import Function, Rewrite, Rewriting, operation
from zqba.models.runner import Runner
from zqba.models.runtime import Runtime, bfloat16_pays
from zqba.models.sources import ModelLike
from zqba.models.sources.server import is_url
from zqba.models.surrogates import folding
from zqba.models.surrogates.last_layers import SoftmaxInputs, source_of
from zqba.models.trace import Trace

Rewrites = Mapping[str, Rewrite]

USUAL_CROP = 224 / 256
ATTENTION = "scaled_dot_product_attention"


class GradientError(InputError):
    """The backward pass through a surrogate failed."""


class Activations(NamedTuple):
    features: Features
    logits: Logits


class Surrogate(Runner):
    """A model whose layers are rewritten for speed, and for the gradients that attacks want.

    Under the precision "auto", it runs in bfloat16 where this hardware and network gain by it.
    """

    def __init__(
        self, model: ModelLike, sample: Raster, runtime: Runtime, labels: Collection[Label] = ()
    ) -> None:
        if is_url(model):
            raise InputError("A server gives no gradients, so it can be a target but no surrogate.")
        super().__init__(model, sample, runtime, labels)
        # A network's path through its layers may depend on the size of its input.
        self._classifier_calls: dict[Size, int | None] = {}
        self._unfolded_sizes: set[Size] = set()
        self._bfloat16 = False

        inputs, trace = self._inputs([self.model.preprocessing.frame(sample)]), Trace()
        with torch.no_grad():
            self._forward(inputs, trace.recording())
        self.has_attention = any(operation(call.function) == ATTENTION for call in trace.calls)
        self._convolutions = folding.find_convolutions(trace)
        self._fast = folding.fast_convolutions(self._convolutions, self.model.dtype)
        if not (self._convolutions and self._fast_layers_agree(inputs)):
            self._fast = {}
        elif runtime.precision == "auto" and self._gains_from_bfloat16():
            self._bfloat16 = True
            self._fast = folding.fast_convolutions(self._convolutions, torch.bfloat16)
            self._fast["linear"] = folding.rounded_linears(
                self.weights, torch.bfloat16, self.device
            )

    def record(self) -> dict[str, Any]:
        return super().record() | ({"precision": "bfloat16"} if self._bfloat16 else {})

    @property
    def scale(self) -> int:
        """The short side beyond which this model, and targets like it, see no more detail."""
        preprocessing = self.model.preprocessing
        if preprocessing.resize is None:
            return PHOTO_SCALE
        side = min(preprocessing.framed_size((PHOTO_SCALE, PHOTO_SCALE)))
        return max(round(side / USUAL_CROP), WINDOW)

    def logits(self, inputs: Inputs, rewrites: Rewrites | None = None) -> Logits:
        """Returns the logits from before any closing softmax, with `rewrites` applied."""
        softmax_inputs = SoftmaxInputs()
        scores = self._fast_scores(inputs, {**softmax_inputs.rewrites, **(rewrites or {})})
        if (logits := softmax_inputs.behind(scores)) is not None:
            return self._as_scored(as_logits(logits, probabilities=False))
        return self._as_scored(self.inspection.scores.as_logits(scores))

    def activations(self, inputs: Inputs, rewrites: Rewrites | None = None) -> Activations:
        """Returns the logits, and the input of the linear layer that made them.

        Where there is no such layer to be seen, the outputs themselves stand in for the features.
        """
        calls: list[tuple[Tensor, Tensor]] = []

        def remember(linear: Function, *args: Any, **kwargs: Any) -> Any:
            output = self._fast.get("linear", operator.call)(linear, *args, **kwargs)
            if output.ndim == 2 and max(output.shape[1], 2) == self.inspection.scores.outputs:
                calls.append((args[0] if args else kwargs["input"], output))
            return output

        logits = self.logits(inputs, {**(rewrites or {}), "linear": remember})
        if (size := size_of(inputs)) not in self._classifier_calls:
            made = [self._as_scored(as_logits(output, probabilities=False)) for _, output in calls]
            self._classifier_calls[size] = source_of(logits, made)
        if (call := self._classifier_calls[size]) is None:
            return Activations(logits, logits)
        return Activations(calls[call][0].float(), logits)

    def gradient(self, objective: Tensor, inputs: Tensor) -> Tensor:
        """Returns the gradient for `inputs` alone, so none is computed or stored for a weight."""
        try:
            # Gradient checkpointing runs the network again, which must not update batch norm.
            with running(self.model, *self.inspection.modules):
                return torch.autograd.grad(objective.sum(), inputs)[0]
        except (RuntimeError, folding.UntracedPathError) as error:
            raise GradientError(
                f"{self.name} gives no gradients ({describe(error)}). A surrogate must be a torch "
                "model without no_grad, detach or re-entrant checkpointing."
            ) from error

    def _fast_scores(self, inputs: Inputs, rewrites: Rewrites) -> Tensor:
        """Runs the fast layers or, at a size where they fail, the network's own."""
        if self._fast and size_of(inputs) not in self._unfolded_sizes:
            with suppress(ScoresError):
                return self._forward(inputs, self._rewritten({**self._fast, **rewrites}))
        scores = self._forward(inputs, self._rewritten(rewrites))
        self._unfolded_sizes.add(size_of(inputs))
        return scores

    @contextmanager
    def _rewritten(self, rewrites: Rewrites) -> Iterator[None]:
        autocast = torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16)
        with autocast, Rewriting(rewrites):
            yield

    @torch.enable_grad()
    def _fast_layers_agree(self, inputs: Inputs) -> bool:
        """Returns whether the fast layers give the network's own scores and gradients.

        A trace cannot see everything, and gradient checkpointing reruns layers without rewrites.
        """

        def run(rewrites: Rewrites) -> tuple[Tensor, Tensor]:
            leaf = inputs.detach().requires_grad_()
            scores = self._forward(leaf, self._rewritten(rewrites))
            return scores, self.gradient(scores.amax(dim=1), leaf)

        try:
            (scores, gradient), (fast_scores, fast_gradient) = run({}), run(self._fast)
        except ScoresError, GradientError:
            return False
        tolerance = 1e-4 * max(scores.abs().max().item(), 1)
        same_gradient = bool((fast_gradient - gradient).norm() <= 0.05 * gradient.norm())
        return same_gradient and torch.allclose(fast_scores, scores, rtol=0, atol=tolerance)

    def _gains_from_bfloat16(self) -> bool:
        # Fake quantisation has no bfloat16 kernels.
        if self.model.dtype != torch.float32 or any(map(is_observer, self.inspection.modules)):
            return False
        layers = (call.args for call in self._convolutions)
        depthwise = any(groups > 1 and weight.shape[1] == 1 for _, weight, *_, groups in layers)
        return bfloat16_pays(self.device, depthwise=depthwise)
