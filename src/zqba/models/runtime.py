"""The device, batch size and precision that models run with."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import nn

from zqba.core.allocator import reusing_memory
from zqba.core.batching import usable_cores
from zqba.core.defaults import Precision
from zqba.core.errors import require_choice, require_positive
from zqba.core.library_errors import as_input_error, memory_errors
from zqba.models.hub_timeout import usable_hub_timeouts
from zqba.models.model import Model
from zqba.models.torch_flags import full_precision, without_hook_warning


@dataclass(frozen=True)
class Runtime:
    """The options that say where and how models run. None leaves the choice to zqba."""

    device: str | None = None
    batch_size: int | None = None
    precision: Precision = "auto"  # For surrogates and training, never for targets.

    def __post_init__(self) -> None:
        require_positive("--batch-size", self.batch_size)
        require_choice("--precision", self.precision, Precision)


def choose_device(requested: str | None) -> torch.device:
    """Returns the device that was asked for or, by default, CUDA where there is one."""
    if requested in (None, "auto"):
        requested = "cuda" if torch.cuda.is_available() else "cpu"
    with as_input_error(f"Cannot use device {requested!r}", "Try --device cpu."):
        return torch.zeros(1, device=requested).device


def place(model: Model, requested: str | None) -> tuple[Model, torch.device]:
    """Returns the model on its device. A module is moved as a copy, so the original stays put."""
    device, network = choose_device(requested), model.network
    if not isinstance(network, nn.Module):
        # A callable cannot be moved, and there is no telling where it expects its input.
        return model, torch.device("cpu") if requested in (None, "auto") else device
    tensors = chain(network.parameters(), network.buffers())
    # Autograd cannot use weights that were made under inference mode, but can use their copies.
    if any(tensor.device != device or _is_for_inference(tensor) for tensor in tensors):
        with memory_errors(f"moving {model.name} to {device}"):
            network = copy.deepcopy(network).to(device)
    return replace(model, network=network), device


def _is_for_inference(tensor: torch.Tensor) -> bool:
    return not nn.parameter.is_lazy(tensor) and tensor.is_inference()


def bfloat16_pays(device: torch.device, *, depthwise: bool) -> bool:
    """Returns whether a convolutional network runs faster in bfloat16 on this device."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # On a CPU, depthwise convolutions are several times slower in bfloat16.
    return device.type == "cpu" and not depthwise and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def torch_settings() -> Iterator[None]:
    """Sets torch up for a job: gradients on and full precision, whatever the caller's mode.

    Running out of memory anywhere inside it ends as a MemoryError.
    """
    usable_cores()  # Makes this thread take on torch's thread count before any pool changes it.
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        full_precision(),
        without_hook_warning(),
        usable_hub_timeouts(),
        reusing_memory(),
        memory_errors("working on the images"),
    ):
        yield
