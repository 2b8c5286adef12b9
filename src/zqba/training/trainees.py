"""What is trained: a new network, a pretrained one with a new head, or a copy of a user's model."""

import copy
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import nn

from zqba.core import seeds
from zqba.core.errors import InputError
from zqba.core.global_random import seeded_from
from zqba.core.images import Size
from zqba.core.library_errors import as_input_error
from zqba.core.tensors import Inputs, Logits
from zqba.models.model import Model
from zqba.models.networks import NETWORKS
from zqba.models.networks.spec import NetworkSpec
from zqba.models.outputs.scores import ScoresError, read_scores
from zqba.models.rewrites import Rewriting
from zqba.models.runner import Runner
from zqba.models.sources.weights import holds_weights
from zqba.training.depthwise import convolve
from zqba.training.temporary_norms import add_norms

LARGEST_SMALL_INPUT = 64


class Recipe(NamedTuple):
    rate_share: float  # Of the learning rates that suit a training from scratch.
    most_images: int  # In a step.
    label_smoothing: float = 0.1
    validates: bool = True  # Whether each epoch is measured, so that the best can be kept.


# Each for small inputs, and then for large ones.
FROM_SCRATCH = Recipe(1, 256), Recipe(1, 64)
FINE_TUNING = Recipe(0.2, 128), Recipe(0.05, 32)
# Smoothing would move the probabilities that thresholds are set on. Choosing an epoch would flatter
# the figures that are then measured on the same held-out images.
HARDENING = Recipe(0.5, 256, 0, validates=False), Recipe(0.1, 32, 0, validates=False)


@dataclass(frozen=True)
class Trainee:
    """A network on its device, and how to train it.

    Attributes:
        logits: Runs the network on RGB in 0..1.
        settings: What tells this network from others, in a stopped training's state.
        least_side: The smallest that its inputs may be made, or None if it takes only one size.
    """

    network: nn.Module
    device: torch.device
    logits: Callable[[Inputs], Logits]
    recipe: Recipe
    settings: dict[str, Any]
    least_side: int | None = None


def new_network(spec: NetworkSpec, seed: int, *, pretrained: bool = False) -> nn.Module:
    """Builds a network to train. One of timm's is always pretrained."""
    with seeded_from(seeds.generator(seed, "weights"), torch.device("cpu")):
        return spec.build(pretrained=pretrained or spec.is_timm)


def new_trainee(
    spec: NetworkSpec, model: Model, size: Size, device: torch.device, *, pretrained: bool = False
) -> Trainee:
    """Takes a model whose network is from `new_network`, and whose inputs have this `size`."""
    network: Any = model.network
    settings = {"blueprint": spec.record(), "side": min(size)}  # The names that stored files have.
    if not spec.is_timm and not NETWORKS[spec.network].has_norms:
        add_norms(network)
        settings["temporary_norms"] = True
    network.to(device, memory_format=torch.channels_last)

    def logits(inputs: Inputs) -> Logits:
        with Rewriting({"conv2d": convolve}) if inputs.is_cpu else nullcontext():
            scores: Logits = network(_channels_last(model.normalise(inputs)))
        return scores

    if spec.is_timm:
        return Trainee(network, device, logits, _for_size(FINE_TUNING, size), settings)
    architecture = NETWORKS[spec.network]
    recipe = _for_size(FROM_SCRATCH, size)._replace(rate_share=architecture.rate_share)
    if pretrained:
        recipe, settings["pretrained"] = _for_size(FINE_TUNING, size), architecture.imagenet
    return Trainee(network, device, logits, recipe, settings, spec.stride)


def require_trainable(model: Model) -> nn.Module:
    network = model.network
    if not holds_weights(network) or not _has_free_weights(network):
        raise InputError(
            f"{model.name} cannot be trained, since it is not a plain torch module. Give "
            "the module that it was exported from or wraps. Or train it with your own code, on "
            "images from `zqba perturb --attack refined` or from `zqba.Attacker`."
        )
    return network


def copy_to_harden(original: Runner, size: Size) -> Trainee:
    """Copies a model, with all its weights free to change and in float32."""
    with as_input_error(f"Cannot copy {original.name}", "Make it work with copy.deepcopy."):
        network: Any = copy.deepcopy(require_trainable(original.model)).float().eval()
    for weight in network.parameters():
        weight.requires_grad_(weight.is_floating_point())
    model = replace(original.model, network=network)

    def logits(inputs: Inputs, layout: torch.memory_format) -> Logits:
        output = network(model.normalise(inputs).contiguous(memory_format=layout))
        scores = read_scores(output, len(inputs), model.name, model.output)
        return original.scored_outputs(original.inspection.scores.as_logits(scores))

    layout, probe = torch.contiguous_format, torch.ones(2, 3, *size, device=original.device)
    # Channels last is far faster, but fails in a network that flattens its features with `view`.
    with suppress(RuntimeError, ScoresError), torch.no_grad():
        network.to(memory_format=torch.channels_last)
        logits(probe, torch.channels_last)
        layout = torch.channels_last
    network.to(memory_format=layout)
    settings = {"model": original.identity.digest, "size": list(size)}
    recipe = _for_size(HARDENING, size)
    return Trainee(network, original.device, lambda x: logits(x, layout), recipe, settings)


def _has_free_weights(network: nn.Module) -> bool:
    is_script = any(isinstance(module, torch.jit.ScriptModule) for module in network.modules())
    return not is_script and any(weight.is_floating_point() for weight in network.parameters())


def _for_size(recipes: tuple[Recipe, Recipe], size: Size) -> Recipe:
    return recipes[min(size) > LARGEST_SMALL_INPUT]


def _channels_last(inputs: Inputs) -> Inputs:
    return inputs.contiguous(memory_format=torch.channels_last)
