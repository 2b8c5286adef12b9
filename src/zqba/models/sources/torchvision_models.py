"""`torchvision:NAME` for a classifier's default weights, or `torchvision:NAME.WEIGHTS`."""

from typing import Any

from torchvision import models

from zqba.core.errors import InputError
from zqba.core.library_errors import as_input_error
from zqba.models.model import Model
from zqba.models.outputs.classes import imagenet_classes
from zqba.models.preprocessing import Preprocessing
from zqba.models.sources.settings import Settings
from zqba.models.sources.weights import load_into, read_weights

OWN_SETTINGS = ("weights",)


def load(name: str, settings: Settings) -> Model:
    architecture, _, weights_name = name.lower().removeprefix("torchvision:").partition(".")
    if architecture not in models.list_models(models):
        raise InputError(
            f"torchvision has no classifier named {architecture!r}. "
            "torchvision.models.list_models(torchvision.models) lists them."
        )
    choices = models.get_model_weights(architecture).__members__
    weights = choices.get(weights_name.upper() or "DEFAULT")
    if weights is None:
        raise InputError(f"The weights of torchvision:{architecture} are {', '.join(choices)}.")
    preset = weights.transforms()
    resize, crop = preset.resize_size[0], preset.crop_size[0]
    steps = Preprocessing(resize, crop, preset.interpolation, preset.mean, preset.std)
    if "weights" not in settings:
        fix = "Check the connection, or copy them into torch's cache under TORCH_HOME."
        with as_input_error(f"Cannot download the weights of {name}", fix):
            network = models.get_model(architecture, weights=weights)
        return Model(network, steps, imagenet_classes(), source=name)

    tensors, _ = read_weights(settings["weights"])
    # torchvision sets these when it loads pretrained weights, so a fine-tuned copy has them too.
    options: dict[str, Any] = {"image_size": crop} if architecture.startswith("vit_") else {}
    if architecture in ("googlenet", "inception_v3"):
        auxiliary = any("aux" in key.lower() for key in tensors)
        options = {"transform_input": True, "aux_logits": auxiliary, "init_weights": False}
    model = Model(models.get_model(architecture, **options), steps, source=name)
    return load_into(model, tensors, name)
