"""A smoothed backward pass, whose gradients say more about other networks than exact ones do.

The forward pass is unchanged. Backwards, ReLU's step becomes a sigmoid, at each residual addition
the branch is damped in favour of the skip (Wu et al., 2020, "Skip Connections Matter"), and
attention's weights count for less than the values that they mix (after Wei et al., 2022).
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from zqba.models.rewrites import Function, Rewrite

SHARPNESS = 5.0  # Of the sigmoid, over features scaled to a root mean square of 1.
BRANCH_DAMPING = 0.7
ATTENTION_DAMPING = 0.5


def softened_gradients() -> dict[str, Rewrite]:
    """Returns the rewrites that soften one pass. Each pass needs new ones."""
    depths: dict[Any, float] = {None: -math.inf}

    def add(function: Function, *args: Any, **kwargs: Any) -> Any:
        terms = [term for term in args if isinstance(term, Tensor) and term.requires_grad]
        if len(terms) == 2 and terms[0].shape == terms[1].shape:
            first, second = (_depth(term.grad_fn, depths) for term in terms)
            if first != second and min(first, second) > -math.inf:
                terms[second > first].register_hook(lambda gradient: gradient * BRANCH_DAMPING)
        return function(*args, **kwargs)

    return {"relu": _relu, "add": add, "scaled_dot_product_attention": _attention}


def _attention(function: Function, *args: Any, **kwargs: Any) -> Any:
    masked = len(args) != 3 or kwargs.get("attn_mask") is not None
    if masked or kwargs.get("is_causal") or kwargs.get("enable_gqa") or not args[0].requires_grad:
        return function(*args, **kwargs)
    # The scores' gradient goes on to the queries and the keys alone, which are far smaller.
    query, key = (_damped(each, ATTENTION_DAMPING) for each in args[:2])
    if not query.is_cpu:
        return function(query, key, args[2], **kwargs)
    # Spelled out, it is faster on a CPU than the fused kernel's backward pass.
    scores = (query * (kwargs.get("scale") or query.shape[-1] ** -0.5)) @ key.transpose(-2, -1)
    return scores.softmax(dim=-1) @ args[2]


def _damped(tensor: Tensor, factor: float) -> Tensor:
    """Returns a view whose gradient is scaled. Other uses of the tensor keep theirs."""
    view = tensor.view_as(tensor)
    if view.requires_grad:
        view.register_hook(lambda gradient: gradient * factor)
    return view


def _relu(function: Function, *args: Any, **kwargs: Any) -> Any:
    if not args or not args[0].requires_grad or args[0].ndim < 2:
        return function(*args, **kwargs)
    return _SoftBackward.apply(args[0], lambda features: function(features, *args[1:], **kwargs))


class _SoftBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, relu: Function) -> Tensor:
        axes = tuple(range(1, features.ndim))
        norm = torch.linalg.vector_norm(features, dim=axes, keepdim=True).clamp_(min=1e-6)
        context.slope = (features * (SHARPNESS * features[0].numel() ** 0.5 / norm)).sigmoid_()
        activated: Tensor = relu(features)
        if activated is features:
            context.mark_dirty(features)
        return activated

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] * context.slope, None


def _depth(node: Any, depths: dict[Any, float]) -> float:
    """Counts the longest chain of operations back to the image. A branch is deeper than its skip.

    It is minus infinity for what comes from weights alone, such as a position embedding.
    """
    unknown = [node]
    while node not in depths:
        sources = [source for source, _ in unknown[-1].next_functions]
        if missing := [source for source in sources if source not in depths]:
            unknown += missing
        else:
            is_weight = isinstance(getattr(unknown[-1], "variable", None), nn.Parameter)
            as_leaf = -math.inf if is_weight else 0
            depths[unknown.pop()] = 1 + max((depths[s] for s in sources), default=as_leaf)
    return depths[node]
