"""Faster layers, on prepared copies of their weights: channels last, and batch norm folded in."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

from zqba.models.rewrites import Function, Rewrite, operation
from zqba.models.surrogates.convolutions import (
    PointwiseConvolution,
    StemConvolution,
    gradient_weight,
)
from zqba.models.trace import Call, Trace

Convolutions = Mapping[Call, Call | None]  # Each with the batch norm to fold into it, if any.

SMALL_MAP = 8
# Calls that ask about a tensor without reading it. "get" is any attribute, such as `.shape`.
DESCRIPTIONS = ("get", "dim", "size", "len", "numel", "is_floating_point")


class UntracedPathError(Exception):
    """The network took another path than the traced one, on which folding would be wrong."""


class _Skipped(Tensor):
    """Stands for a folded convolution's own output, which is never computed.

    A trace shows one path, and another image may take another. So only the batch norm that was
    folded in gets the result, and anything else that reads this stand-in stops the pass.
    """

    norm_key: Hashable
    _normalised: Tensor | None

    @classmethod
    def before(cls, normalised: Tensor, norm_key: Hashable) -> _Skipped:
        # NaN gives away a reader that torch does not report, such as TorchScript.
        skipped = normalised.new_full((), torch.nan).expand(normalised.shape).as_subclass(cls)
        skipped.norm_key, skipped._normalised = norm_key, normalised
        return skipped

    def claim(self) -> Tensor:
        """Returns the batch norm's output, but only once, as it may then be changed in place."""
        normalised, self._normalised = self._normalised, None
        if normalised is None:
            raise UntracedPathError
        return normalised

    @classmethod
    def __torch_function__(
        cls, function: Function, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if operation(function) in DESCRIPTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                result = function(*args, **(kwargs or {}))
            if not isinstance(result, Tensor):
                return result
        raise UntracedPathError


def find_convolutions(trace: Trace) -> Convolutions:
    """Returns the traced convolutions whose weights can be prepared ahead.

    One is paired with a batch norm if it feeds only that one, which is fed by no other.
    """
    convolutions = {c: _key(c.args, c.kwargs) for c in trace.calls if _is_fixed_convolution(c)}
    norms = {call: _key(call.args, call.kwargs) for call in trace.calls if _is_fixed_norm(call)}
    uses = Counter([*convolutions.values(), *norms.values()])
    pairs = [
        (convolutions[source], norm)
        for norm in norms
        if (source := norm.args[0]) in convolutions and source.readers == 1
    ]
    together = Counter((key, norms[norm]) for key, norm in pairs)
    folded = {
        key: norm
        for key, norm in pairs
        if together[key, norms[norm]] == uses[key] == uses[norms[norm]]
    }
    distinct = {key: call for call, key in convolutions.items()}
    return {call: folded.get(key) for key, call in distinct.items()}


def fast_convolutions(convolutions: Convolutions, dtype: torch.dtype) -> dict[str, Rewrite]:
    """Returns rewrites that run those convolutions on prepared copies of their weights."""
    prepared, folded = {}, {}
    for convolution, norm in convolutions.items():
        key = _key(convolution.args, convolution.kwargs)
        # In half precision, folding would round the weights a second time.
        if norm and convolution.args[1].element_size() >= 4:
            folded[key] = _key(norm.args, norm.kwargs)
        prepared[key] = _prepare(convolution, norm if key in folded else None, dtype)

    def convolve(function: Function, *args: Any, **kwargs: Any) -> Any:
        key = _key(args, kwargs)
        if (fast := prepared.get(key)) is None:
            return function(*args, **kwargs)
        with torch.autocast(args[0].device.type, enabled=False):
            output = fast(args[0])
        return _Skipped.before(output, folded[key]) if key in folded else output

    def normalise(function: Function, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], _Skipped) and args[0].norm_key == _key(args, kwargs):
            return args[0].claim()
        return function(*args, **kwargs)

    return {"conv2d": convolve, "batch_norm": normalise, "view": _view_any_layout}


def rounded_linears(weights: Iterable[Tensor], dtype: torch.dtype, device: torch.device) -> Rewrite:
    """Returns a rewrite that rounds linear weights once, where autocast would in every pass."""
    rounded = {id(weight): weight.detach().to(dtype) for weight in weights if weight.ndim == 2}

    def linear(function: Function, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_autocast_enabled(device.type):  # A network may turn it off for a layer.
            return function(*args, **kwargs)
        return function(*(rounded.get(id(argument), argument) for argument in args), **kwargs)

    return linear


def _key(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Hashable:
    """Tells one layer's calls from another's, by all their arguments except the input."""
    settings = *args[1:], *kwargs.values()
    return tuple(id(value) if isinstance(value, Tensor) else repr(value) for value in settings)


def _is_fixed_convolution(call: Call) -> bool:
    """Returns whether a call is as `nn.Conv2d` makes it, with weights that no pass computes."""
    if call.function is not F.conv2d or len(call.args) != 7:
        return False
    return isinstance(call.args[1], nn.Parameter) and isinstance(call.args[2], nn.Parameter | None)


def _is_fixed_norm(call: Call) -> bool:
    """Returns whether a call is a batch norm with stored statistics and weights."""
    if call.function is not F.batch_norm or call.kwargs["training"]:
        return False
    return not any(isinstance(value, Call) for value in (*call.args[1:], *call.kwargs.values()))


@torch.no_grad()
def _prepare(
    convolution: Call, norm: Call | None, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    _, weight, bias, *geometry = convolution.args
    stride, padding, dilation, groups = geometry
    if norm is not None:
        settings = (norm.kwargs[name] for name in ("eps", "weight", "bias"))
        weight, bias = fuse_conv_bn_weights(weight, bias, *norm.args[1:], *settings)
    # The first layer keeps its precision. Rounded, its outputs tie in the max-pool that follows,
    # which sends gradients to other pixels: maps then correlate with fp32's at 0.96, not 0.998.
    is_stem = groups == 1 and weight.shape[1] <= 3
    forward_dtype = weight.dtype if is_stem else dtype
    weight = weight.detach().to(forward_dtype, memory_format=torch.channels_last)
    bias = None if bias is None else bias.detach().to(forward_dtype)

    plain_geometry = isinstance(padding, tuple) and len(padding) == 2 and dilation == (1, 1)
    if is_stem and weight.is_cpu and plain_geometry and stride in ((2, 2), (4, 4)):
        arguments = weight, bias, stride[0], padding, gradient_weight(weight, stride[0], dtype)
        return lambda images: StemConvolution.apply(images.to(forward_dtype), *arguments)
    pointwise = weight.shape[2:] == stride == (1, 1) and padding == (0, 0) and groups == 1
    transposed = weight.transpose(0, 1).contiguous() if pointwise and weight.is_cpu else None

    def convolve(features: Tensor) -> Any:
        features = features.to(forward_dtype)
        if transposed is not None and features.ndim == 4 and features.shape[3] <= SMALL_MAP:
            return PointwiseConvolution.apply(features, weight, bias, transposed)
        return torch.conv2d(features, weight, bias, *geometry)

    return convolve


def _view_any_layout(view: Function, tensor: Tensor, *shape: Any, **kwargs: Any) -> Any:
    """Lets `x.view(len(x), -1)`, which fails on channels last, work on a copy."""
    try:
        return view(tensor, *shape, **kwargs)
    except RuntimeError:
        return view(tensor.contiguous(), *shape, **kwargs)
