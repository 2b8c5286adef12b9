"""`torchvision:NAME` for a classifier's default weights, or `torchvision:NAME.WEIGHTS`."""

from zqba.errors import InputError, describe
from zqba.models.classes import imagenet_classes
from zqba.models.model import Model
from zqba.models.preprocessing import Preprocessing


def load_torchvision(name: str) -> Model:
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
    try:
        network = models.get_model(architecture, weights=weights)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot download the weights of torchvision:{name} ({describe(error)}). Check the "
            "connection, or copy them into torch's cache under TORCH_HOME."
        ) from error
    transform = weights.transforms()
    preprocessing = Preprocessing(
        resize=transform.resize_size[0],
        crop=transform.crop_size[0],
        interpolation=transform.interpolation.value,
        mean=tuple(transform.mean),
        std=tuple(transform.std),
    )
    return Model(network, preprocessing, imagenet_classes())
