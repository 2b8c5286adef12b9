"""From the ways of naming a model to a `Model`."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from zqba.defaults import MODEL_FORMS
from zqba.errors import InputError
from zqba.models.checkpoints import Checkpoint, load_checkpoint
from zqba.models.model import Model, Network
from zqba.models.sources import state_dict
from zqba.models.sources.python_file import load_python_file
from zqba.models.sources.timm_hub import load_timm, timm_model
from zqba.models.sources.torchvision_hub import load_torchvision

ModelLike = str | os.PathLike[str] | Model | Checkpoint | Network

LOADERS_BY_PREFIX: dict[str, Callable[[str], Model]] = {
    "timm": load_timm,
    "torchvision": load_torchvision,
}


def load_model(source: ModelLike) -> Model:
    """A named `Model` for a specification such as "timm:resnet18", or for a live network."""
    if isinstance(source, str | os.PathLike):
        # Building a network draws random weights: repeatably, and not from the caller's stream.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = _load_specification(os.fspath(source))
        return replace(model, name=model.name or os.fspath(source))
    if isinstance(source, Model):
        model = source
    elif isinstance(source, Checkpoint):
        model = source.model()
    elif callable(source):
        model = timm_model(source) if _is_stock_timm_network(source) else Model(source)
    else:
        raise InputError(f"A model is a name, a module or a callable, not {source!r}.")
    default_name = getattr(model.network, "__name__", type(model.network).__name__)
    return replace(model, name=model.name or default_name)


def _load_specification(specification: str) -> Model:
    prefix, _, name = specification.partition(":")
    if prefix in LOADERS_BY_PREFIX:
        return LOADERS_BY_PREFIX[prefix](name)
    file, _, function = specification.rpartition(":")
    if file.endswith(".py"):
        return load_python_file(file, function)
    path = Path(specification).expanduser()
    if path.suffix in state_dict.SUFFIXES and name and not path.exists() and not path.drive:
        return state_dict.load_state_dict(prefix, name)
    if path.suffix == ".safetensors":
        return load_checkpoint(path).model()
    if path.suffix in state_dict.SUFFIXES:
        raise InputError(
            f"{path} does not say what network its weights are for. Give NETWORK:{path}, with a "
            "network from `zqba list`, or build the model in a file.py:function."
        )
    raise InputError(f"Cannot tell what model {specification!r} is. Use {MODEL_FORMS}.")


def _is_stock_timm_network(network: Network) -> bool:
    """With another head, the recorded preprocessing may no longer be what it was trained on."""
    config = getattr(network, "pretrained_cfg", None)
    classes = getattr(network, "num_classes", None)
    return isinstance(config, dict) and classes in (config.get("num_classes"), 0)
