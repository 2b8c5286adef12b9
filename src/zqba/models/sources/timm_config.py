"""The preprocessing and classes that a timm network records about itself."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any

from torch import nn

from zqba.core.errors import InputError
from zqba.models.model import Model
from zqba.models.outputs.classes import imagenet_classes
from zqba.models.preprocessing import Preprocessing
from zqba.models.sources.hf_config import class_names
from zqba.models.sources.wrappers import unwrapped

# The options of timm's training script that change how it prepares images for validation.
DATA_OPTIONS = ("img_size", "input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")


def timm_model(
    network: Any, *, sized: bool = False, arguments: Mapping[str, Any] | None = None
) -> Model:
    """A timm network with what it records. Any other network gets nothing.

    Args:
        network: It may have a new head, also as later layers of an `nn.Sequential`.
        sized: Whether the user states a size, so that timm's own framing is not needed.
        arguments: The options of timm's training script, which replace what the network records.
    """
    inner = _first_to_see_the_images(network)
    if inner is None:
        return Model(network)
    channels = _input_channels(inner)
    if channels not in (1, 3):
        raise InputError(
            f"This timm network takes {channels} channels, and zqba gives colour or grey images. "
            "Wrap it in a module that converts them."
        )
    config = _data_config(inner, arguments or {})
    mean, std = (_per_colour(config[key], channels) for key in ("mean", "std"))
    preprocessing = Preprocessing(interpolation=config["interpolation"], mean=mean, std=std)
    try:
        preprocessing = _framed(preprocessing, config)
    except InputError:
        if not sized:
            raise
    classes = _classes(inner.pretrained_cfg, _head_size(network))
    return Model(network, preprocessing, classes, channels="grey" if channels == 1 else None)


def _first_to_see_the_images(network: Any) -> Any:
    """The timm network, unless other code comes before it, which may do its own normalising."""
    while _is_plain_sequence(network) and not _has_config(network):
        network = unwrapped(network[0])
    if not _has_config(network):
        return None
    # A wrapper of the user's may pass on the configuration of the network inside it.
    runs_as_timm = type(network).forward.__module__.startswith(("timm.", "torch."))
    return network if runs_as_timm or not any(map(_has_config, network.children())) else None


def _is_plain_sequence(network: Any) -> bool:
    return getattr(type(network), "forward", None) is nn.Sequential.forward and len(network) > 0


def _has_config(network: Any) -> bool:
    config = getattr(network, "pretrained_cfg", None)
    return isinstance(network, nn.Module) and isinstance(config, dict)


def _input_channels(network: Any) -> int:
    """People also put a new first layer in, which the network's own record does not show."""
    with suppress(AttributeError, KeyError, TypeError):
        first = network.pretrained_cfg["first_conv"]
        if network.get_submodule(first if isinstance(first, str) else first[0]).in_channels == 1:
            return 1
    return int(getattr(network, "in_chans", 3))


def _data_config(network: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    import timm

    options = {key: arguments.get(key) for key in DATA_OPTIONS}
    if not (options["img_size"] or options["input_size"]):
        # `pretrained_cfg` keeps the size of the pretrained weights, whatever `img_size` was.
        if describe_input := getattr(timm.models, "get_model_input_config", None):
            options["input_size"] = describe_input(network)["input_size"]
        elif size := getattr(getattr(network, "patch_embed", None), "img_size", None):
            options["input_size"] = (3, *size)
    config: dict[str, Any] = timm.data.config.resolve_data_config(options, model=network)
    return config


def _per_colour(values: Sequence[float], channels: int) -> Sequence[float]:
    """For one channel, timm takes the mean of the values for red, green and blue."""
    return tuple(values) if len(values) == channels == 3 else (fmean(values),) * 3


def _framed(preprocessing: Preprocessing, config: Mapping[str, Any]) -> Preprocessing:
    _, height, width = config["input_size"]
    resized = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    squashes = config["crop_mode"] == "squash"
    if not squashes and (config["crop_mode"] != "center" or height != width):
        raise InputError(
            f"timm frames this model's {height}x{width} input in a way that zqba does not "
            "reproduce. State how with size= and any crop=, or with a zqba.Preprocessing."
        )
    return replace(preprocessing, resize=resized if squashes else resized[0], crop=(height, width))


def _head_size(network: Any) -> int | None:
    """From the last layer, since `num_classes` stays as it was when a new head is put in."""
    head = network
    with suppress(AttributeError):
        if isinstance(classifier := network.get_classifier(), nn.Module):
            head = classifier
    layers = [layer for layer in head.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not layers:
        return None
    return layers[-1].out_features if isinstance(layers[-1], nn.Linear) else layers[-1].out_channels


def _classes(config: dict[str, Any], outputs: int | None) -> Sequence[str] | None:
    from timm.data.imagenet_info import infer_imagenet_subset

    if names := class_names(config):
        return names if len(names) == outputs else None
    subset = infer_imagenet_subset(config) if outputs == config.get("num_classes") else None
    return imagenet_classes(subset) if subset else None
