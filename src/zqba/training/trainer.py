"""A network in training. Each step depends on the recipe and the step's number alone."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zqba.core import seeds
from zqba.core.errors import InputError
from zqba.core.tensors import Inputs, Logits
from zqba.models.networks import NETWORKS
from zqba.training.augmentation import augment
from zqba.training.examples import Examples
from zqba.training.muon import Muon
from zqba.training.recipe import BATCH_NORM_MOMENTUM, LABEL_SMOOTHING, Recipe, rates


class Trainer:
    """Uses torch's global generator, for first weights and dropout, so callers fork that."""

    def __init__(self, recipe: Recipe, examples: Examples, device: torch.device) -> None:
        self._recipe, self._examples, self._device = recipe, examples, device
        self._seed_torch(seeds.generator(recipe.seed, "weights"))
        self._network = recipe.spec.build().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimisers = _optimisers(self._network, recipe)
        self._steps_per_epoch = max(len(examples.training) // recipe.batch_size, 1)
        self.steps = recipe.epochs * self._steps_per_epoch
        self.step = 0
        self.accuracies: list[float] = []  # On the validation split, after each epoch.
        self._best_weights: dict[str, Tensor] = {}

    def advance(self) -> None:
        epoch, batch = divmod(self.step, self._steps_per_epoch)
        self._learn(epoch, batch)
        self.step += 1
        if batch + 1 == self._steps_per_epoch:
            self.accuracies.append(self._validate())
            if self.accuracies[-1] == max(self.accuracies):
                weights = self._network.state_dict().items()
                self._best_weights = {name: w.to("cpu", copy=True) for name, w in weights}

    def result(self) -> dict[str, Tensor]:
        """The best weights, with logits that sum to zero.

        The loss cannot see what all logits share, so Adam lets it drift. Maps of one logit can.
        """
        *_, weight, bias = self._network.state_dict()
        best = self._best_weights
        return best | {name: best[name] - best[name].mean(dim=0) for name in (weight, bias)}

    def tensors(self) -> dict[str, Tensor]:
        """With `step` and `accuracies`, all that is needed to go on."""
        groups = {"network": self._network.state_dict(), "best": self._best_weights}
        for name, optimiser in self._optimisers.items():
            for index, state in optimiser.state_dict()["state"].items():
                groups[f"{name}/{index}"] = state
        return {f"{g}/{key}": value for g, group in groups.items() for key, value in group.items()}

    def restore(self, tensors: Mapping[str, Tensor], step: int, accuracies: list[float]) -> None:
        groups: dict[str, dict[str, Tensor]] = {"best": {}}
        for path, tensor in tensors.items():
            group, _, key = path.rpartition("/")
            groups.setdefault(group, {})[key] = tensor.clone()
        self._network.load_state_dict(groups["network"])
        for name, optimiser in self._optimisers.items():
            for index, weight in enumerate(optimiser.param_groups[0]["params"]):
                optimiser.state[weight] = {
                    # A file stores no memory layout, and the optimisers count on the weight's.
                    key: torch.empty_like(weight).copy_(value) if value.ndim else value
                    for key, value in groups[f"{name}/{index}"].items()
                }
        self._best_weights, self.step, self.accuracies = groups["best"], step, accuracies

    def _learn(self, epoch: int, batch: int) -> None:
        recipe, examples = self._recipe, self._examples
        order = seeds.generator(recipe.seed, "order", str(epoch)).permutation(examples.training)
        rows = order[batch * recipe.batch_size :][: recipe.batch_size]
        random = seeds.generator(recipe.seed, "step", str(self.step))
        self._seed_torch(random)
        for module in self._network.modules():
            if isinstance(module, nn.BatchNorm2d):
                # The statistics that it starts with would otherwise outlast a short training.
                module.momentum = max(1 / (self.step + 1), BATCH_NORM_MOMENTUM)
        pixels, targets = examples.batch(rows, self._device)
        # Each image is mirrored in every second epoch, which repeats less than tossing a coin.
        mirrored = ((rows + epoch) % 2 == 1) & recipe.mirror
        side = recipe.side_at(self.step / self.steps)
        logits = self._logits(augment(pixels, mirrored, side, recipe.erased_share, random))
        loss = F.cross_entropy(logits, targets, label_smoothing=LABEL_SMOOTHING)
        if not loss.isfinite():
            raise InputError("Training diverged. Try --precision fp32, or a larger --batch-size.")
        loss.backward()
        schedule = zip(self._optimisers.values(), rates(self.step, self.steps), strict=True)
        for optimiser, rate in schedule:
            optimiser.param_groups[0]["lr"] = rate * NETWORKS[recipe.spec.network].rate_share
            optimiser.step()
            optimiser.zero_grad()

    @torch.no_grad()
    def _validate(self) -> float:
        rows, right = self._examples.validation, 0
        self._network.eval()
        for start in range(0, len(rows), self._recipe.batch_size):
            few = rows[start : start + self._recipe.batch_size]
            pixels, targets = self._examples.batch(few, self._device)
            right += int((self._logits(pixels / 255).argmax(dim=1) == targets).sum())
        self._network.train()
        return right / len(rows)

    def _logits(self, inputs: Inputs) -> Logits:
        normalised = self._examples.preprocessing.normalise(inputs)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._recipe.bfloat16):
            logits: Logits = self._network(normalised.contiguous(memory_format=torch.channels_last))
        return logits.float()

    @staticmethod
    def _seed_torch(random: np.random.Generator) -> None:
        torch.manual_seed(int(random.integers(2**63)))


def _optimisers(network: nn.Module, recipe: Recipe) -> dict[str, torch.optim.Optimizer]:
    """Muon for the layers that mix channels, but for the last; Adam for all else."""
    *hidden, _ = (m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Linear))
    matrices = [layer.weight for layer in hidden if getattr(layer, "groups", 1) == 1]
    taken = set(matrices)
    others = [weight for weight in network.parameters() if weight not in taken]
    return {
        "muon": Muon(matrices, torch.bfloat16 if recipe.bfloat16 else torch.float32),
        "adam": torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.05),
    }
