"""`torchvision:NAME` for a classifier's default weights, or `torchvision:NAME.WEIGHTS`."""

from collections.abc import Collection
from typing import Any

from zqba.core.errors import InputError, describe
from zqba.models.model import Model
from zqba.models.outputs.classes import imagenet_classes
from zqba.models.preprocessing import Preprocessing
from zqba.models.sources.settings import Settings
from zqba.models.sources.weight_files import read_weights
from zqba.models.sources.weights import load_into


def load_torchvision(name: str, settings: Settings) -> Model:
    from torchvision import models

    architecture, _, weights_name = name.partition(".")
    if architecture.lower() not in models.list_models(models):
        raise InputError(
            f"torchvision has no classifier named {architecture!r}. "
            "torchvision.models.list_models(torchvision.models) lists them."
        )
    choices = models.get_model_weights(architecture).__members__
    weights = choices.get(weights_name.upper() or "DEFAULT")
    if weights is None:
        raise InputError(f"The weights of torchvision:{architecture} are {', '.join(choices)}.")
    transform = weights.transforms()
    preprocessing = Preprocessing(
        resize=transform.resize_size[0],
        crop=transform.crop_size[0],
        interpolation=transform.interpolation.value,
        mean=tuple(transform.mean),
        std=tuple(transform.std),
    )
    if "weights" in settings:
        tensors = read_weights(settings["weights"].strip()).tensors
        options = _options(architecture.lower(), transform.crop_size[0], tensors)
        model = Model(models.get_model(architecture, **options), preprocessing)
        return load_into(model, tensors, f"torchvision:{name}")
    try:
        network = models.get_model(architecture, weights=weights)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot download the weights of torchvision:{name} ({describe(error)}). Check the "
            "connection, or copy them into torch's cache under TORCH_HOME."
        ) from error
    return Model(network, preprocessing, imagenet_classes())


def _options(architecture: str, side: int, saved: Collection[str]) -> dict[str, Any]:
    """What torchvision sets when it loads pretrained weights, which a fine-tuned copy keeps."""
    if architecture in ("googlenet", "inception_v3"):
        auxiliary = any("aux" in name.lower() for name in saved)
        return {"transform_input": True, "aux_logits": auxiliary, "init_weights": False}
    return {"image_size": side} if architecture.startswith("vit_") else {}
