"""The training recipe, step by step. It is made for few epochs."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from zqba.core import seeds
from zqba.core.criterion import MISCLASSIFICATION
from zqba.core.errors import InputError
from zqba.core.resuming import Tensors, part, prefixed
from zqba.core.tensors import Inputs, Logits
from zqba.models.networks import NETWORKS
from zqba.models.networks.spec import NetworkSpec
from zqba.training.augmentation import augment
from zqba.training.examples import Examples
from zqba.training.muon import Muon

LABEL_SMOOTHING = 0.1
WARM_UP = 0.04  # The share of the steps over which the learning rates rise.
ADAM_RATE = 0.01
BATCH_NORM_MOMENTUM = 0.1
# Early epochs learn coarse features, which shrunken images teach in a fraction of the time.
SIDE_SHARES = {0.3: 0.5, 0.6: 0.75}  # Up to which share of the training, which share of the side.
# A short training underfits, and erasing parts of its images would only slow it.
ERASING_EPOCHS, ERASED_SHARE = 20, 0.4


@dataclass(frozen=True)
class TrainingConfig:
    spec: NetworkSpec
    side: int
    epochs: int
    batch_size: int
    mirror: bool
    seed: int
    bfloat16: bool


class Trainer:
    """A network in training, as an `Optimisation`.

    A step's random choices depend only on the seed and the step's number, so a resumed training
    repeats them. It reseeds torch's global generator, which callers should fork.
    """

    def __init__(self, config: TrainingConfig, examples: Examples, device: torch.device) -> None:
        self._config, self._examples, self._device = config, examples, device
        fields = asdict(config)  # Stored files call the network's spec its blueprint.
        self.settings = {"blueprint": fields.pop("spec"), **fields, "images": examples.digest}
        _seed_torch(seeds.generator(config.seed, "weights"))
        self._network = config.spec.build().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimisers = _optimisers(self._network, config.bfloat16)
        self._steps_per_epoch = max(len(examples.training) // config.batch_size, 1)
        self.steps = config.epochs * self._steps_per_epoch
        self.accuracies: list[float] = []  # On the validation split, after each epoch.
        self._best_weights: Tensors = {}

    def take_step(self, step: int) -> None:
        self._train_on_batch(step)
        if (step + 1) % self._steps_per_epoch == 0:
            self.accuracies.append(self._validate())
            if self.accuracies[-1] == max(self.accuracies):
                weights = self._network.state_dict().items()
                self._best_weights = {name: w.to("cpu", copy=True) for name, w in weights}

    def best_weights(self) -> Tensors:
        """Returns the weights of the best epoch, shifted so that the logits sum to zero.

        The loss ignores what all logits share, so Adam lets that drift, but it would show in the
        saliency map of one logit.
        """
        *_, weight, bias = self._network.state_dict()
        best = self._best_weights
        return best | {name: best[name] - best[name].mean(dim=0) for name in (weight, bias)}

    def state(self) -> tuple[Tensors, dict[str, Any]]:
        current = prefixed("network", self._network.state_dict())
        return current | prefixed("best", self._best_weights), {"seen": self.accuracies}

    def restore(self, tensors: Tensors, fields: Mapping[str, Any]) -> None:
        self._network.load_state_dict(part("network", tensors))
        self._best_weights, self.accuracies = part("best", tensors), fields["seen"]

    def _train_on_batch(self, step: int) -> None:
        config, examples = self._config, self._examples
        epoch, batch = divmod(step, self._steps_per_epoch)
        order = seeds.generator(config.seed, "order", str(epoch)).permutation(examples.training)
        rows = order[batch * config.batch_size :][: config.batch_size]
        random = seeds.generator(config.seed, "step", str(step))
        _seed_torch(random)
        for module in self._network.modules():
            if isinstance(module, nn.BatchNorm2d):
                # The statistics that it starts with would otherwise outlast a short training.
                module.momentum = max(1 / (step + 1), BATCH_NORM_MOMENTUM)

        pixels, labels = examples.batch(rows, self._device)
        # Each image is mirrored in every second epoch, which repeats less than tossing a coin.
        mirrored = ((rows + epoch) % 2 == 1) & config.mirror
        erased_share = ERASED_SHARE if config.epochs >= ERASING_EPOCHS else 0
        logits = self._logits(augment(pixels, mirrored, self._side(step), erased_share, random))
        loss = F.cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING)
        if not loss.isfinite():
            raise InputError("Training diverged. Try --precision fp32, or a larger --batch-size.")
        loss.backward()
        for name, rate in _learning_rates(step, self.steps).items():
            optimiser = self.optimisers[name]
            optimiser.param_groups[0]["lr"] = rate * NETWORKS[config.spec.network].rate_share
            optimiser.step()
            optimiser.zero_grad()

    def _side(self, step: int) -> int:
        full = self._config.side
        share = next((side for until, side in SIDE_SHARES.items() if step / self.steps < until), 1)
        return min(max(round(share * full), self._config.spec.stride), full)

    @torch.no_grad()
    def _validate(self) -> float:
        rows, size, correct = self._examples.validation, self._config.batch_size, 0
        self._network.eval()
        for start in range(0, len(rows), size):
            pixels, labels = self._examples.batch(rows[start : start + size], self._device)
            correct += int(MISCLASSIFICATION.is_correct(self._logits(pixels / 255), labels).sum())
        self._network.train()
        return correct / len(rows)

    def _logits(self, inputs: Inputs) -> Logits:
        normalised = self._examples.preprocessing.normalise(inputs)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._config.bfloat16):
            logits: Logits = self._network(normalised.contiguous(memory_format=torch.channels_last))
        return logits.float()


def _seed_torch(random: np.random.Generator) -> None:
    torch.manual_seed(int(random.integers(2**63)))


def _optimisers(network: nn.Module, bfloat16: bool) -> dict[str, torch.optim.Optimizer]:
    """Gives Muon the hidden layers that mix channels, and Adam every other weight."""
    *hidden, _ = (m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Linear))
    matrices = [layer.weight for layer in hidden if getattr(layer, "groups", 1) == 1]
    taken = set(matrices)
    others = [weight for weight in network.parameters() if weight not in taken]
    return {
        "muon": Muon(matrices, torch.bfloat16 if bfloat16 else torch.float32),
        "adam": torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.05),
    }


def _learning_rates(step: int, steps: int) -> dict[str, float]:
    """Returns each optimiser's rate, which rises briefly and then falls in a line to zero."""
    share_done = (step + 0.5) / steps
    level = min(share_done / WARM_UP, (1 - share_done) / (1 - WARM_UP))
    return {"muon": level * min(2 / math.sqrt(steps), 0.1), "adam": level * ADAM_RATE}
