"""From the ways of naming a model to a `Model`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from zqba.defaults import MODEL_FORMS
from zqba.errors import InputError
from zqba.models.checkpoints import Checkpoint, load_checkpoint
from zqba.models.model import Model, Network
from zqba.models.sources import state_dict
from zqba.models.sources.connection import require_one_token_holder
from zqba.models.sources.exported import load_exported
from zqba.models.sources.onnx_file import load_onnx
from zqba.models.sources.python_file import load_python_file
from zqba.models.sources.server import is_url, load_server
from zqba.models.sources.settings import SERVER_KEYS, Settings, split_settings, with_settings
from zqba.models.sources.timm_hub import is_stock_timm_network, load_timm, timm_model
from zqba.models.sources.torchvision_hub import load_torchvision
from zqba.models.sources.transformers_hub import load_transformers

ModelLike = str | os.PathLike[str] | Model | Checkpoint | Network

LOADERS_BY_PREFIX: dict[str, Callable[[str], Model]] = {
    "timm": load_timm,
    "torchvision": load_torchvision,
    "hf": load_transformers,
}
LOADERS_BY_SUFFIX: dict[str, Callable[[Path, Settings], Model]] = {
    ".safetensors": lambda path, _: load_checkpoint(path).model(),
    ".onnx": load_onnx,
    ".pt2": load_exported,
}


def load_model(source: ModelLike) -> Model:
    """A named `Model` for a specification such as "timm:resnet18", or for a live network."""
    if isinstance(source, str | os.PathLike):
        where, settings = split_settings(os.fspath(source))
        # Building a network draws random weights: repeatably, and not from the caller's stream.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = with_settings(_load(where, settings), settings)
        return replace(model, name=model.name or where)
    if isinstance(source, Model):
        model = source
    elif isinstance(source, Checkpoint):
        model = replace(source.model(), name=source.blueprint.network)
    elif callable(source):
        model = timm_model(source) if is_stock_timm_network(source) else Model(source)
    else:
        raise InputError(f"A model is a name, a module or a callable, not {source!r}.")
    default_name = getattr(model.network, "__name__", type(model.network).__name__)
    return replace(model, name=model.name or default_name)


def load_models(sources: Sequence[ModelLike]) -> list[Model]:
    require_one_token_holder([split_settings(str(source)) for source in sources if is_url(source)])
    return [load_model(source) for source in sources]


def _load(source: str, settings: Settings) -> Model:
    if is_url(source):
        return load_server(source, settings)
    if stray := settings.keys() & SERVER_KEYS:
        raise InputError(f"{min(stray)}= is for a server's URL, which {source} is not. Remove it.")
    prefix, _, name = source.partition(":")
    if prefix in LOADERS_BY_PREFIX:
        return LOADERS_BY_PREFIX[prefix](name)
    file, _, function = source.rpartition(":")
    if file.endswith(".py"):
        return load_python_file(file, function)
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if (path / "config.json").is_file():
        return load_transformers(str(path))
    if suffix in state_dict.SUFFIXES and name and not path.exists() and not path.drive:
        return state_dict.load_state_dict(prefix, name)
    if suffix in LOADERS_BY_SUFFIX:
        if not path.is_file():
            raise InputError(f"{path} does not exist. Give the path of the model.")
        return LOADERS_BY_SUFFIX[suffix](path, settings)
    if suffix in state_dict.SUFFIXES:
        raise InputError(
            f"{path} does not say what network its weights are for. Give NETWORK:{path}, with a "
            "network from `zqba list`, or build the model in a file.py:function."
        )
    raise InputError(f"Cannot tell what model {source!r} is. Use {MODEL_FORMS}.")
