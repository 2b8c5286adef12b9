"""Optimising patterns against surrogates, through the real shaping and budget."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.attacks.banks.patterns import tiled
from zqba.attacks.banks.visibility_penalty import VisibilityPenalty
from zqba.budget import Budget
from zqba.budget.image_kinds import deliverable
from zqba.budget.projection import FIRST_STRENGTH, Projection, unit
from zqba.budget.shaping import PATTERN_CENTRE_BIAS, filtered, shaping
from zqba.budget.visibility import shown_size
from zqba.budget.visibility.norm import VisibilityNorm
from zqba.core.criterion import MISCLASSIFICATION
from zqba.core.images import Batch, Size, size_of
from zqba.core.resuming import Journal, Tensors, optimise
from zqba.core.tensors import Levels, Maps, PerImage, Pixels
from zqba.models.defences import Defence
from zqba.models.surrogates.gradients import Gradients, Probe
from zqba.models.surrogates.surrogate import Activations, Surrogate
from zqba.models.surrogates.views import Jitter

# A few hundred photos teach a small repeated tile far more than a full-size pattern.
TILE = 44
BATCH_PIXELS, BATCH_IMAGES = 2**19, 128
LEARNING_RATE = 0.15
FIRST_DEVIATION = 0.13
STEPS_PER_SAVE = 10
ZOOM, SHIFT, LEAST_SHIFT_PIXELS = 0.1, 0.035, 2.25


@dataclass(frozen=True)
class CleanPredictions:
    """The class that a surrogate gives each clean image, and how firmly it does so."""

    surrogate: Surrogate
    classes: PerImage
    typical_margin: float
    survives_mirroring: bool  # Digits and road signs do not.


@dataclass(frozen=True)
class LearningSet:
    """All that patterns are learned from."""

    pixels: Pixels
    file_size: Size  # That of the images before they were shrunk to `pixels`.
    predictions: Sequence[CleanPredictions]
    budget: Budget
    defences: Sequence[Defence]
    digest: str  # Of the pixels.


def optimise_patterns(
    data: LearningSet,
    groups: PerImage,
    steps: int,
    random: np.random.Generator,
    advance: Callable[[int], None],
    journal: Journal,
) -> Maps:
    """Learns a pattern for each group number, to flip its images. Group -1 is left out."""
    learner = _PatternLearner(data, groups, steps, random)
    key = f"{data.digest} {groups.tolist()} {random.bit_generator.state}"
    optimise(learner, journal.state_file(key), advance, STEPS_PER_SAVE)
    return unit(learner.patterns().detach()).cpu()


class _PatternLearner:
    def __init__(
        self, data: LearningSet, groups: PerImage, steps: int, random: np.random.Generator
    ) -> None:
        self._data, self._groups, self.steps, self._random = data, groups, steps, random
        self._size = size = size_of(data.pixels)
        self._device = device = data.predictions[0].surrogate.device
        self._repeats = min(size) > TILE
        tile = (TILE, TILE) if self._repeats else size
        noise = random.standard_normal((int(groups.max()) + 1, 3, *tile), np.float32)
        self.weights = (FIRST_DEVIATION * torch.from_numpy(noise)).to(device).requires_grad_()
        # A floor on JOD bounds visibility itself, and on a thumbnail even noise is plain to see.
        is_penalised = self._repeats and data.budget.min_jod is None
        self._penalty = VisibilityPenalty.within(data.budget) if is_penalised else None
        self._optimiser = torch.optim.Adam([self.weights], betas=(0.9, 0.99))
        self.optimisers: dict[str, torch.optim.Optimizer] = {"adam": self._optimiser}
        self.settings: dict[str, Any] = {}  # The name of its file already covers them.
        self._strengths = torch.full((len(groups), 1, 1, 1), FIRST_STRENGTH, device=device)
        self._grouped = np.flatnonzero(groups.numpy() >= 0)
        fitting = max(BATCH_PIXELS // math.prod(size), 1)
        self._batch_size = min(fitting, BATCH_IMAGES, len(self._grouped))
        shift = max(SHIFT, LEAST_SHIFT_PIXELS / min(size))
        # Surrogates and defences take turns.
        self._turns = [
            (predicted, Gradients(predicted.surrogate, jitter, defence))
            for predicted in data.predictions
            for jitter in [Jitter(ZOOM, shift, predicted.survives_mirroring)]
            for defence in data.defences or (None,)
        ]

    def state(self) -> tuple[Tensors, dict[str, Any]]:
        tensors = {"weights": self.weights, "strengths": self._strengths}
        penalty = self._penalty and asdict(self._penalty)
        return tensors, {"generator": self._random.bit_generator.state, "penalty": penalty}

    def restore(self, tensors: Tensors, fields: Mapping[str, Any]) -> None:
        self.weights.data.copy_(tensors["weights"])
        self._strengths.copy_(tensors["strengths"])
        self._random.bit_generator.state = fields["generator"]
        if penalty := fields.get("penalty"):
            self._penalty = VisibilityPenalty(**penalty)

    def patterns(self) -> Maps:
        """On a thumbnail, low frequencies get larger steps, since they cost less SSIM.

        A repeated tile carries over to other networks better without that.
        """
        if self._repeats:
            return self.weights
        return filtered(self.weights, lambda frequency: (frequency + 0.06).rsqrt())

    def take_step(self, step: int) -> None:
        random, weights = self._random, self.weights
        chosen = torch.from_numpy(random.choice(self._grouped, self._batch_size, replace=False))
        clean = self._data.pixels[chosen]
        projection = Projection(self._data.budget, clean, self._device)
        patterns = self.patterns().index_select(0, self._groups[chosen].to(self._device))
        if self._repeats:
            patterns = patterns.roll(random.integers(TILE, size=2).tolist(), (2, 3))
        shape = shaping(projection.pixels, centre_bias=PATTERN_CENTRE_BIAS)
        direction = unit(deliverable(Batch([], clean), shape * tiled(patterns, self._size)))
        strength = projection.closer_strength(direction, self._strengths[chosen])
        self._strengths[chosen] = strength
        inputs = projection.inputs(
            self._faint(clean, projection.fitted_change(direction, strength))
        )

        predicted, gradients = self._turns[step % len(self._turns)]
        loss = partial(_saturating, predicted.classes[chosen], predicted.typical_margin / 2)
        (pull,) = gradients.of(loss, [Probe(inputs, self._data.file_size)], [random] * len(chosen))
        weights.grad = _unit_gradient(inputs, weights, pull)
        if penalty := self._penalty:
            weights.grad += _unit_gradient(penalty(clean, inputs), weights) * penalty.weight
        self._optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / self.steps))
        self._optimiser.step()

    def _faint(self, clean: Pixels, change: Levels) -> Levels:
        """Scales the change down to about the budget's floor on JOD, if it has one."""
        if (floor := self._data.budget.min_jod) is None:
            return change
        norm = VisibilityNorm(clean, shown_size(self._data.file_size), self._device)
        return change / (norm(change) / norm.at_jod(floor)).clamp(min=1).view(-1, 1, 1, 1)


def _saturating(classes: PerImage, scale: float, rows: slice, seen: Activations) -> PerImage:
    """Returns a loss that fades for images that have flipped, so the pattern serves the rest."""
    return F.softplus(MISCLASSIFICATION.smooth_margin(seen.logits, classes[rows]) / scale)


def _unit_gradient(outputs: Tensor, weights: Tensor, pull: Tensor | None = None) -> Tensor:
    """Normalised, every surrogate has the same say whatever the scale of its logits."""
    (gradient,) = torch.autograd.grad(outputs, weights, pull, retain_graph=True)
    return F.normalize(gradient.nan_to_num(0, 0, 0).flatten(), dim=0).view_as(weights)
