"""The one training loop: from scratch, from pretrained weights, or on attacked images."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zqba.core import seeds
from zqba.core.allocator import reusing_memory
from zqba.core.criterion import MISCLASSIFICATION
from zqba.core.errors import InputError
from zqba.core.global_random import seeded_from
from zqba.core.images import Size, scaled_size
from zqba.core.progress import progress_bar
from zqba.core.resuming import Tensors, optimise, part, prefixed
from zqba.core.tensors import Inputs, Logits, PerImage
from zqba.models.runtime import Runtime, bfloat16_pays
from zqba.training.adversarial_images import AdversarialImages
from zqba.training.augmentation import augment
from zqba.training.examples import Examples
from zqba.training.muon import Muon
from zqba.training.trainees import Trainee

WARM_UP = 0.04  # The share of the steps over which the learning rates rise.
ADAM_RATE = 0.01
BATCH_NORM_MOMENTUM = 0.1
# Early epochs learn coarse features, which shrunken images teach in a fraction of the time.
SIDE_SHARES = {0.3: 0.5, 0.6: 0.75}  # Up to which share of the training, which share of the side.
# A short training underfits, and erasing parts of its images would only slow it.
ERASING_EPOCHS, ERASED_SHARE = 20, 0.4
LEAST_STEPS_PER_EPOCH = 16  # A small set gets small batches, or it would get too few steps.


@dataclass(frozen=True)
class TrainingConfig:
    epochs: int
    batch_size: int
    mirror: bool
    seed: int
    bfloat16: bool


def configure(
    trainee: Trainee, examples: Examples, runtime: Runtime, *, epochs: int, mirror: bool, seed: int
) -> TrainingConfig:
    """Chooses the batch size and the precision, where the user has left them open."""
    batch_size = max(len(examples.training) // LEAST_STEPS_PER_EPOCH, 8)
    batch_size = min(batch_size, trainee.recipe.most_images)
    depthwise = any(getattr(layer, "groups", 1) > 1 for layer in trainee.network.modules())
    bfloat16 = runtime.precision == "auto" and bfloat16_pays(trainee.device, depthwise=depthwise)
    return TrainingConfig(epochs, runtime.batch_size or batch_size, mirror, seed, bfloat16)


class Trainer:
    """A network in training, as an `Optimisation`.

    A step's random choices depend only on the seed and the step's number, so a resumed training
    repeats them.
    """

    def __init__(
        self,
        trainee: Trainee,
        examples: Examples,
        config: TrainingConfig,
        adversarial: AdversarialImages | None = None,
    ) -> None:
        self._trainee, self._examples, self._config = trainee, examples, config
        self._network, self._adversarial = trainee.network, adversarial
        self.settings = {**trainee.settings, **asdict(config), "images": examples.digest}
        self.optimisers = _optimisers(self._network, config.bfloat16)
        self._steps_per_epoch = max(len(examples.training) // config.batch_size, 1)
        self.steps = config.epochs * self._steps_per_epoch
        self.accuracies: list[float] = []  # On the validation split, after each epoch.
        self.best_weights: Tensors = {}  # Those of the epoch with the best of these.

    def run(self, state: Path | None, activity: str, *, progress: bool) -> None:
        """Takes all the steps, or those that a stopped training left to do in the file `state`."""
        self._set_mode(training=True)
        with (
            reusing_memory(of_any_size=True),
            progress_bar(activity, self.steps, visible=progress) as advance,
        ):
            optimise(self, state, advance)
        self._set_mode(training=False)

    def take_step(self, step: int) -> None:
        random = seeds.generator(self._config.seed, "step", str(step))
        with seeded_from(random, self._trainee.device):  # For dropout.
            self._train_on_batch(step, random)
        if (step + 1) % self._steps_per_epoch == 0 and self._trainee.recipe.validates:
            self.accuracies.append(self._validate())
            if self.accuracies[-1] == max(self.accuracies):
                weights = self._network.state_dict().items()
                self.best_weights = {name: w.to("cpu", copy=True) for name, w in weights}

    def state(self) -> tuple[Tensors, dict[str, Any]]:
        current = prefixed("network", self._network.state_dict())
        return current | prefixed("best", self.best_weights), {"seen": self.accuracies}

    def restore(self, tensors: Tensors, fields: Mapping[str, Any]) -> None:
        self._network.load_state_dict(part("network", tensors))
        self.best_weights, self.accuracies = part("best", tensors), fields["seen"]

    def _train_on_batch(self, step: int, random: np.random.Generator) -> None:
        config, examples = self._config, self._examples
        epoch, batch = divmod(step, self._steps_per_epoch)
        order = seeds.generator(config.seed, "order", str(epoch)).permutation(examples.training)
        rows = order[batch * config.batch_size :][: config.batch_size]
        for module in self._network.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                # The statistics that it starts with would otherwise outlast a short training.
                module.momentum = max(1 / (step + 1), BATCH_NORM_MOMENTUM)

        pixels, labels = examples.batch(rows, self._trainee.device)
        if self._adversarial:
            pixels = self._adversarial.of(pixels, partial(self._loss, labels), random)
        # Each image is mirrored in every second epoch, which repeats less than tossing a coin.
        mirrored = ((rows + epoch) % 2 == 1) & config.mirror
        erased_share = ERASED_SHARE if config.epochs >= ERASING_EPOCHS else 0
        loss = self._loss(labels, augment(pixels, mirrored, self._size(step), erased_share, random))
        if not loss.isfinite():
            raise InputError("Training diverged. Try --precision fp32, or a larger --batch-size.")
        loss.backward()
        for name, rate in _learning_rates(step, self.steps).items():
            if optimiser := self.optimisers.get(name):
                optimiser.param_groups[0]["lr"] = rate * self._trainee.recipe.rate_share
                optimiser.step()
                optimiser.zero_grad()

    def _size(self, step: int) -> Size:
        size = self._examples.size
        share = next((side for until, side in SIDE_SHARES.items() if step / self.steps < until), 1)
        side = max(round(share * min(size)), self._trainee.least_side or min(size))
        return scaled_size(size, min(side, *size))

    @torch.no_grad()
    def _validate(self) -> float:
        rows, size, correct = self._examples.validation, self._config.batch_size, 0
        self._set_mode(training=False)
        for start in range(0, len(rows), size):
            pixels, labels = self._examples.batch(rows[start : start + size], self._trainee.device)
            correct += int(MISCLASSIFICATION.is_correct(self._logits(pixels / 255), labels).sum())
        self._set_mode(training=True)
        return correct / len(rows)

    def _set_mode(self, *, training: bool) -> None:
        """Switches only layers such as batch norm. In training, a whole network may return more."""
        for module in self._network.modules():
            is_layer = isinstance(module, nn.BatchNorm2d) or not list(module.children())
            module.training = training and is_layer

    def _logits(self, inputs: Inputs) -> Logits:
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self._config.bfloat16):
            return self._trainee.logits(inputs).float()

    def _loss(self, labels: PerImage, inputs: Inputs) -> Tensor:
        """There may be inputs for only the first of the labels."""
        logits, labels = self._logits(inputs), labels[: len(inputs)]
        if labels.ndim > 1:
            return F.binary_cross_entropy_with_logits(logits, labels.float())
        return F.cross_entropy(logits, labels, label_smoothing=self._trainee.recipe.label_smoothing)


def _optimisers(network: nn.Module, bfloat16: bool) -> dict[str, torch.optim.Optimizer]:
    """Gives Muon the hidden layers that mix channels, and Adam every other weight."""
    hidden = [m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Linear)][:-1]
    mixing = {layer.weight for layer in hidden if getattr(layer, "groups", 1) == 1}
    # Muon keeps a weight's norm, so one that starts at zero would stay there.
    matrices = dict.fromkeys(w for w in network.parameters() if w in mixing and w.any())
    others = [weight for weight in network.parameters() if weight not in matrices]
    optimisers: dict[str, torch.optim.Optimizer] = {}
    if matrices:
        optimisers["muon"] = Muon(list(matrices), torch.bfloat16 if bfloat16 else torch.float32)
    return optimisers | {"adam": torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.05)}


def _learning_rates(step: int, steps: int) -> dict[str, float]:
    """Returns each optimiser's rate, which rises briefly and then falls in a line to zero."""
    share_done = (step + 0.5) / steps
    level = min(share_done / WARM_UP, (1 - share_done) / (1 - WARM_UP))
    return {"muon": level * min(2 / math.sqrt(steps), 0.1), "adam": level * ADAM_RATE}
