"""`weights=FILE`: a state dict in place of a network's own weights."""

import copy
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from torch import Tensor, nn

from zqba.core.errors import InputError, describe
from zqba.models.checkpoints import require_fit
from zqba.models.model import Model
from zqba.models.sources.graphs import Reloading
from zqba.models.sources.signature import Adapted
from zqba.models.sources.weight_files import read_weights

COMPILED = re.compile(r"(?<![^.])_orig_mod\.")
# What a training wrapper holds beside the network, and which has no part in a prediction.
TRAINING_STATE = re.compile(r"loss|criterion|metric|acc|n_averaged", re.IGNORECASE)


def with_weights_from(model: Model, file: str | os.PathLike[str], name: str) -> Model:
    """The model with these weights in a copy of its network."""
    if not isinstance(model.network, nn.Module) or isinstance(model.network, Adapted | Reloading):
        raise InputError(
            f"weights= loads a state dict into a torch module, and {name} is a function or holds "
            "its own weights. Remove the setting, or name the network that the weights are for."
        )
    tensors = read_weights(file).tensors
    try:
        network = copy.deepcopy(model.network)
    except Exception as error:
        raise InputError(
            f"Cannot copy {name} to load {file} into it ({describe(error)}). Load the weights "
            "yourself, and leave out weights=."
        ) from error
    return load_into(replace(model, network=network, weights=None), tensors, name)


def load_into(model: Model, tensors: Mapping[str, Tensor], name: str) -> Model:
    """Changes the model's network. A head of another size loses the old head's class names."""
    network = model.network
    assert isinstance(network, nn.Module)
    weights = named_as_in(network.state_dict(), tensors)
    old_sizes = _resize_heads(network, weights)
    require_fit(network, weights, name)
    network.load_state_dict(weights, strict=False)
    stale = model.classes is not None and len(model.classes) in old_sizes
    return replace(model, classes=None) if stale else model


def named_as_in(names: Collection[str], tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors without the prefix that a wrapper, such as Lightning's, put on these names."""
    own = {COMPILED.sub("", name): name for name in names}
    saved = {COMPILED.sub("", name): tensor for name, tensor in tensors.items()}
    prefixes = {name[: dot.end()] for name in saved for dot in re.finditer(r"\.", name)}
    found = {p: sum(p + name in saved for name in own) for p in ["", *sorted(prefixes)]}
    prefix = max(found, key=found.__getitem__)
    weights = {}
    for name, tensor in saved.items():
        if name.startswith(prefix):
            weights[own.get(name.removeprefix(prefix), name)] = tensor
        elif not TRAINING_STATE.search(name.partition(".")[0]):
            # The wrapper has layers of its own. Under this name they fit nothing, and are refused.
            weights[f"{name}, outside {prefix[:-1]},"] = tensor
    return weights


def _resize_heads(network: nn.Module, weights: Mapping[str, Tensor]) -> set[int]:
    """Gives each layer the number of outputs that it has in `weights`, and returns the old numbers.

    Only a head can change so. After any other layer, the next one's weights would not fit.
    """
    old_sizes = set()
    for name, layer in network.named_modules():
        saved = weights.get(f"{name}.weight".removeprefix("."))
        if saved is None or not isinstance(layer, nn.Linear | nn.Conv2d):
            continue
        if saved.shape[1:] == layer.weight.shape[1:] and len(saved) != len(layer.weight):
            old_sizes.add(len(layer.weight))
            layer.weight = nn.Parameter(layer.weight.new_empty(saved.shape))
            if layer.bias is not None:
                layer.bias = nn.Parameter(layer.bias.new_empty(len(saved)))
            size_attribute = "out_features" if isinstance(layer, nn.Linear) else "out_channels"
            setattr(layer, size_attribute, len(saved))
    return old_sizes
