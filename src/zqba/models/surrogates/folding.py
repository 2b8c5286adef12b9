"""Faster layers, on prepared copies of their weights: channels last, and batch norm folded in."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

from zqba.models.rewrites import Function, Rewrite, operation
from zqba.models.surrogates.convolutions import (
    PointwiseConvolution,
    StemConvolution,
    gradient_weight,
)
from zqba.models.surrogates.tracing import BatchNorm, Convolution, Trace, convolution_key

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
    def before(cls, normalised: Tensor, norm_key: Hashable) -> "_Skipped":
        # NaN gives away a reader that torch does not report, such as TorchScript.
        skipped = normalised.new_full((), torch.nan).expand(normalised.shape).as_subclass(cls)
        skipped.norm_key, skipped._normalised = norm_key, normalised
        return skipped

    def claim(self) -> Tensor:
        """The batch norm's output. It is given out once, as it may then be changed in place."""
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


def fast_convolutions(trace: Trace, dtype: torch.dtype) -> dict[str, Rewrite]:
    """Rewrites that run a traced network on prepared copies of its convolution weights."""
    # In half precision, folding would round the weights a second time.
    norms = {c: norm for c, norm in trace.foldable().items() if c.weight.element_size() >= 4}
    prepared = {key: _prepare(c, norms.get(c), dtype) for key, c in trace.convolutions.items()}
    folded = {key: norms[c].key for key, c in trace.convolutions.items() if c in norms}

    def convolve(function: Function, *args: Any, **kwargs: Any) -> Any:
        key = convolution_key(args)
        if (fast := prepared.get(key)) is None:
            return function(*args, **kwargs)
        with torch.autocast(args[0].device.type, enabled=False):
            output = fast(args[0])
        return _Skipped.before(output, folded[key]) if key in folded else output

    def normalise(function: Function, features: Tensor, *args: Any, **kwargs: Any) -> Any:
        if isinstance(features, _Skipped) and function is F.batch_norm:
            norm = BatchNorm.of_call(*args, **kwargs)
            if norm is not None and norm.key == features.norm_key:
                return features.claim()
        return function(features, *args, **kwargs)

    return {"conv2d": convolve, "batch_norm": normalise, "view": _view_any_layout}


def rounded_linears(weights: Iterable[Tensor], dtype: torch.dtype, device: torch.device) -> Rewrite:
    """A rewrite that rounds linear layers' weights once, where autocast would in every pass."""
    rounded = {id(weight): weight.detach().to(dtype) for weight in weights if weight.ndim == 2}

    def linear(function: Function, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_autocast_enabled(device.type):  # A network may turn it off for a layer.
            return function(*args, **kwargs)
        return function(*(rounded.get(id(argument), argument) for argument in args), **kwargs)

    return linear


@torch.no_grad()
def _prepare(
    convolution: Convolution, norm: BatchNorm | None, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    weight, bias = convolution.weight, convolution.bias
    geometry = convolution.stride, convolution.padding, convolution.dilation, convolution.groups
    stride, padding, dilation, groups = geometry
    if norm is not None:
        weight, bias = fuse_conv_bn_weights(
            weight, bias, norm.mean, norm.variance, norm.eps, norm.weight, norm.bias
        )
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
    """`x.view(len(x), -1)` is written for the default layout, and fails on channels last."""
    try:
        return view(tensor, *shape, **kwargs)
    except RuntimeError:
        return view(tensor.contiguous(), *shape, **kwargs)
