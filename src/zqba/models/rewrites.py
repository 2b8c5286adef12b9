"""Changing what a network computes by intercepting its torch calls, with the network untouched.

Modules, functions, methods and in-place forms all end in the same few calls, so a rewrite does
not depend on how the network was written.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from torch.overrides import TorchFunctionMode

Function = Callable[..., Any]
Rewrite = Callable[..., Any]  # Called with the original function, then that call's arguments.


@cache
def operation(function: Function) -> str:
    """Returns one name for `F.relu`, `torch.relu_`, `Tensor.relu` and `aten.relu.default`."""
    return getattr(function, "__name__", "").partition(".")[0].strip("_")


class Rewriting(TorchFunctionMode):
    """Within this context, on this thread, calls to the named operations are rewritten."""

    def __init__(self, rewrites: Mapping[str, Rewrite]) -> None:
        self._rewrites = rewrites

    def __torch_function__(
        self, function: Function, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if rewrite := self._rewrites.get(operation(function)):
            return rewrite(function, *args, **(kwargs or {}))
        return function(*args, **(kwargs or {}))
