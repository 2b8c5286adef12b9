"""Eval mode for whatever modules a network turns out to call, undone afterwards."""

import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

# Threads may share a module. The first to use it switches it, and the last puts it back.
hook_lock = threading.RLock()
_users: Counter[nn.Module] = Counter()
_originals: dict[nn.Module, dict[str, Any]] = {}


@contextmanager
def eval_mode(*networks: object) -> Iterator[Collection[nn.Module]]:
    """Puts the networks in eval mode, and yields a live view of the modules that have been called.

    Catching modules as they are called also covers one that hides inside a plain function,
    where `.eval()` could not reach it.
    """
    met: dict[nn.Module, None] = {}
    thread = threading.get_ident()

    def switch_to_eval(called: nn.Module, _inputs: object = None) -> None:
        if called not in met and threading.get_ident() == thread:
            with hook_lock:
                for module in called.modules():
                    if module not in met:
                        met[module] = None
                        _hold(module)

    with hook_lock:  # torch numbers its hooks without a lock.
        hook = register_module_forward_pre_hook(switch_to_eval)
    try:
        for network in networks:
            # A bound method such as `net.predict` runs without its own module being called.
            if isinstance(owner := getattr(network, "__self__", network), nn.Module):
                switch_to_eval(owner)
        yield met.keys()
    finally:
        with hook_lock:
            hook.remove()
            for module in met:
                _release(module)


def is_observer(module: nn.Module) -> bool:
    """Returns whether a module measures ranges for quantisation, as it does even in eval mode."""
    buffers = module._buffers
    return "observer_enabled" in buffers or ("min_val" in buffers and "max_val" in buffers)


def _hold(module: nn.Module) -> None:
    _users[module] += 1
    if _users[module] > 1:
        return
    changes: dict[str, Any] = _observer_copies(module) if is_observer(module) else {}
    # A frozen TorchScript module has no mode, and a compiled one shows that of the module inside.
    if getattr(module, "training", False) and "_orig_mod" not in module._modules:
        changes["training"] = False
    _originals[module] = {name: getattr(module, name) for name in changes}
    for name, value in changes.items():
        setattr(module, name, value)


def _release(module: nn.Module) -> None:
    _users[module] -= 1
    if not _users[module]:
        del _users[module]
        for name, value in _originals.pop(module, {}).items():
            setattr(module, name, value)


def _observer_copies(module: nn.Module) -> dict[str, Any]:
    """Returns spare buffers for an observer to write to. A calibrated one keeps its range."""
    copies = {name: buffer.clone() for name, buffer in module.named_buffers(recurse=False)}
    lowest = getattr(getattr(module, "activation_post_process", None), "min_val", None)
    # Without a range it would round to whole numbers, so it has to measure each batch.
    calibrated = lowest is None or (lowest.numel() > 0 and bool(lowest.isfinite().all()))
    if "observer_enabled" in copies and calibrated:
        copies["observer_enabled"] = torch.zeros_like(copies["observer_enabled"])
    return copies
