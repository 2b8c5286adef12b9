"""`timm:NAME`: pretrained weights, with the preprocessing and classes that timm records."""

import math
from typing import Any

from zqba.errors import InputError, describe
from zqba.models.classes import imagenet_classes
from zqba.models.model import Model
from zqba.models.preprocessing import Preprocessing


def load_timm(name: str) -> Model:
    import timm

    try:
        network = timm.create_model(name, pretrained=True)
    except Exception as error:  # From timm, the hub's client or the network.
        raise InputError(
            f"Cannot load timm:{name} ({describe(error)}). Check the name against "
            "timm.list_pretrained(), and that huggingface.co can be reached."
        ) from error
    return timm_model(network)


def is_stock_timm_network(network: object) -> bool:
    """With another head, the recorded preprocessing may no longer be what it was trained on."""
    config = getattr(network, "pretrained_cfg", None)
    classes = getattr(network, "num_classes", None)
    return isinstance(config, dict) and classes in (config.get("num_classes"), 0)


def timm_model(network: Any) -> Model:
    return Model(network, _preprocessing(network), _classes(network))


def _preprocessing(network: Any) -> Preprocessing:
    from timm.data.config import resolve_model_data_config

    config = resolve_model_data_config(network)
    _, height, width = config["input_size"]
    resized = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    squashes = config["crop_mode"] == "squash"
    if not squashes and (config["crop_mode"] != "center" or height != width):
        raise InputError(
            f"timm frames this model's {width}x{height} input in a way that zqba does not "
            "reproduce. Return it from a file.py:function that does its own resizing."
        )
    return Preprocessing(
        resize=resized if squashes else resized[0],
        crop=(height, width),
        interpolation=config["interpolation"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )


def _classes(network: Any) -> tuple[str, ...] | None:
    from timm.data.imagenet_info import infer_imagenet_subset

    if names := network.pretrained_cfg.get("label_names"):
        return tuple(names)
    subset = infer_imagenet_subset(network)
    return imagenet_classes(subset) if subset else None
