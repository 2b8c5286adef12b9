"""An exact hash of a model, which changes with any value that it computes with."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from zqba.models.observation import Observation

# Neither changes an output in eval mode. Old files lack the counter, which is then arbitrary.
BOOKKEEPING = ("training", "num_batches_tracked")

State = Mapping[tuple[int, str], bytes]  # A hash for each module's number and value's name.


def state_of(modules: Iterable[nn.Module]) -> State:
    """All that the modules would save besides their parameters: buffers and packed weights."""
    return {
        (number, name): tensor_digest(value)
        for number, module in enumerate(modules)
        for name, value in _saved(module).items()
        if name not in BOOKKEEPING and name not in module._parameters
    }


class ModelDigest:
    """Compares a model after each of two passes on one image, and hashes what stayed the same.

    A cache that the first pass fills is then in the same state whether or not the model had run
    before, and a counter that every pass advances is left out.
    """

    def __init__(self, modules: Collection[nn.Module], first: Observation) -> None:
        self._modules = modules
        self._state = state_of(modules)
        self._read = {tensor: _version(tensor) for tensor in first.read}

    def after(self, second: Observation, source_digest: str | None) -> str | None:
        """The hash, or None if nothing can be seen of the model."""
        parts = [
            name.encode() + tensor_digest(parameter)
            for module in self._modules
            for name, parameter in module.named_parameters(recurse=False)
        ]
        state = state_of(self._modules)
        parts += [key[1].encode() + h for key, h in state.items() if self._state.get(key) == h]
        parts += map(tensor_digest, self._constants(second))
        parts += [source_digest.encode()] if source_digest else []
        return hashlib.sha256(b"".join(parts)).hexdigest() if parts else None

    def _constants(self, second: Observation) -> Iterator[Tensor]:
        """Tensors that no module saves, such as a buffer that is not persistent or a global.

        Only those that both passes read count, since any other may hold uninitialised memory.
        """
        saved = {id(value) for module in self._modules for value in _saved(module).values()}
        for tensor in second.read:
            if self._read.get(tensor) == _version(tensor) and id(tensor) not in saved:
                yield tensor


def tensor_digest(value: Any) -> bytes:
    """Of a tensor's type, shape and values, or of all the tensors and numbers in a container."""
    digest = hashlib.sha256()
    for part in _parts(value):
        digest.update(part)
    return digest.digest()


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
        yield f"{value.dtype}{tuple(value.shape)}".encode()
        plain = value.dequantize() if value.is_quantized else value.detach().to_dense()
        values = torch.empty(plain.numel(), dtype=plain.dtype, device="cpu")
        values.view(plain.shape).copy_(plain)
        yield values.view(torch.uint8).numpy().data


def _saved(module: nn.Module) -> dict[str, Any]:
    saved: dict[str, Any] = {}
    if not isinstance(module, torch.jit.ScriptModule):
        module._save_to_state_dict(saved, "", keep_vars=True)
        return saved
    # TorchScript keeps packed weights as attributes, and a frozen module's weights as constants.
    members = torch._C._jit_debug_module_iterators(module._c)  # type: ignore[attr-defined]
    saved |= {name: v for name, v in members["named_attributes"] if name not in module._modules}
    if module._c._has_method("forward"):
        graph: Any = module.graph
        constants = (node.output() for node in graph.findAllNodes("prim::Constant"))
        saved["constants"] = [c.toIValue() for c in constants if c.type().kind() != "FunctionType"]
    return saved


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
