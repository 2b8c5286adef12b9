"""`timm:NAME`, and the preprocessing and classes that any timm network records about itself."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any

from torch import Tensor, nn

from zqba.core.errors import InputError
from zqba.core.library_errors import as_input_error
from zqba.models.model import Model
from zqba.models.networks.spec import TIMM_ADVICE
from zqba.models.outputs.classes import imagenet_classes
from zqba.models.preprocessing import Preprocessing
from zqba.models.sources.metadata import class_names
from zqba.models.sources.settings import Settings, with_settings
from zqba.models.sources.weights import load_into, read_weights, without_prefix

OWN_SETTINGS = ("weights",)
# The options of timm's training script that change how it prepares images for validation.
DATA_OPTIONS = ("img_size", "input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
# With these among its saved options, a file of weights could have timm read or download others.
FILE_OPTIONS = ("pretrained", "checkpoint_path", "cache_dir")

Options = Mapping[str, Any]


def load(name: str, settings: Settings) -> Model:
    if "weights" not in settings:
        model = timm_model(_create(name, pretrained=True), sized="size" in settings)
        return replace(model, source=name)
    tensors, saved = read_weights(settings["weights"])
    network = _create(name, **_build_options(_create(name), tensors, saved, settings))
    model = timm_model(network, sized="size" in settings, saved=saved)
    # Nothing says that a fine-tuned head of ImageNet's size still has ImageNet's classes.
    if not class_names(network.pretrained_cfg):
        model = replace(model, classes=None)
    # Its name and its weights alone would not bring these options back.
    is_custom = saved.get("model_kwargs") or saved.get("gp")
    return replace(load_into(model, tensors, name), source=None if is_custom else name)


def timm_model(
    network: Any, *, within: Any = None, sized: bool = False, saved: Options | None = None
) -> Model:
    """Returns a timm network with its preprocessing and classes.

    Args:
        network: It may have a new head or a new first layer.
        within: A sequence of layers that starts with the network, and may end in another head.
        sized: Whether the user states a size, so that timm's own resize and crop are not needed.
        saved: The options of timm's training script, which replace what the network records.
    """
    channels = _input_channels(network)
    config = _data_config(network, saved or {})
    # For one channel, timm takes the mean of the values for red, green and blue.
    mean, std = (
        values if len(values) == channels == 3 else [fmean(values)] * 3
        for values in (config["mean"], config["std"])
    )
    steps = Preprocessing(interpolation=config["interpolation"], mean=mean, std=std)
    _, height, width = config["input_size"]
    resized = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    if config["crop_mode"] == "squash":
        steps = replace(steps, resize=resized, crop=(height, width))
    elif config["crop_mode"] == "center" and height == width:
        steps = replace(steps, resize=resized[0], crop=(height, width))
    elif not sized:
        raise InputError(
            f"timm frames this model's {height}x{width} input in a way that zqba does not "
            "reproduce. State how with size= and any crop=, or with a zqba.Preprocessing."
        )
    whole = network if within is None else within
    classes = _classes(network.pretrained_cfg, _head_size(whole))
    return Model(whole, steps, classes, channels="grey" if channels == 1 else None)


def _input_channels(network: Any) -> int:
    # People also put a new first layer in, which the network's own record does not show.
    with suppress(AttributeError):
        if network.get_submodule(_layer_name(network, "first_conv")).in_channels == 1:
            return 1
    if (channels := int(getattr(network, "in_chans", 3))) not in (1, 3):
        raise InputError(
            f"This timm network takes {channels} channels, and zqba gives colour or grey images. "
            "Wrap it in a module that converts them."
        )
    return channels


def _layer_name(network: Any, role: str) -> str:
    """Returns the name of the network's "first_conv" or "classifier", or the first of several."""
    names = network.pretrained_cfg.get(role) or ""
    return names if isinstance(names, str) else str(names[0])


def _data_config(network: Any, saved: Options) -> Any:
    import timm

    options = {key: saved.get(key) for key in DATA_OPTIONS}
    if not (options["img_size"] or options["input_size"]):
        # `pretrained_cfg` keeps the size of the pretrained weights, whatever `img_size` was.
        if describe_input := getattr(timm.models, "get_model_input_config", None):
            options["input_size"] = describe_input(network)["input_size"]
        elif size := getattr(getattr(network, "patch_embed", None), "img_size", None):
            options["input_size"] = (3, *size)
    return timm.data.config.resolve_data_config(options, model=network)


def _head_size(network: Any) -> int | None:
    """Counts the last layer's outputs, since `num_classes` does not change with a new head."""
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


def _create(name: str, **options: Any) -> Any:
    import timm

    fix = TIMM_ADVICE
    if name.startswith("timm:local-dir:"):
        fix = "The folder needs config.json and the weights."
    with as_input_error(f"Cannot load {name}", fix):
        return timm.create_model(name.partition(":")[2], **options)


def _build_options(
    stock: Any, tensors: Mapping[str, Tensor], saved: Options, settings: Settings
) -> Options:
    """Works out how a fine-tuned network differs from the stock one, for `timm.create_model`."""
    config, expected = stock.pretrained_cfg, stock.state_dict()
    weights = without_prefix(tensors, expected)
    extra = saved.get("model_kwargs") or {}
    options = {key: extra[key] for key in extra if not key.startswith(FILE_OPTIONS)}
    options.setdefault("global_pool", saved.get("gp"))
    head, stem = (f"{_layer_name(stock, role)}.weight" for role in ("classifier", "first_conv"))
    # A backbone has no head among its names, so there the saved one may still have its prefix.
    if heads := [w for name, w in weights.items() if name == head or name.endswith(f".{head}")]:
        options["num_classes"] = len(weights.get(head, heads[0]))
    if stem in weights and stem in expected and weights[stem].ndim == 4:
        channels = config["input_size"][0] * weights[stem].shape[1] // expected[stem].shape[1]
        options["in_chans"] = channels
    if config.get("fixed_input_size") and (size := _trained_size(stock, weights, saved, settings)):
        options["img_size"] = size
    return options


def _trained_size(
    stock: Any, weights: Mapping[str, Tensor], saved: Options, settings: Settings
) -> Any:
    """Returns the input size of a network that is built for one size, or None for the usual."""
    if size := tuple(saved.get("input_size") or ())[1:] or saved.get("img_size"):
        return size
    if framing := {key: settings[key] for key in ("size", "crop") if key in settings}:
        return with_settings(Model(stock), framing).preprocessing.framed_size((1, 1))
    # A vision transformer has a position embedding for each patch of its input.
    usual, embedding = getattr(stock, "pos_embed", None), weights.get("pos_embed")
    patches: Any = getattr(stock, "patch_embed", None)
    if embedding is None or not isinstance(usual, Tensor) or usual.shape == embedding.shape:
        return None
    if embedding.ndim != 3 or not hasattr(patches, "num_patches"):
        return None
    count = max(patches.num_patches + embedding.shape[1] - usual.shape[1], 1)
    return math.isqrt(count) * patches.patch_size[0]
