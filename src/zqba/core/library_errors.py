"""Telling the errors of other libraries apart: bad input, or too little memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from zqba.core.errors import InputError, describe

# Only CUDA's allocator has an exception of its own. These are the words of the CPU's allocator,
# Apple's, cuBLAS, cuDNN, C++ and ONNX Runtime.
ALLOCATION_FAILED = re.compile(
    r"out of memory|not enough memory|(can't|cannot|failed to) allocate memory|_ALLOC_FAILED"
    r"|_ALLOCATION_FAILED|bad[_ ]alloc",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    """Returns whether this error, or one that it was raised from, is a failure to allocate."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    if isinstance(error, InputError):  # It is explained already, and may quote a server.
        return False
    if ALLOCATION_FAILED.search(str(error)):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


@contextmanager
def memory_errors(work: str) -> Iterator[None]:
    """Turns every library's failure to allocate into a MemoryError that names the work."""
    try:
        yield
    except Exception as error:
        if isinstance(error, _ExplainedError) or not is_out_of_memory(error):
            raise
        raise _ExplainedError(
            f"Ran out of memory while {work} ({describe(error)}). Free some memory, choose "
            "another device, or use smaller images or a smaller model."
        ) from error


class _ExplainedError(MemoryError):
    """It already names the work, more exactly than any caller could."""


@contextmanager
def as_input_error(problem: str, fix: str) -> Iterator[None]:
    """Blames the input for whatever a library raises, unless it ran out of memory."""
    try:
        yield
    except Exception as error:  # The libraries' errors have no narrower common base.
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"{problem} ({describe(error)}). {fix}") from error
