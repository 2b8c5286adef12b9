"""From the ways of naming a model to a `Model`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from zqba.core.defaults import MODEL_FORMS
from zqba.core.errors import InputError
from zqba.core.storage.privacy import shareable
from zqba.models.checkpoints import Checkpoint, load_checkpoint
from zqba.models.model import Model, Network
from zqba.models.sources import weight_files
from zqba.models.sources.connection import require_one_token_holder
from zqba.models.sources.exported import load_exported
from zqba.models.sources.live import live_model
from zqba.models.sources.memory import explaining_memory
from zqba.models.sources.onnx_file import load_onnx, require_device
from zqba.models.sources.python_file import load_python_file
from zqba.models.sources.server import URL_FORM, is_url, load_server, require_no_password
from zqba.models.sources.settings import SERVER_KEYS, Settings, split_settings, with_settings
from zqba.models.sources.state_dict import load_state_dict
from zqba.models.sources.timm_hub import load_timm
from zqba.models.sources.torchscript import is_torchscript, load_torchscript
from zqba.models.sources.torchvision_hub import load_torchvision
from zqba.models.sources.transformers_hub import load_hugging_face
from zqba.models.sources.weights import with_weights_from
from zqba.models.sources.wrappers import unwrapped

ModelLike = str | os.PathLike[str] | Model | Checkpoint | Network

LOADERS_BY_PREFIX: dict[str, Callable[[str, Settings], Model]] = {
    "timm": load_timm,
    "torchvision": load_torchvision,
    "hf": load_hugging_face,
}
LOADERS_BY_SUFFIX: dict[str, Callable[[Path, Settings], Model]] = {
    ".safetensors": lambda path, _: load_checkpoint(path).model(),
    ".onnx": load_onnx,
    ".pt2": load_exported,
    ".ts": load_torchscript,
    ".torchscript": load_torchscript,
}


def load_model(source: ModelLike, device: str | None = None) -> Model:
    """A named `Model` for a specification such as "timm:resnet18", or for a live network.

    A model follows its images to their device. If the user asked for a `device` on which it
    cannot run, it is refused.
    """
    model = _named(source) if isinstance(source, str | os.PathLike) else _live(source)
    require_device(model, device)
    return replace(model, name=shareable(model.name))


def load_models(sources: Sequence[ModelLike]) -> list[Model]:
    require_one_token_holder([_split(str(source)) for source in sources if is_url(source)])
    return [load_model(source) for source in sources]


def _split(specification: str) -> tuple[str, Settings]:
    require_no_password(specification)
    return split_settings(specification)


def _named(specification: str | os.PathLike[str]) -> Model:
    where, settings = _split(os.fspath(specification))
    # Building a network draws random weights: repeatably, and not from the caller's stream.
    with torch.random.fork_rng(devices=[]), explaining_memory(where):
        torch.default_generator.manual_seed(0)
        model = _load(where, settings)
    # The loaders have dealt with these. ONNX Runtime and servers compute only the stated output.
    is_selective = is_url(where) or where.lower().endswith(".onnx")
    done = ("weights", "output") if is_selective else ("weights",)
    model = with_settings(model, {key: settings[key] for key in settings if key not in done})
    return replace(model, name=model.name or where)


def _live(source: Model | Checkpoint | Network) -> Model:
    if isinstance(source, Checkpoint):
        return replace(source.model(), name=source.spec.network)
    if not (isinstance(source, Model) or callable(source)):
        raise InputError(f"A model is a name, a module or a callable, not {source!r}.")
    network, name = (source.network, source.name) if isinstance(source, Model) else (source, "")
    network = unwrapped(network)
    name = name or getattr(network, "__name__", type(network).__name__)
    with explaining_memory(name):
        return replace(live_model(source, name), name=name)


def _load(source: str, settings: Settings) -> Model:
    if is_url(source):
        if "weights" in settings:
            raise InputError("A server holds its model's weights itself. Remove weights=.")
        return load_server(source, settings)
    if "://" in source:
        raise InputError(URL_FORM)
    if stray := settings.keys() & SERVER_KEYS:
        raise InputError(f"{min(stray)}= is for a server's URL, which {source} is not. Remove it.")
    prefix, _, name = source.partition(":")
    if prefix in LOADERS_BY_PREFIX:
        return LOADERS_BY_PREFIX[prefix](name, settings)
    if Path(source, "config.json").expanduser().is_file():
        return load_hugging_face(source, settings)
    model = _load_file(source, settings)
    if "weights" in settings:
        return with_weights_from(model, settings["weights"].strip(), source)
    return model


def _load_file(source: str, settings: Settings) -> Model:
    file, _, function = source.rpartition(":")
    if file.endswith(".py"):
        return load_python_file(file, function, settings)
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    network, _, file = source.partition(":")
    if suffix in weight_files.SUFFIXES and file and not path.exists() and not path.drive:
        return load_state_dict(network, file)
    if suffix in (*LOADERS_BY_SUFFIX, *weight_files.SUFFIXES) and not path.is_file():
        raise InputError(f"{path} does not exist. Give the path of the model.")
    if suffix in LOADERS_BY_SUFFIX:
        return LOADERS_BY_SUFFIX[suffix](path, settings)
    if is_torchscript(path):
        return load_torchscript(path, settings)
    if suffix in weight_files.SUFFIXES:
        raise InputError(
            f"{path} is not TorchScript, and does not say what network its weights are for. Give "
            f"timm:NAME,weights={path}, or NETWORK:{path} with a network from `zqba list`. A "
            "whole pickled model could run code as it loads: export it, or load it yourself in a "
            "file.py:function."
        )
    raise InputError(f"Cannot tell what model {source!r} is. Use {MODEL_FORMS}.")
