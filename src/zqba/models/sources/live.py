"""A network that the user's own code built."""

from dataclasses import replace
from typing import Any

from torch import nn
from torch.optim.swa_utils import AveragedModel

from zqba.models.hardening import hardening_in
from zqba.models.model import UNSTATED, Model
from zqba.models.sources.timm_models import timm_model
from zqba.models.sources.weights import with_weights_from

# Each passes images unchanged to its `module`, and only matters to training.
WRAPPERS = nn.DataParallel, nn.parallel.DistributedDataParallel, AveragedModel


def live_model(given: Model, name: str, *, sized: bool = False) -> Model:
    """Unwraps the network, loads any weights that the model names, and adds what timm records."""
    model = replace(given, network=unwrapped(given.network))
    if given.weights is not None:
        # Names that the user gave stay, so that a wrong number of them is refused later.
        model = with_weights_from(model, given.weights, name)
        model = replace(model, classes=given.classes, hardening=hardening_in(given.weights))
    if given.preprocessing is not UNSTATED or (inner := _timm_network_in(model.network)) is None:
        return model
    own = timm_model(inner, within=model.network, sized=sized)
    if given.classes is None and given.weights is None:
        model = replace(model, classes=own.classes)
    return replace(model, preprocessing=own.preprocessing, channels=given.channels or own.channels)


def unwrapped(network: Any) -> Any:
    """Returns the module inside `torch.compile`, `DataParallel` and their like."""
    # A hook or a subclass may change what a wrapper computes.
    if not isinstance(network, nn.Module) or network._forward_hooks or network._forward_pre_hooks:
        return network
    if "_orig_mod" in network._modules:
        return unwrapped(network._orig_mod)
    return unwrapped(network.module) if type(network) in WRAPPERS else network


def _timm_network_in(network: Any) -> Any:
    """Finds the timm network, unless other code sees the images first and may normalise them."""
    forward: Any = getattr(type(network), "forward", None)
    if not _has_timm_config(network):
        is_sequence = forward is nn.Sequential.forward and len(network) > 0
        return _timm_network_in(unwrapped(network[0])) if is_sequence else None
    # A wrapper of the user's may pass on the configuration of the network inside it.
    runs_as_timm = forward.__module__.startswith(("timm.", "torch."))
    return network if runs_as_timm or not any(map(_has_timm_config, network.children())) else None


def _has_timm_config(network: Any) -> bool:
    config = getattr(network, "pretrained_cfg", None)
    return isinstance(network, nn.Module) and isinstance(config, dict)
