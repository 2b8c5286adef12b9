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

    `apply` runs on every entry, since a model's own code may have changed a flag in between.
    """

    def __init__(self, apply: Callable[[ExitStack], None]) -> None:
        self._apply = apply
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        try:
            with self._lock:
                self._users += 1
                self._apply(self._undo)
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


@contextmanager
def full_precision() -> Iterator[None]:
    """Switches TF32 and autocast off, and makes cuDNN's kernels deterministic."""
    with _exact_kernels(), ExitStack() as stack:
        for device_type in ("cpu", "cuda", "mps", "xpu"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


def _choose_exact_kernels(undo: ExitStack) -> None:
    """Sets both torch's old and new TF32 flags. Reading an old one raises while they disagree."""
    cudnn = torch.backends.cudnn
    for name, value in {"enabled": True, "deterministic": True, "benchmark": False}.items():
        set_until(cudnn, name, value, undo)

    # The public names do not reach every flag: that of mkldnn sets the generic one.
    read, write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    # Setting the old flag would cut convolutions off from a value that they inherit.
    if read("cuda", "all") != "tf32":
        with suppress(RuntimeError):  # The host uses the new flags, so this one is not read.
            set_until(cudnn, "allow_tf32", False, undo)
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


def set_until(owner: Any, name: str, value: object, undo: ExitStack) -> None:
    """Sets an attribute, which `undo` puts back."""
    if (before := getattr(owner, name)) != value:
        setattr(owner, name, value)
        undo.callback(setattr, owner, name, before)


def _skip_compiling(undo: ExitStack) -> None:
    """Runs compiled code eagerly, or it would hide its calls and recompile for each batch shape."""
    if "torch._dynamo" in sys.modules:  # Otherwise nothing is compiled, and it is slow to import.
        undo.enter_context(torch.compiler.set_stance("force_eager"))


def _hide_hook_warning(undo: ExitStack) -> None:
    """Silences a compiled module's warning that global hooks run twice, which is harmless here."""
    warnings.filterwarnings("ignore", r"Using `torch\.compile\(module\)` when there are global")
    filters: Any = warnings.filters
    undo.callback(lambda added: added in filters and filters.remove(added), filters[0])


_exact_kernels = SharedSetting(_choose_exact_kernels)
uncompiled = SharedSetting(_skip_compiling)
without_hook_warning = SharedSetting(_hide_hook_warning)
