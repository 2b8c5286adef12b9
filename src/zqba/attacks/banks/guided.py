"""Guided backpropagation (Springenberg et al., 2015), for whole batches.

At every rectifying activation the negative part of the incoming gradient is dropped, and the
rest goes through the activation's own derivative. For ReLU that is the published rule.
"""

import math
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from zqba.attacks.banks.gradient import gradient_maps
from zqba.core.errors import InputError
from zqba.core.tensors import Inputs, Maps
from zqba.models.rewrites import Function, operation
from zqba.models.surrogates.surrogate import GradientError, Surrogate

RECTIFIERS = (
    *("relu", "relu6", "leaky_relu", "prelu", "elu", "celu", "selu", "softplus"),
    *("silu", "gelu", "hardswish", "mish"),
)
# These are ReLU or ReLU6 when given those bounds. With others they only keep values in a range.
CLAMPS = ("hardtanh", "clamp", "clamp_min", "clip")


def guided_maps(surrogate: Surrogate, inputs: Inputs) -> Maps:
    with suppress(GradientError):
        return _guided_maps(surrogate, inputs, lean=True)
    # The network may overwrite the output that `_GuidedClamp` needs, as in `relu6(x + 3).div_(6)`.
    return _guided_maps(surrogate, inputs, lean=False)


def _guided_maps(surrogate: Surrogate, inputs: Inputs, *, lean: bool) -> Maps:
    guided_any = False

    def guide(activation: Function, *arguments: Any, **kwargs: Any) -> Any:
        nonlocal guided_any
        features, *args = arguments or (kwargs.pop("input"),)
        ceiling = _ceiling(activation, *args, **kwargs)
        if not features.requires_grad or (ceiling is None and operation(activation) in CLAMPS):
            return activation(features, *args, **kwargs)
        guided_any = True
        # Autograd loses track of a view that changes in place, so the activation gets a copy.
        argument = features.clone() if features._base is not None else features
        if ceiling is None or not lean:
            activated = activation(argument, *args, **kwargs)
            activated.register_hook(torch.relu)
        else:
            activated = _GuidedClamp.apply(
                argument, lambda x: activation(x, *args, **kwargs), ceiling
            )
        in_place_on_copy = activated is argument and argument is not features
        return features.copy_(activated) if in_place_on_copy else activated

    maps = gradient_maps(surrogate, inputs, dict.fromkeys(RECTIFIERS + CLAMPS, guide))
    if not guided_any:
        raise InputError(
            f"{surrogate.name} calls no activation that can be guided, such as ReLU, SiLU or GELU "
            "(TorchScript hides them). Use --maps gradient for its plain gradients."
        )
    return maps


def _ceiling(activation: Function, *args: Any, **kwargs: Any) -> float | None:
    """Returns infinity for any spelling of ReLU, 6 for any of ReLU6, and otherwise None."""
    if operation(activation) not in CLAMPS:
        return {"relu": math.inf, "relu6": 6}.get(operation(activation))
    low = args[0] if args else kwargs.get("min", kwargs.get("min_val"))
    high = args[1] if len(args) > 1 else kwargs.get("max", kwargs.get("max_val"))
    if isinstance(low, Tensor) or isinstance(high, Tensor) or low != 0:
        return None
    return {None: math.inf, 6: 6}.get(high)


class _GuidedClamp(torch.autograd.Function):
    """Guided ReLU or ReLU6 that saves memory: its output alone shows where values passed."""

    @staticmethod
    def forward(context: Any, features: Tensor, clamp: Function, ceiling: float) -> Tensor:
        activated: Tensor = clamp(features)
        if activated is features:
            context.mark_dirty(features)
        context.save_for_backward(activated)
        context.ceiling = ceiling
        return activated

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (activated,) = context.saved_tensors
        passed = torch.ops.aten.hardtanh_backward(gradients[0], activated, 0, context.ceiling)
        return passed.relu_(), None, None
