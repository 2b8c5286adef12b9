"""Running somebody else's network quickly, in eval mode, and leaving it as it was."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from zqba.batching import map_by_size, map_rasters
from zqba.errors import InputError, describe
from zqba.images import Picture, Size, stack
from zqba.models.devices import place
from zqba.models.eval_mode import eval_mode
from zqba.models.folding import fast_convolutions
from zqba.models.identity import Identity, fingerprint, response
from zqba.models.model import Model
from zqba.models.rewrites import Rewrite, Rewriting
from zqba.models.running import Running
from zqba.models.scores import Unsquashing, as_logits, look_like_probabilities, read_scores
from zqba.models.sources import ModelLike, load_model
from zqba.models.tracing import Trace
from zqba.tensors import Inputs, Logits, Raster

T = TypeVar("T")

# A batch is sized by its largest activation. On a CPU that stays under the 32 MB up to which the
# allocator reuses memory; elsewhere it fills the chip.
CPU_BATCH_VALUES = 7 * 2**20
ACCELERATOR_BATCH_VALUES = 2**26


class Runner:
    """A model made ready on one sample image, which shows its structure and number of classes."""

    def __init__(self, model: ModelLike, sample: Raster, running: Running) -> None:
        self.model: Model
        self.model, self.device = place(load_model(model), running.device)
        self._batch_size = running.batch_size
        self._dtype = _own_dtype(self.model)
        self._bfloat16 = False
        self._fast: Mapping[str, Rewrite] = {}
        self._trace = Trace()

        inputs = self._inputs([self.model.preprocessing.frame(sample)])
        with torch.no_grad():
            with eval_mode(self.model.network) as modules, self._trace:
                plain = self._scores(inputs, {})
            self._fast = fast_convolutions(self._trace, self._dtype)
            if self._trace.convolutions and not self._reproduces(plain, inputs):
                self._fast = {}
            self._probabilities = self._gives_probabilities(plain, inputs)
        self._modules = list(modules)
        self._values_per_pixel = self._trace.largest_tensor / inputs[0, 0].numel()
        self.outputs = max(plain.shape[1], 2)
        self._response = None if self.model.remote else response(self.logits, inputs)

    @property
    def name(self) -> str:
        return self.model.name

    @cached_property
    def identity(self) -> Identity:
        return Identity(fingerprint(self.weights), self._response)

    @property
    def weights(self) -> list[Tensor]:
        """Empty where they cannot be seen, as in an ONNX file or behind a server."""
        return list({w: None for m in self._modules for w in m.parameters(recurse=False)})

    def record(self) -> dict[str, Any]:
        """What a bank or a run keeps about this model."""
        return {
            "name": self.name,
            **asdict(self.identity),
            "offset": self.model.offset,
            "preprocessing": asdict(self.model.preprocessing),
            "precision": "bfloat16" if self._bfloat16 else str(self._dtype).removeprefix("torch."),
        }

    def capacity(self, size: Size) -> int:
        """How many inputs of this size to run at once."""
        values = CPU_BATCH_VALUES if self.device.type == "cpu" else ACCELERATOR_BATCH_VALUES
        fitting = int(values / (self._values_per_pixel * size[0] * size[1]))
        return self._batch_size or max(fitting, 1)

    def map(self, function: Callable[[Inputs], Iterable[T]], rasters: Sequence[Raster]) -> list[T]:
        """Applies `function` to batches of the rasters as this model frames them."""
        framed = map_rasters(self.model.preprocessing.frame, rasters)
        return map_by_size(
            framed, self.capacity, lambda group: function(self._inputs(framed[i] for i in group))
        )

    def predict(self, pictures: Sequence[Picture]) -> np.ndarray:
        return self.classes_of([picture.raster for picture in pictures])

    def classes_of(self, rasters: Sequence[Raster]) -> np.ndarray:
        return self.logits_of(rasters).argmax(dim=1).numpy()

    @torch.no_grad()
    def logits_of(self, rasters: Sequence[Raster]) -> Logits:
        return torch.stack(self.map(lambda inputs: self.logits(inputs).cpu(), rasters))

    def logits(self, inputs: Inputs, rewrites: Mapping[str, Rewrite] | None = None) -> Logits:
        """Scores for inputs that are already framed."""
        unsquashing = Unsquashing()
        scores = self._scores(inputs, {**unsquashing.rewrites, **(rewrites or {})})
        if max(scores.shape[1], 2) != self.outputs:
            raise InputError(
                f"{self.name} gave {self.outputs} scores for one image and {scores.shape[1]} for "
                "another. Check that it is a classifier, and that it did not change."
            )
        if (logits := unsquashing.behind(scores)) is not None:
            return as_logits(logits, probabilities=False)
        if self._probabilities and not look_like_probabilities(scores):
            raise InputError(
                f"Cannot tell whether {self.name} returns logits or probabilities. Make it return "
                "a logit for each class, with two for a binary classifier."
            )
        return as_logits(scores, probabilities=self._probabilities)

    def _scores(self, inputs: Inputs, rewrites: Mapping[str, Rewrite]) -> Tensor:
        normalised = self.model.preprocessing.normalise(inputs.to(self.device)).to(self._dtype)
        try:
            with (
                eval_mode(self.model.network),
                torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16),
                Rewriting({**self._fast, **rewrites}),
            ):
                output = self.model.network(normalised)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{self.name} failed on a batch shaped {tuple(inputs.shape)} ({describe(error)}). "
                "If it needs another size, add ,size=HEIGHTxWIDTH to its name."
            ) from error
        return read_scores(output, len(inputs), self.name)

    def _inputs(self, framed: Iterable[Raster]) -> Inputs:
        return stack(framed).to(self.device).contiguous().float().div_(255)

    def _reproduces(self, plain: Tensor, inputs: Inputs) -> bool:
        """A trace cannot see everything, such as a detour through NumPy, so check the outcome."""
        with suppress(InputError):
            tolerance = 1e-4 * max(plain.abs().max().item(), 1)
            return torch.allclose(self._scores(inputs, {}), plain, rtol=0, atol=tolerance)
        return False

    def _gives_probabilities(self, scores: Tensor, inputs: Inputs) -> bool:
        """A lone logit may fall in 0..1 on the sample, but hardly on very different images too."""
        if self.model.remote and scores.shape[1] > 1:
            return False  # Only its highest score is used, which is the same either way.
        others = 1 - inputs, inputs.round(), inputs * 0, inputs**0, inputs * 97 % 1
        return look_like_probabilities(scores) and all(
            look_like_probabilities(self._scores(other, {})) for other in others
        )


def _own_dtype(model: Model) -> torch.dtype:
    weights = model.network.parameters() if isinstance(model.network, nn.Module) else ()
    return next((w.dtype for w in weights if w.is_floating_point()), torch.float32)
