"""Turns any way of giving a model, such as "timm:resnet18,size=256", into a `Model`."""

import importlib
import os
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType

import torch

from zqba.core.defaults import MODEL_FORMS
from zqba.core.errors import InputError
from zqba.core.library_errors import memory_errors
from zqba.core.storage.privacy import shareable
from zqba.models.checkpoints import Checkpoint
from zqba.models.hardening import HARDENED, hardening_in
from zqba.models.model import Model, Network
from zqba.models.sources.adapter import Adapter
from zqba.models.sources.files import has_config_file, is_torchscript, is_weight_file
from zqba.models.sources.live import live_model, unwrapped
from zqba.models.sources.settings import Settings, require_known, split_settings, with_settings

ModelLike = str | os.PathLike[str] | Model | Checkpoint | Network

# A pattern for the model's name or a test of it as a path, and the module that loads what matches.
# The first match wins. A module has `load(name, settings) -> Model`. The user's settings are then
# applied to its result, except for any that it lists in `OWN_SETTINGS` and applies itself.
SOURCES: dict[str | Callable[[Path], bool], str] = {
    "*://*": "server",
    "timm:*": "timm_models",
    "torchvision:*": "torchvision_models",
    "hf:*": "hugging_face",
    has_config_file: "hugging_face",
    "*.py:*": "python_file",
    "*.onnx": "onnx_file",
    HARDENED.claims: "hardened_file",
    "*.safetensors": "weights",
    "*.pt2": "exported",
    "*.ts": "exported",
    "*.torchscript": "exported",
    is_torchscript: "exported",
    is_weight_file: "weights",
}


def load_model(source: ModelLike, device: str | None = None) -> Model:
    """Loads a model, gives it a name, and refuses it if it cannot run on `device`."""
    if isinstance(source, str | os.PathLike):
        model = load_named(*split_settings(os.fspath(source)))
    else:
        model = _live(source)
    if device is not None and isinstance(model.network, Adapter):
        model.network.require_device(str(device))
    return replace(model, name=shareable(model.name))


def load_named(name: str, settings: Settings) -> Model:
    source = _source_of(name)
    own = getattr(source, "OWN_SETTINGS", ())
    require_known(settings, own)
    # Building a network draws random weights: repeatably, and not from the caller's stream.
    with torch.random.fork_rng(devices=[]), memory_errors(f"loading {name}"):
        torch.default_generator.manual_seed(0)
        model = source.load(name, settings)
        rest = {key: value for key, value in settings.items() if key not in own}
        model = with_settings(replace(model, name=model.name or name), rest)
    if "weights" in settings:
        return replace(model, hardening=hardening_in(settings["weights"]))
    return model


def _source_of(name: str) -> ModuleType:
    for test, module in SOURCES.items():
        if test(Path(name).expanduser()) if callable(test) else fnmatchcase(name.lower(), test):
            return importlib.import_module(f"{__name__}.{module}")
    raise InputError(f"Cannot tell what model {name!r} is. Use {MODEL_FORMS}.")


def _live(source: Model | Checkpoint | Network) -> Model:
    if isinstance(source, Checkpoint):
        return replace(source.model(), name=source.spec.network)
    if not (isinstance(source, Model) or callable(source)):
        raise InputError(f"A model is a name, a module or a callable, not {source!r}.")
    model = source if isinstance(source, Model) else Model(source)
    network = unwrapped(model.network)
    name = model.name or getattr(network, "__name__", type(network).__name__)
    with memory_errors(f"loading {name}"):
        return live_model(replace(model, name=name), name)
