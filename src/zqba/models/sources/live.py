"""A network that the user's own code built."""

from dataclasses import replace

from zqba.models.model import UNSTATED, Model, Network
from zqba.models.sources.timm_config import timm_model
from zqba.models.sources.weights import with_weights_from
from zqba.models.sources.wrappers import unwrapped


def live_model(built: Model | Network, name: str, *, sized: bool = False) -> Model:
    """The model without its training wrappers, and with any weights that it names loaded."""
    if not isinstance(built, Model):
        return timm_model(unwrapped(built), sized=sized)
    model = replace(built, network=unwrapped(built.network))
    if model.weights is not None:
        # Names that the user gave stay, so that a wrong number of them is refused later.
        model = replace(with_weights_from(model, model.weights, name), classes=model.classes)
    if model.preprocessing is not UNSTATED:
        return model
    own = timm_model(model.network, sized=sized)
    return replace(
        model,
        preprocessing=own.preprocessing,
        channels=model.channels or own.channels,
        classes=own.classes if model.classes is None and built.weights is None else model.classes,
    )
