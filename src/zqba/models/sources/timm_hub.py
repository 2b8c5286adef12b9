"""`timm:NAME`: a network that timm builds, with its pretrained weights or the user's."""

import math
from dataclasses import replace
from typing import Any

import torch

from zqba.core.errors import InputError, describe
from zqba.models.model import Model
from zqba.models.sources.hf_config import class_names
from zqba.models.sources.settings import Settings, with_settings
from zqba.models.sources.timm_config import timm_model
from zqba.models.sources.weight_files import WeightFile, read_weights
from zqba.models.sources.weights import load_into, named_as_in

# With these among its saved options, a file of weights could have timm read or download others.
FILE_OPTIONS = ("pretrained", "checkpoint_path", "cache_dir")


def load_timm(name: str, settings: Settings) -> Model:
    if "weights" not in settings:
        return timm_model(_create(name, pretrained=True), sized="size" in settings)
    saved = read_weights(settings["weights"].strip())
    network = _create(name, **_options(name, saved, settings))
    model = timm_model(network, sized="size" in settings, arguments=saved.arguments)
    # Nothing says that a fine-tuned head of ImageNet's size still has ImageNet's classes.
    if not class_names(network.pretrained_cfg):
        model = replace(model, classes=None)
    return load_into(model, saved.tensors, f"timm:{name}")


def _create(name: str, **options: Any) -> Any:
    import timm

    try:
        return timm.create_model(name, **options)
    except Exception as error:  # From timm, the hub's client or the network.
        fix = (
            "The folder needs config.json and the weights."
            if name.startswith("local-dir:")
            else "Check the name against timm.list_pretrained(), and that huggingface.co can be "
            "reached."
        )
        raise InputError(f"Cannot load timm:{name} ({describe(error)}). {fix}") from error


def _options(name: str, saved: WeightFile, settings: Settings) -> dict[str, Any]:
    """How the network was built for training, as far as its weights and saved options show."""
    stock = _create(name)
    config, expected = stock.pretrained_cfg, stock.state_dict()
    weights = named_as_in(expected, saved.tensors)
    extra = saved.arguments.get("model_kwargs") or {}
    options = {key: extra[key] for key in extra if not key.startswith(FILE_OPTIONS)}
    options.setdefault("global_pool", saved.arguments.get("gp"))

    def first_weight(key: str) -> str:
        layers = config.get(key) or ""
        return f"{layers if isinstance(layers, str) else layers[0]}.weight"

    # A backbone has no head among its names, so there the saved one may still have its prefix.
    head = first_weight("classifier")
    if heads := [w for n, w in weights.items() if n == head or n.endswith(f".{head}")]:
        options["num_classes"] = len(weights.get(head, heads[0]))
    stem = first_weight("first_conv")
    if stem in weights and stem in expected and weights[stem].ndim == 4:
        channels = config["input_size"][0] * weights[stem].shape[1] // expected[stem].shape[1]
        options["in_chans"] = channels
    if config.get("fixed_input_size"):
        size = _trained_size(stock, weights, saved, settings)
        options["img_size"] = size or options.get("img_size")
    return options


def _trained_size(
    stock: Any, weights: dict[str, torch.Tensor], saved: WeightFile, settings: Settings
) -> Any:
    """The input size of a network that is built for one, or None if it is the usual."""
    if size := saved.arguments.get("input_size"):
        return tuple(size[1:])
    if size := saved.arguments.get("img_size"):
        return size
    framing = {key: settings[key] for key in ("size", "crop") if key in settings}
    if framing:
        return with_settings(Model(stock), framing).preprocessing.framed_size((1, 1))
    usual, embedding = getattr(stock, "pos_embed", None), weights.get("pos_embed")
    patches = getattr(stock, "patch_embed", None)
    if embedding is None or not isinstance(usual, torch.Tensor) or usual.shape == embedding.shape:
        return None
    if embedding.ndim != 3 or patches is None or not hasattr(patches, "num_patches"):
        return None
    count = max(patches.num_patches + embedding.shape[1] - usual.shape[1], 1)
    return math.isqrt(count) * patches.patch_size[0]
