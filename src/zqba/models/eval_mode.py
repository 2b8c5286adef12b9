"""Eval mode for whatever modules a network turns out to call, undone afterwards."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook


@contextmanager
def eval_mode(network: object) -> Iterator[Collection[nn.Module]]:
    """Yields the modules met so far.

    Catching modules as they are called also covers one that hides inside a plain function,
    where `.eval()` could not reach it.
    """
    was_training: dict[nn.Module, bool] = {}
    thread = threading.get_ident()

    def switch_to_eval(called: nn.Module, _inputs: object) -> None:
        if called not in was_training and threading.get_ident() == thread:
            for module in called.modules():
                if was_training.setdefault(module, module.training):
                    module.training = False

    with register_module_forward_pre_hook(switch_to_eval):
        try:
            # A bound method such as `net.predict` runs without its own module being called.
            if isinstance(owner := getattr(network, "__self__", None), nn.Module):
                switch_to_eval(owner, None)
            yield was_training.keys()
        finally:
            for module, training in was_training.items():
                if training:
                    module.training = True
