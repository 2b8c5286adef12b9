"""Files of weights: a checkpoint, `NETWORK:FILE`, or `weights=FILE`. No code in them is run."""

import argparse
import copy
import os
import pickle
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from zqba.core.errors import InputError
from zqba.core.library_errors import as_input_error
from zqba.models.checkpoints import Checkpoint, load_checkpoint, require_matching_weights
from zqba.models.hardening import hardening_in
from zqba.models.model import UNSTATED, Model
from zqba.models.networks import NETWORKS, network_named
from zqba.models.networks.spec import NetworkSpec
from zqba.models.sources.adapter import Adapter, Reloading
from zqba.models.sources.files import existing_file, is_torchscript

# Where timm keeps averaged weights, they are the ones that it validated and picked the best by.
NESTING_KEYS = ("state_dict_ema", "state_dict", "model_state_dict", "model", "net")
# Training scripts save their options and scores beside the weights. These types only hold values.
PLAIN_VALUES: list[Any] = [
    argparse.Namespace,
    type(Path()),
    np.dtype,
    np.float64().__reduce__()[0],
    *(type(np.dtype(kind)) for kind in ("float32", "float64", "int32", "int64")),
]
COMPILED = re.compile(r"(?<![^.])_orig_mod\.")
# What a training wrapper holds beside the network, and which has no part in a prediction.
TRAINING_STATE = re.compile(r"loss|criterion|metric|acc|n_averaged", re.IGNORECASE)
LAST_LAYER = re.compile(r"(fc|classifier\.[16])\.(weight|bias)")  # Of each of `NETWORKS`.


def load(name: str, _settings: Mapping[str, str]) -> Model:
    path, (network, _, file) = Path(name).expanduser(), name.partition(":")
    if file and not path.exists() and not path.drive:
        return _load_state_dict(network_named(network), file)
    if existing_file(path).suffix.lower() == ".safetensors":
        return load_checkpoint(path).model()
    raise InputError(
        f"{path} is not TorchScript, and does not say what network its weights are for. Give "
        f"timm:NAME,weights={path}, or NETWORK:{path} with a network from `zqba list`. A "
        "whole pickled model could run code as it loads: export it, or load it yourself in a "
        "file.py:function."
    )


def _load_state_dict(network: str, file: str) -> Model:
    """Builds one of `NETWORKS` with the outputs and the first layer that the weights imply."""
    with torch.device("meta"):
        names = NetworkSpec(network, 1).build().state_dict()
    weights = without_prefix(read_weights(file)[0], names)
    # If the last layer is missing, any number does: the comparison then names the key.
    outputs = next((len(w) for name, w in weights.items() if LAST_LAYER.fullmatch(name)), 1)
    stem = weights.get("conv1.weight", torch.empty(0))
    small_stem = NETWORKS[network].has_small_stem and stem.shape[2:] == (3, 3)
    spec = NetworkSpec(network, outputs, small_stem)
    model = Checkpoint(spec, weights, UNSTATED, classes=None, training={}).model()
    return replace(model, hardening=hardening_in(file))


def read_weights(file: str | os.PathLike[str]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Returns the state dict in a file, and the training script's options if it saved them."""
    path = existing_file(file, "the weights")
    if is_torchscript(path):
        raise InputError(f"{path} is a whole TorchScript model. Give its path alone as the model.")
    with as_input_error(f"{path} is damaged", "Copy it again."):
        saved = load_file(path) if path.suffix.lower() == ".safetensors" else _unpickle(path)
    options = None
    if isinstance(saved, Mapping):
        options = saved.get("args")
        saved = next((saved[k] for k in NESTING_KEYS if isinstance(saved.get(k), Mapping)), saved)
    if not (isinstance(saved, Mapping) and all(isinstance(w, Tensor) for w in saved.values())):
        raise InputError(
            f"Cannot find a state dict in {file}. Save one alone, or under the key 'state_dict'."
        )
    tensors = {str(name): weight for name, weight in saved.items()}
    return tensors, vars(options) if isinstance(options, argparse.Namespace) else {}


def _unpickle(path: Path) -> Any:
    # Leaving the block disallows what it allowed, so it must not list what the host had allowed.
    allowed = torch.serialization.get_safe_globals()
    try:
        with torch.serialization.safe_globals([v for v in PLAIN_VALUES if v not in allowed]):
            return torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects, which could run code as they load. "
            "Save only the weights: torch.save(model.state_dict(), FILE)."
        ) from error


def holds_weights(network: object) -> TypeGuard[nn.Module]:
    """Whether a network is a module with a state dict, and not a function or an export."""
    return isinstance(network, nn.Module) and not isinstance(network, Adapter | Reloading)


def with_weights_from(model: Model, file: str | os.PathLike[str], name: str) -> Model:
    """Loads a file into a copy of the model's network, since the original may be the user's."""
    if not holds_weights(model.network):
        raise InputError(
            f"weights= loads a state dict into a torch module, and {name} is a function or holds "
            "its own weights. Remove the setting, or name the network that the weights are for."
        )
    tensors, _ = read_weights(file)
    fix = "Load the weights yourself, and leave out weights=."
    with as_input_error(f"Cannot copy {name} to load {file} into it", fix):
        network = copy.deepcopy(model.network)
    return load_into(replace(model, network=network, weights=None), tensors, name)


def load_into(model: Model, tensors: Mapping[str, Tensor], name: str) -> Model:
    """Loads weights into the network itself. If its head changes size, its class names go."""
    network: Any = model.network
    weights = without_prefix(tensors, network.state_dict())
    old_sizes = _resize_heads(network, weights)
    require_matching_weights(network, weights, name)
    network.load_state_dict(weights, strict=False)
    stale = model.classes is not None and len(model.classes) in old_sizes
    return replace(model, classes=None) if stale else model


def without_prefix(tensors: Mapping[str, Tensor], names: Collection[str]) -> dict[str, Tensor]:
    """Removes the prefix that a wrapper, such as Lightning's, put before a network's `names`."""
    own = {COMPILED.sub("", name): name for name in names}
    saved = {COMPILED.sub("", name): tensor for name, tensor in tensors.items()}
    prefixes = {name[: dot.end()] for name in saved for dot in re.finditer(r"\.", name)}
    prefix = max(["", *sorted(prefixes)], key=lambda p: sum(p + name in saved for name in own))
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
