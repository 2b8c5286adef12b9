"""Running somebody else's network as it was written, in eval mode, and leaving it as it was."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from zqba.core.batching import map_by_size, map_rasters
from zqba.core.criterion import MISCLASSIFICATION, Criterion
from zqba.core.errors import InputError, describe
from zqba.core.images import Label, Picture, Size, stack
from zqba.core.tensors import Inputs, Logits, PerImage, Raster
from zqba.models.digest import ModelDigest, tensor_digest
from zqba.models.eval_mode import eval_mode
from zqba.models.identity import Identity, fingerprint, probe, response
from zqba.models.memory import BatchLimit, memory_errors
from zqba.models.model import ForwardError, Model
from zqba.models.observation import Observation
from zqba.models.outputs.class_subset import with_output_subset
from zqba.models.outputs.classes import outputs_needed
from zqba.models.outputs.output_choice import Hints, choose_output
from zqba.models.outputs.scores import as_logits, look_like_probabilities, read_scores
from zqba.models.outputs.tasks import why_another_task, why_features
from zqba.models.runtime import Runtime, place
from zqba.models.sources import ModelLike, load_model
from zqba.models.torch_flags import full_precision, uncompiled

T = TypeVar("T")

# A batch is sized by its largest activation. On a CPU that stays under the 32 MB up to which the
# allocator reuses memory; elsewhere it fills the chip.
CPU_BATCH_VALUES = 7 * 2**20
ACCELERATOR_BATCH_VALUES = 2**26


class Scored(NamedTuple):
    """A model's answers for some pictures, and whether each is correct by a criterion."""

    logits: Logits
    predictions: PerImage
    labels: PerImage
    correct: PerImage


