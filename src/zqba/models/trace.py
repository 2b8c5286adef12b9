"""Recording one pass of a network, without changing it, to learn how the network is built."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from zqba.models.eval_mode import hook_lock
from zqba.models.rewrites import Function, operation


@dataclass(eq=False, repr=False)
class Call:
    """One torch call. In its arguments, each activation is replaced by the call that made it."""

    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    readers: int = 0  # How many later calls read its result.


class Trace(TorchFunctionMode):
    """What happened in a pass on one image. Nothing inside TorchScript or ONNX can be seen.

    Attributes:
        calls: The torch calls that computed something, in order.
        read: Each tensor that the pass read and that still exists, with its version at the time.
        largest_tensor: The number of values in the largest activation.
        linear_inputs: The vectors that went into a linear layer.
        linear_outputs: The vectors that came out of one.
        sigmoid_outputs: The vectors that came out of a sigmoid.
    """

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.read: Any = WeakTensorKeyDictionary()
        self.largest_tensor = 1
        self.linear_inputs: list[Tensor] = []
        self.linear_outputs: list[Tensor] = []
        self.sigmoid_outputs: list[Tensor] = []
        self._makers: Any = WeakTensorKeyDictionary()
        self._module_outputs: list[tuple[nn.Module, list[Tensor]]] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        thread = threading.get_ident()

        def note(module: nn.Module, _inputs: Any, output: Any) -> None:
            if threading.get_ident() == thread:
                self._module_outputs.append((module, _vectors(output)))

        with hook_lock:
            hook = register_module_forward_hook(note)
        with hook, self:
            yield

    def modules_that_returned(self, values: Tensor) -> list[nn.Module]:
        return [module for module, outputs in self._module_outputs if is_among(values, outputs)]

    def __torch_function__(
        self, function: Function, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        outputs, name = _tensors(result), operation(function)
        if not outputs and name != "setitem":  # Such as `.shape`, which reads no values.
            return result
        keywords = {key: self._linked(value) for key, value in kwargs.items()}
        self.calls.append(call := Call(function, self._linked(args), keywords))
        for tensor in (arguments := _tensors([*args, *kwargs.values()])):
            has_version = not (nn.parameter.is_lazy(tensor) or tensor.is_inference())
            self.read[tensor] = tensor._version if has_version else 0
            if tensor in self._makers:
                self._makers[tensor].readers += 1
        for output in outputs:
            if output not in self.read:  # An in-place call returns a tensor that it did not make.
                self._makers[output] = call
            if output._base is None:
                self.largest_tensor = max(self.largest_tensor, output.numel())
        # Copies, because the next operation may work in place.
        if name == "linear":
            self.linear_inputs += [vector.clone() for vector in _vectors(arguments[0])]
            self.linear_outputs += [vector.clone() for vector in _vectors(result)]
        elif name in ("sigmoid", "special_expit", "hardsigmoid"):
            self.sigmoid_outputs += [vector.clone() for vector in _vectors(result)]
        return result

    def _linked(self, value: Any) -> Any:
        """Replaces activations by the calls that made them, so the trace does not hold them."""
        if type(value) in (tuple, list):
            return type(value)(map(self._linked, value))
        return self._makers.get(value, value) if isinstance(value, Tensor) else value


def is_among(values: Tensor, vectors: Iterable[Tensor]) -> bool:
    """Compares by value, which a view, a copy or a detour through NumPy does not change."""
    flat = values.flatten().float().cpu()
    # Zeros throughout, as from a dead layer or a black image, could come from anywhere.
    if len(flat) > 1 and not flat.any():
        return False
    return any(torch.equal(vector.flatten().float().cpu(), flat) for vector in vectors)


def _tensors(value: Any) -> list[Tensor]:
    """Finds the tensors in a call's arguments or result, several times faster than a pytree."""
    if isinstance(value, tuple | list):
        return [tensor for member in value for tensor in _tensors(member)]
    return [value] if isinstance(value, Tensor) else []


def _vectors(tree: Any) -> list[Tensor]:
    """Returns the tensors that could be one image's scores or features.

    A matrix gives its first row, since an export with a fixed batch size sees the image repeated.
    """
    plain = (
        tensor[:1] if tensor.ndim == 2 and tensor.shape[1] > 1 else tensor
        for tensor in tree_leaves(tree)
        if isinstance(tensor, Tensor) and tensor.is_floating_point()
        if not tensor.is_nested and tensor.layout == torch.strided
    )
    return [tensor for tensor in plain if sum(side > 1 for side in tensor.shape) <= 1]
