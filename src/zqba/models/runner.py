"""Running a model on many images, in batches that fit in memory."""

import math
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from zqba.core.batching import batch_scale, map_by_size, map_rasters
from zqba.core.criterion import MISCLASSIFICATION, Criterion
from zqba.core.images import Label, Picture, Size, stack
from zqba.core.library_errors import memory_errors
from zqba.core.tensors import Inputs, Logits, PerImage, Raster
from zqba.models.forward import Context, scores_of
from zqba.models.identity import weights_of
from zqba.models.inspection import inspect_model
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.outputs.thresholds import decision_of
from zqba.models.runtime import Runtime, place
from zqba.models.sources import ModelLike, load_model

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
    """A model that has been loaded, put on its device and inspected on one `sample` image.

    Attributes:
        model: The model, with the settings that the inspection found filled in.
        outputs: The number of classes that are scored.
        decision: How its logits become its answers.
        classifies: False for a backbone, which gives features and no classes.
        weights: Empty where they cannot be seen, as in an ONNX file or behind a server.
    """

    def __init__(
        self, model: ModelLike, sample: Raster, runtime: Runtime, labels: Collection[Label] = ()
    ) -> None:
        placed, self.device = place(load_model(model, runtime.device), runtime.device)
        found = inspect_model(placed, self._inputs([placed.preprocessing.frame(sample)]), labels)
        self.inspection, self.model, self.identity = found, found.model, found.identity
        self.name, self.weights = self.model.name, weights_of(found.modules)
        self.outputs = len(self.model.output_subset or range(found.scores.outputs))
        self.decision = decision_of(self.model, self.outputs)
        self.classifies = found.task.why_features is None
        self._batch_size = runtime.batch_size
        self._most_pixels = sys.maxsize  # In a batch. It falls whenever memory runs out.

    def score(
        self,
        pictures: Sequence[Picture],
        labels: PerImage | None,
        criterion: Criterion | None = None,
    ) -> Scored:
        """Runs the model on the pictures and judges its answers, for every accuracy in a run.

        Without `labels`, each picture is judged against the model's own prediction. Without a
        `criterion`, any wrong answer is a failure.
        """
        logits = self.logits_of([picture.raster for picture in pictures])
        predictions = self.decision.predictions(logits)
        criterion = criterion or self.decision.criterion(MISCLASSIFICATION, {})
        labels = predictions if labels is None else labels
        return Scored(logits, predictions, labels, criterion.is_correct(logits, labels))

    def answers(self, pictures: Sequence[Picture], outputs: OutputsByLabel) -> PerImage | None:
        """Returns the `labels` that `score` takes, given the output of each of the data's."""
        if not outputs:
            return None
        return torch.tensor([self.decision.answer(picture.label, outputs) for picture in pictures])

    @torch.no_grad()
    def logits_of(self, rasters: Sequence[Raster]) -> Logits:
        """Returns the logits, on the CPU, for any number of images of any sizes."""
        return torch.stack(self.map(lambda inputs: self.logits(inputs).cpu(), rasters))

    def logits(self, inputs: Inputs) -> Logits:
        """Returns the logits for one batch that is already resized and cropped."""
        return self._as_scored(self.inspection.scores.as_logits(self._forward(inputs)))

    def scored_outputs(self, logits: Logits) -> Logits:
        """Picks the logits that labels are matched to, out of all that the network gives."""
        subset = self.model.output_subset
        if self.inspection.scores.is_single and 0 in self.decision.thresholds:
            subset = 1, 0  # A single score is that of the positive class.
        return logits[:, list(subset)] if subset else logits

    def map[T](
        self, function: Callable[[Inputs], Iterable[T]], rasters: Sequence[Raster]
    ) -> list[T]:
        """Resizes and crops the rasters for this model, and applies `function` in batches."""
        framed = map_rasters(self.model.preprocessing.frame, rasters)

        def of_group(group: list[int]) -> list[T]:
            def of_batch(rows: slice) -> list[T]:
                return list(function(self._inputs(framed[i] for i in group[rows])))

            batches = self.in_batches(of_batch, len(group), framed[group[0]].shape[:2])
            return [result for batch in batches for result in batch]

        return map_by_size(framed, self.capacity, of_group)

    def capacity(self, size: Size) -> int:
        """Returns how many inputs of this size to run at once."""
        values = CPU_BATCH_VALUES if self.device.type == "cpu" else ACCELERATOR_BATCH_VALUES
        values *= batch_scale(self.device)
        fitting = int(values / (self.inspection.values_per_pixel * size[0] * size[1]))
        return max(min(self._batch_size or fitting, self._most_pixels // math.prod(size)), 1)

    def in_batches[T](self, function: Callable[[slice], T], count: int, size: Size) -> list[T]:
        """Calls `function` on slices of `count` inputs, and halves any that runs out of memory."""
        results: list[T] = []
        start = 0
        while start < count:
            taken = min(self.capacity(size), count - start)
            try:
                with memory_errors(f"running {self.name} on {size[0]}x{size[1]} images"):
                    results.append(function(slice(start, start + taken)))
                start += taken
            except MemoryError:
                if taken == 1:
                    raise
                # The next try comes after this block, since the error holds the pass's tensors.
                self._most_pixels = taken // 2 * math.prod(size)
        return results

    def record(self) -> dict[str, Any]:
        """Returns what a bank or a run keeps about this model, as plain JSON."""
        model = self.model
        return {
            "name": self.name,
            **asdict(self.identity),
            "offset": model.offset,
            "channels": model.channels or "rgb",
            "output": model.output,
            "output_subset": model.output_subset and list(model.output_subset),
            "task": model.task,
            "thresholds": {str(output): at for output, at in self.decision.thresholds.items()},
            "preprocessing": asdict(model.preprocessing),
            "precision": str(model.dtype).removeprefix("torch."),
        }

    def _inputs(self, framed: Iterable[Raster]) -> Inputs:
        return stack(framed).to(self.device).contiguous().float().div_(255)

    def _forward(self, inputs: Inputs, within: Context | None = None) -> Tensor:
        return scores_of(self.model, inputs.to(self.device), within)

    def _as_scored(self, logits: Logits) -> Logits:
        """Keeps the outputs that are scored, and takes any thresholds off them."""
        return self.decision.centred(self.scored_outputs(logits))
