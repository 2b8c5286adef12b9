"""Where the work runs."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import nn

from zqba.allocator import reusing_memory
from zqba.batching import usable_cores
from zqba.errors import InputError, describe
from zqba.models.model import Model

CPU = torch.device("cpu")


def choose_device(requested: str | None) -> torch.device:
    """The device that was asked for or, by default, CUDA where there is one."""
    if requested in (None, "auto"):
        requested = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=requested).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"Cannot use device {requested!r} ({describe(error)}). Try --device cpu."
        ) from error


def place(model: Model, requested: str | None) -> tuple[Model, torch.device]:
    """The model on its device. A module is moved as a copy, so the original stays put."""
    device, network = choose_device(requested), model.network
    if not isinstance(network, nn.Module):
        # A callable cannot be moved, and there is no telling where it expects its input.
        return model, CPU if requested in (None, "auto") else device
    # Compiled code would hide its calls from the rewrites that guide and speed up a model.
    network = getattr(network, "_orig_mod", network)
    # Autograd cannot use weights that were made under inference mode, but can use their copies.
    if any(p.device != device or p.is_inference() for p in network.parameters()):
        network = copy.deepcopy(network).to(device)
    return replace(model, network=network), device


def bfloat16_pays(device: torch.device, *, depthwise: bool) -> bool:
    """Whether a convolutional network, with or without depthwise layers, runs faster in it."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # On a CPU, depthwise convolutions are several times slower in bfloat16.
    return device.type == "cpu" and not depthwise and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def torch_settings() -> Iterator[None]:
    """Gradients on, whatever the caller's mode; on CUDA, deterministic kernels in full float32."""
    usable_cores()  # Settles them for this thread.
    cudnn = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
    with torch.inference_mode(False), torch.enable_grad(), cudnn, reusing_memory():
        yield
