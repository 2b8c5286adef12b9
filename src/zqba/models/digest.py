"""Exact hashes of whatever values a module holds, in all the forms that torch has for them."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

# Neither changes an output in eval mode. Old files lack the counter, which is then arbitrary.
BOOKKEEPING = ("training", "num_batches_tracked")


def tensor_digest(value: Any) -> bytes:
    """Hashes a tensor's values, or all the tensors and numbers in a container."""
    digest = hashlib.sha256()
    for part in _parts(value):
        digest.update(part)
    return digest.digest()


def state_of(module: nn.Module) -> dict[str, Any]:
    """Returns what a module saves besides its parameters and children, such as packed weights."""
    saved: dict[str, Any] = {}
    if isinstance(module, torch.jit.ScriptModule):
        # It keeps packed weights as attributes, and a frozen module's weights as constants.
        members = torch._C._jit_debug_module_iterators(module._c)  # type: ignore[attr-defined]
        saved.update(members["named_attributes"])
        if module._c._has_method("forward"):
            graph: Any = module.graph
            values = (node.output() for node in graph.findAllNodes("prim::Constant"))
            saved["constants"] = [v.toIValue() for v in values if v.type().kind() != "FunctionType"]
    else:
        module._save_to_state_dict(saved, "", keep_vars=True)
    left_out = (*BOOKKEEPING, *module._parameters.keys(), *module._modules.keys())
    return {name: value for name, value in saved.items() if name not in left_out}


def _parts(value: Any) -> Iterator[bytes | memoryview]:
    if isinstance(value, torch.ScriptObject):  # Packed weights.
        with suppress(AttributeError, RuntimeError):
            yield from _parts(value.__getstate__())
    elif isinstance(value, Mapping | tuple | list):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _parts(member)
    elif isinstance(value, int | float | torch.dtype):
        yield f"{value!r},".encode()
    elif hasattr(value, "__tensor_flatten__"):  # A tensor made of others, as torchao's are.
        yield from _parts([getattr(value, name) for name in value.__tensor_flatten__()[0]])
    elif isinstance(value, Tensor) and not is_lazy(value) and not value.is_meta:
        plain = value.dequantize() if value.is_quantized else value.detach().to_dense()
        values = torch.empty(plain.numel(), dtype=plain.dtype, device="cpu")
        values.view(plain.shape).copy_(plain)
        yield values.view(torch.uint8).numpy().data