class Runner:
    """A model made ready on one sample image, which shows its channels, output and classes.

    `labels` are the data's classes, which help to tell scores from a network's other outputs.

    Attributes:
        model: The model, with the settings that were found filled in.
        outputs: The number of classes that are scored.
        ends_in_normalisation: Whether no layer follows its last batch norm or layer norm.
    """

    def __init__(
        self, model: ModelLike, sample: Raster, runtime: Runtime, labels: Collection[Label] = ()
    ) -> None:
        self.model: Model
        self.model, self.device = place(load_model(model, runtime.device), runtime.device)
        self._batch_size, self._limit = runtime.batch_size, BatchLimit(self.name)
        self._dtype = _own_dtype(self.model)
        self._modules: list[nn.Module] = []

        inputs = self._inputs([self.model.preprocessing.frame(sample)])
        with torch.no_grad():
            scores, seen = self._find_channels(inputs, labels)
            self._digest = self._take_digest(inputs, seen)
            self._probabilities = self._gives_probabilities(scores, inputs)
        self._why_features = why_features(self.model, scores, seen)
        self._why_another_task = why_another_task(
            self.model, scores, seen, adds_up_to_one=self._probabilities
        )
        self.ends_in_normalisation = seen.ends_in_normalisation
        self._values_per_pixel = max(seen.largest_tensor / inputs[0, 0].numel(), 3)
        self._all_outputs = max(scores.shape[1], 2)
        self._probed = None if self.model.remote else probe(self._plain_logits, inputs)
        if self.classifies:
            self.model = with_output_subset(self.model, self._all_outputs)
        self.outputs = len(self.model.output_subset or range(self._all_outputs))

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def classifies(self) -> bool:
        """False for a backbone, which gives features and no classes."""
        return self._why_features is None

    @cached_property
    def identity(self) -> Identity:
        return Identity(fingerprint(self.weights), response(self._probed), self._digest)

    @property
    def weights(self) -> list[Tensor]:
        """Empty where they cannot be seen, as in an ONNX file or behind a server."""
        return list({w: None for m in self._modules for w in m.parameters(recurse=False)})

    def record(self) -> dict[str, Any]:
        """What a bank or a run keeps about this model, as plain JSON."""
        model = self.model
        return {
            "name": self.name,
            **asdict(self.identity),
            # A function may compute where no digest can see, and `response` has only a few logits.
            "response_digest": None if self._probed is None else tensor_digest(self._probed).hex(),
            "offset": model.offset,
            "channels": model.channels or "rgb",
            "output": model.output,
            "output_subset": model.output_subset and list(model.output_subset),
            "preprocessing": asdict(model.preprocessing),
            "precision": str(self._dtype).removeprefix("torch."),
        }

    def fed_as(self, model: Model) -> Self:
        """The same prepared network, with the mean, std and channel order of `model`."""
        other = copy.copy(self)
        other.model = model
        return other

    def capacity(self, size: Size) -> int:
        """How many inputs of this size to run at once."""
        values = CPU_BATCH_VALUES if self.device.type == "cpu" else ACCELERATOR_BATCH_VALUES
        fitting = int(values / (self._values_per_pixel * size[0] * size[1]))
        return self._limit.capped(self._batch_size or max(fitting, 1), size)

    def in_batches(self, function: Callable[[slice], T], count: int, size: Size) -> list[T]:
        """Calls `function` on slices of `count` inputs of this size that fit in memory."""
        return self._limit.run(function, count, size, self.capacity(size))

    def map(self, function: Callable[[Inputs], Iterable[T]], rasters: Sequence[Raster]) -> list[T]:
        """Applies `function` to batches of the rasters as this model frames them."""
        framed = map_rasters(self.model.preprocessing.frame, rasters)

        def of_group(group: list[int]) -> list[T]:
            def of_batch(rows: slice) -> list[T]:
                return list(function(self._inputs(framed[i] for i in group[rows])))

            batches = self.in_batches(of_batch, len(group), framed[group[0]].shape[:2])
            return [result for batch in batches for result in batch]

        return map_by_size(framed, self.capacity, of_group)

    def predict(self, pictures: Sequence[Picture]) -> np.ndarray:
        return self.classes_of([picture.raster for picture in pictures])

    def classes_of(self, rasters: Sequence[Raster]) -> np.ndarray:
        return self.logits_of(rasters).argmax(dim=1).numpy()

    def score(
        self,
        pictures: Sequence[Picture],
        labels: PerImage | None,
        criterion: Criterion = MISCLASSIFICATION,
    ) -> Scored:
        """Runs the model on the pictures and judges its answers. Every accuracy comes from here.

        Without `labels`, each picture is judged against the model's own prediction.
        """
        logits = self.logits_of([picture.raster for picture in pictures])
        predictions = logits.argmax(dim=1)
        labels = predictions if labels is None else labels
        return Scored(logits, predictions, labels, criterion.is_correct(logits, labels))

    @torch.no_grad()
    def logits_of(self, rasters: Sequence[Raster]) -> Logits:
        return torch.stack(self.map(lambda inputs: self.logits(inputs).cpu(), rasters))

    def logits(self, inputs: Inputs) -> Logits:
        """Scores for inputs that are already framed."""
        return self.in_subset(self._plain_logits(inputs))

    def in_subset(self, logits: Logits) -> Logits:
        """Of the logits for all the network's outputs, those of the classes that are scored."""
        return logits[:, list(self.model.output_subset)] if self.model.output_subset else logits

    def _plain_logits(self, inputs: Inputs) -> Logits:
        return self._as_logits(self._scores(inputs))

    def _as_logits(self, scores: Tensor) -> Logits:
        if max(scores.shape[1], 2) != self._all_outputs:
            raise InputError(
                f"{self.name} gave {self._all_outputs} scores for one image and {scores.shape[1]} "
                "for another. Check that it is a classifier, and that it did not change."
            )
        if self._probabilities and not look_like_probabilities(scores):
            raise InputError(
                f"Cannot tell whether {self.name} returns logits or probabilities. Make it return "
                "a logit for each class, with two for a binary classifier."
            )
        return as_logits(scores, probabilities=self._probabilities)

    def _scores(self, inputs: Inputs, within: AbstractContextManager[Any] | None = None) -> Tensor:
        return read_scores(self._forward(inputs, within), len(inputs), self.name, self.model.output)

    def _forward(self, inputs: Inputs, within: AbstractContextManager[Any] | None = None) -> Any:
        normalised = self.model.normalise(inputs.to(self.device)).to(self._dtype)
        try:
            with self._running(), within or nullcontext():
                return self.model.network(normalised)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise ForwardError(
                f"{self.name} failed on a batch shaped {tuple(normalised.shape)} "
                f"({describe(error)}). If it needs another size, add ,size=HEIGHTxWIDTH to its "
                "name."
            ) from error

    @contextmanager
    def _running(self) -> Iterator[None]:
        """What the network's own code runs in, forwards or backwards."""
        try:
            with (
                memory_errors(f"running {self.name}"),
                full_precision(),
                uncompiled(),
                eval_mode(self.model.network, *self._modules),
            ):
                yield
        except SystemExit as error:
            raise InputError(
                f"{self.name} called sys.exit({error.code!r}) while it ran, so it gave no scores. "
                "Remove that call from the model, or fix what leads to it."
            ) from error

    def _inputs(self, framed: Iterable[Raster]) -> Inputs:
        return stack(framed).to(self.device).contiguous().float().div_(255)

    def _find_channels(
        self, inputs: Inputs, labels: Collection[Label]
    ) -> tuple[Tensor, Observation]:
        """A network is grey if it takes one channel and not three. Some convert RGB themselves."""
        try:
            return self._find_output(inputs, labels)
        except ForwardError as in_colour:
            if self.model.channels or self.model.remote:
                raise
            self.model = replace(self.model, channels="grey")
            try:
                return self._find_output(inputs, labels)
            except InputError:
                first = next((weight for weight in self.weights if weight.ndim > 1), None)
                if first is not None and first.ndim == 4 and first.shape[1] == 1:
                    raise
                raise in_colour from in_colour.__cause__

    def _find_output(self, inputs: Inputs, labels: Collection[Label]) -> tuple[Tensor, Observation]:
        model, seen = self.model, Observation()
        with eval_mode(model.network) as modules:
            try:
                output = self._forward(inputs, seen.watching())
            finally:
                self._modules = list(modules)
        key = model.output
        if key is None:
            counts = [len(names) for names in (model.classes, model.own_classes) if names]
            named = {count + extra for count in counts for extra in (0, max(model.offset, 0))}
            opaque = any(isinstance(module, torch.jit.ScriptModule) for module in self._modules)
            hints = Hints(named, outputs_needed(labels, model), seen.feeds_a_linear_layer, opaque)
            key = choose_output(output, len(inputs), self.name, hints)
        scores = read_scores(output, len(inputs), self.name, key)
        self.model = replace(model, output=key)
        return scores, seen

    def _take_digest(self, inputs: Inputs, first: Observation) -> str | None:
        if self.model.remote:
            return self.model.source_digest
        digest, second = ModelDigest(self._modules, first), Observation()
        self._forward(inputs, second.watching())
        return digest.after(second, self.model.source_digest)

    def _gives_probabilities(self, scores: Tensor, inputs: Inputs) -> bool:
        """A lone logit may fall in 0..1 on the sample, but hardly on very different images too."""
        if self.model.remote and scores.shape[1] > 1:
            return False  # Only its highest score is used, which is the same either way.

        def may_be_probabilities(other: Inputs) -> bool:
            if self.model.remote:  # Its failures are the connection's, and must be reported.
                return look_like_probabilities(self._scores(other))
            with suppress(InputError):  # One that standardises each image gives NaN for black.
                return look_like_probabilities(self._scores(other))
            return True

        others = 1 - inputs, inputs.round(), inputs * 0, inputs**0, inputs * 97 % 1
        return look_like_probabilities(scores) and all(map(may_be_probabilities, others))


def _own_dtype(model: Model) -> torch.dtype:
    weights = model.network.parameters() if isinstance(model.network, nn.Module) else ()
    return next((w.dtype for w in weights if w.is_floating_point()), torch.float32)
