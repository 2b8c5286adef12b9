"""torch's process-wide switches, which zqba sets while it works and then puts back."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

# Each inherits from those before it, unless it has a value of its own.
PRECISION_FLAGS = (
    ("generic", "all"),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")),
)


class SharedSetting:
    """A context that threads may overlap in. What it changed is undone when the last one leaves.

    Unless `once`, `apply` runs on every entry, since a model's own code may have changed a flag.
    """

    def __init__(self, apply: Callable[[ExitStack], None], *, once: bool = False) -> None:
        self._apply, self._once = apply, once
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        try:
            with self._lock:
                self._users += 1
                if self._users == 1 or not self._once:
                    self._apply(self._undo)
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


@contextmanager
def full_precision() -> Iterator[None]:
    """Float32 stays float32: no TF32 and no autocast, and cuDNN's kernels are deterministic."""
    with _exact_kernels(), ExitStack() as stack:
        for device_type in ("cpu", "cuda", "mps", "xpu"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


def _choose_exact_kernels(undo: ExitStack) -> None:
    """torch has old and new flags for TF32, and reading an old one raises while they disagree."""
    cudnn = torch.backends.cudnn
    for name, value in {"enabled": True, "deterministic": True, "benchmark": False}.items():
        _set(cudnn, name, value, undo)
    if not hasattr(torch.backends, "fp32_precision"):  # Before torch 2.9.
        _set(cudnn, "allow_tf32", False, undo)
        _set_old_matmul_flag(undo)
        return

    # The public names do not reach every flag: that of mkldnn sets the generic one.
    read, write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    # Setting the old flag would cut convolutions off from a value that they inherit.
    if read("cuda", "all") != "tf32":
        with suppress(RuntimeError):  # The host uses the new flags, so this one is not read.
            _set(cudnn, "allow_tf32", False, undo)
    for flag in PRECISION_FLAGS:
        # Its parents are set by now, so any other value is its own, and is put back as such.
        if (before := read(*flag)) != "ieee":
            write(*flag, "ieee")
            undo.callback(write, *flag, before)
    if torch.get_float32_matmul_precision() != "highest":
        undo.callback(write, "cuda", "matmul", "ieee")  # Restoring the old flag overwrites it.
        _set_old_matmul_flag(undo)


def _set_old_matmul_flag(undo: ExitStack) -> None:
    before, matmul = torch.get_float32_matmul_precision(), torch.backends.cuda.matmul
    if before == "medium":
        undo.callback(torch.set_float32_matmul_precision, before)
    elif before == "high":  # Unlike the function, this leaves the CPU's flag alone.
        undo.callback(setattr, matmul, "allow_tf32", True)
    if before != "highest":
        matmul.allow_tf32 = False


def _set(owner: Any, name: str, value: bool, undo: ExitStack) -> None:
    if (before := getattr(owner, name)) != value:
        setattr(owner, name, value)
        undo.callback(setattr, owner, name, before)


def _skip_compiling(undo: ExitStack) -> None:
    """Compiled code would hide its modules and calls, and be compiled anew for each batch shape."""
    if "torch._dynamo" in sys.modules:  # Otherwise nothing is compiled, and it is slow to import.
        undo.enter_context(torch.compiler.set_stance("force_eager"))


def _hide_hook_warning(undo: ExitStack) -> None:
    """A compiled module warns of any global hook, and zqba's hook is right to run twice."""
    warnings.filterwarnings("ignore", r"Using `torch\.compile\(module\)` when there are global")
    filters: Any = warnings.filters
    undo.callback(lambda added: added in filters and filters.remove(added), filters[0])


_exact_kernels = SharedSetting(_choose_exact_kernels)
uncompiled = SharedSetting(_skip_compiling, once=True)
without_hook_warning = SharedSetting(_hide_hook_warning, once=True)
