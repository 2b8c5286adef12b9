"""A network that the user's own code built."""

from dataclasses import replace
from typing import Any

from torch import nn
from torch.optim.swa_utils import AveragedModel

from zqba.models.model import UNSTATED, Model, Network
from zqba.models.sources.timm_config import timm_model
from zqba.models.sources.weights import with_weights_from

# Each passes images unchanged to its `module`, and only matters to training.
WRAPPERS = nn.DataParallel, nn.parallel.DistributedDataParallel, AveragedModel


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


def unwrapped(network: Any) -> Any:
    """The module inside `torch.compile`, `DataParallel` and their like."""
    # A hook or a subclass may change what a wrapper computes.
    if not isinstance(network, nn.Module) or network._forward_hooks or network._forward_pre_hooks:
        return network
    if "_orig_mod" in network._modules:
        return unwrapped(network._orig_mod)
    return unwrapped(network.module) if type(network) in WRAPPERS else network
