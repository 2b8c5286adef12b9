"""Watching one pass of a network, and changing nothing, to learn what its outputs are."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from zqba.models.eval_mode import hook_lock
from zqba.models.rewrites import Function, operation

NORMALISATIONS = ("batch_norm", "layer_norm", "group_norm", "rms_norm")
LAYERS = ("linear", "conv1d", "conv2d", "matmul", "mm", "addmm", "einsum")


class Observation(TorchFunctionMode):
    """What happened in a pass on one image. Nothing inside TorchScript or ONNX can be seen.

    Attributes:
        largest_tensor: The number of values in the largest activation.
        read: The tensors that the pass computed with, for as long as something else holds them.
        ends_in_normalisation: Whether no layer came after the last batch norm or its like.
    """

    def __init__(self) -> None:
        self.largest_tensor = 1
        self.read: Any = WeakTensorKeyDictionary()
        self.ends_in_normalisation = False
        self._linear_inputs: list[Tensor] = []
        self._linear_outputs: list[Tensor] = []
        self._sigmoid_outputs: list[Tensor] = []
        self._module_outputs: list[tuple[nn.Module, Tensor]] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        thread = threading.get_ident()

        def note(module: nn.Module, _inputs: Any, output: Any) -> None:
            if threading.get_ident() == thread:
                self._module_outputs += [(module, vector) for vector in _vectors(output)]

        with hook_lock:
            hook = register_module_forward_hook(note)
        with hook, self:
            yield

    def feeds_a_linear_layer(self, values: Tensor) -> bool:
        return _is_among(values, self._linear_inputs)

    def comes_from_a_linear_layer(self, values: Tensor) -> bool:
        return _is_among(values, self._linear_outputs)

    def comes_from_a_sigmoid(self, values: Tensor) -> bool:
        return _is_among(values, self._sigmoid_outputs)

    def modules_that_returned(self, values: Tensor) -> list[nn.Module]:
        return [module for module, output in self._module_outputs if _is_among(values, [output])]

    def __torch_function__(
        self, function: Function, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if not (outputs := _tensors(result)):  # Such as `.shape`, which reads no values.
            return result
        arguments, name = _tensors((args, kwargs)), operation(function)
        for argument in arguments:
            self.read[argument] = None
        sizes = (output.numel() for output in outputs if output._base is None)
        self.largest_tensor = max(self.largest_tensor, max(sizes, default=0))
        if name in NORMALISATIONS + LAYERS:
            self.ends_in_normalisation = name in NORMALISATIONS
        # Copies, because the next operation may work in place.
        if name == "linear":
            self._linear_inputs += [vector.clone() for vector in _vectors(arguments[0])]
            self._linear_outputs += [vector.clone() for vector in _vectors(result)]
        elif name in ("sigmoid", "special_expit", "hardsigmoid"):
            self._sigmoid_outputs += [vector.clone() for vector in _vectors(result)]
        return result


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _vectors(tree: Any) -> list[Tensor]:
    """Of a matrix, its first row: an export with a fixed batch size sees the image repeated."""
    plain = (
        tensor[:1] if tensor.ndim == 2 and tensor.shape[1] > 1 else tensor
        for tensor in _tensors(tree)
        if tensor.is_floating_point() and not tensor.is_nested and tensor.layout == torch.strided
    )
    return [tensor for tensor in plain if sum(side > 1 for side in tensor.shape) <= 1]


def _is_among(values: Tensor, vectors: Iterable[Tensor]) -> bool:
    """By value, which a view, a copy or a detour through NumPy does not change."""
    flat = values.flatten().float().cpu()
    # Zeros throughout, as from a dead layer or a black image, could come from anywhere.
    if len(flat) > 1 and not flat.any():
        return False
    return any(
        vector.numel() == len(flat) and torch.equal(vector.flatten().float().cpu(), flat)
        for vector in vectors
    )
