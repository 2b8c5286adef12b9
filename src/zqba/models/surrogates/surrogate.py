"""A model that attacks may look inside."""

import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.budget.ssim import WINDOW
from zqba.core.errors import InputError, describe
from zqba.core.images import PHOTO_SCALE, Label, Size, size_of
from zqba.core.tensors import Features, Inputs, Logits, Raster
from zqba.models.eval_mode import is_observer
from zqba.models.outputs.scores import Unsquashing, as_logits
from zqba.models.rewrites import Function, Rewrite, Rewriting
from zqba.models.runner import Runner
from zqba.models.runtime import Runtime, bfloat16_pays
from zqba.models.sources import ModelLike
from zqba.models.sources.server import is_url
from zqba.models.surrogates.folding import UntracedPathError, fast_convolutions, rounded_linears
from zqba.models.surrogates.tracing import Trace

USUAL_CROP = 224 / 256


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

        inputs, self._trace = self._inputs([self.model.preprocessing.frame(sample)]), Trace()
        with torch.no_grad():
            plain = self._scores(inputs, self._trace)
        self._fast: Mapping[str, Rewrite] = fast_convolutions(self._trace, self._dtype)
        if not (self._trace.convolutions and self._reproduces(plain, inputs)):
            self._fast = {}
        if runtime.precision == "auto" and self._gains_from_bfloat16():
            self._bfloat16 = True
            self._fast = fast_convolutions(self._trace, torch.bfloat16) | {
                "linear": rounded_linears(self.weights, torch.bfloat16, self.device)
            }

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

    def logits(self, inputs: Inputs, rewrites: Mapping[str, Rewrite] | None = None) -> Logits:
        """Scores for inputs that are already framed, from before any closing softmax."""
        unsquashing = Unsquashing()
        scores = self._fast_scores(inputs, {**unsquashing.rewrites, **(rewrites or {})})
        if (logits := unsquashing.behind(scores)) is not None:
            return self.in_subset(as_logits(logits, probabilities=False))
        return self.in_subset(self._as_logits(scores))

    def activations(
        self, inputs: Inputs, rewrites: Mapping[str, Rewrite] | None = None
    ) -> Activations:
        """The logits, and the input of the linear layer that made them.

        Where there is no such layer to be seen, the outputs themselves stand in for the features.
        """
        calls: list[tuple[Tensor, Tensor]] = []

        def remember(linear: Function, *args: Any, **kwargs: Any) -> Any:
            output = self._fast.get("linear", operator.call)(linear, *args, **kwargs)
            if output.ndim == 2 and max(output.shape[1], 2) == self._all_outputs:
                calls.append((args[0] if args else kwargs["input"], output))
            return output

        logits = self.logits(inputs, {**(rewrites or {}), "linear": remember})
        if (size := size_of(inputs)) not in self._classifier_calls:
            made = [self.in_subset(as_logits(output, probabilities=False)) for _, output in calls]
            self._classifier_calls[size] = _source_of(logits, made)
        if (call := self._classifier_calls[size]) is None:
            return Activations(logits, logits)
        return Activations(calls[call][0].float(), logits)

    def gradient(self, objective: Tensor, inputs: Tensor) -> Tensor:
        """With respect to `inputs` alone, so no weight gradient is computed or stored."""
        try:
            # Gradient checkpointing runs the network again, which must not update batch norm.
            with self._running():
                return torch.autograd.grad(objective.sum(), inputs)[0]
        except (RuntimeError, UntracedPathError) as error:
            raise InputError(
                f"{self.name} gives no gradients ({describe(error)}). A surrogate must be a torch "
                "model without no_grad, detach or re-entrant checkpointing."
            ) from error

    def _fast_scores(self, inputs: Inputs, rewrites: Mapping[str, Rewrite]) -> Tensor:
        """On the prepared layers or, at a size where they do not fit, on the network's own."""
        if not self._fast or (size := size_of(inputs)) in self._unfolded_sizes:
            return self._scores(inputs, self._rewritten(rewrites))
        with suppress(InputError, UntracedPathError):
            return self._scores(inputs, self._rewritten({**self._fast, **rewrites}))
        scores = self._scores(inputs, self._rewritten(rewrites))
        self._unfolded_sizes.add(size)
        return scores

    @contextmanager
    def _rewritten(self, rewrites: Mapping[str, Rewrite]) -> Iterator[None]:
        autocast = torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16)
        with autocast, Rewriting(rewrites):
            yield

    def _reproduces(self, plain: Tensor, inputs: Inputs) -> bool:
        """Whether the prepared layers give the network's own scores and gradients.

        A trace cannot see everything, and gradient checkpointing reruns layers without rewrites.
        """

        def gradient_under(rewrites: Mapping[str, Rewrite]) -> Tensor:
            leaf = inputs.detach().requires_grad_()
            return self.gradient(self._scores(leaf, self._rewritten(rewrites)).amax(dim=1), leaf)

        with suppress(InputError, UntracedPathError):
            with torch.no_grad():
                fast = self._scores(inputs, self._rewritten(self._fast))
            with torch.enable_grad():
                expected = gradient_under({})
                close = (gradient_under(self._fast) - expected).norm() <= 0.05 * expected.norm()
            tolerance = 1e-4 * max(plain.abs().max().item(), 1)
            return bool(close) and torch.allclose(fast, plain, rtol=0, atol=tolerance)
        return False

    def _gains_from_bfloat16(self) -> bool:
        convolutions = self._trace.convolutions.values()
        if not (self._fast and convolutions and self._dtype == torch.float32):
            return False
        if any(map(is_observer, self._modules)):  # Fake quantisation has no bfloat16 kernels.
            return False
        depthwise = any(c.groups > 1 and c.weight.shape[1] == 1 for c in convolutions)
        return bfloat16_pays(self.device, depthwise=depthwise)


@torch.no_grad()
def _source_of(logits: Logits, candidates: Sequence[Tensor]) -> int | None:
    """Which layer's output became the logits, up to a softmax or a temperature.

    The last is not always the one: a network may also run an auxiliary classifier. They are
    counted from the end, because an abandoned pass on folded layers may have left some in front.
    """

    def centred(scores: Tensor) -> Tensor:
        return (scores - scores.mean(dim=1, keepdim=True)).flatten()

    likeness = {
        call: F.cosine_similarity(centred(output), centred(logits), dim=0).item()
        for call, output in enumerate(candidates, start=-len(candidates))
        if len(output) == len(logits)
    }
    best = max(reversed(likeness), key=likeness.__getitem__, default=0)
    return best if likeness.get(best, 0) > 0.9 else None
